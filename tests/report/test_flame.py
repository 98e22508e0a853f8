import pytest
import script_profiles
from msgspec.structs import replace
from support import FIXTURES

import ridgeline
from ridgeline.records import BETWEEN_OPS, Layer, Samples
from ridgeline.report.profile import flame

STORED = ridgeline.load(FIXTURES / "profile-1.json")


def row(op, module, floor_s, layers):
    """`layers` gives each one's calls and time."""
    made = [Layer(name, calls, time_s, Samples([time_s])) for name, (calls, time_s) in layers.items()]
    time_s = sum(layer.time_s for layer in made)
    return replace(STORED.rows[0], op=op, module=module, floor_s=floor_s, time_s=time_s, layers=made)


def trees(*rows):
    return flame.trees(replace(STORED, rows=list(rows)))


def nodes(node):
    return [node, *(each for child in node.get("children", ()) for each in nodes(child))]


@pytest.mark.parametrize("name", ["profile-1.json", "profile-1-trace.json"])
def test_every_bar_is_the_sum_of_those_under_it(name):
    profile = ridgeline.load(FIXTURES / name)
    for root in flame.trees(profile).values():
        assert root["time_s"] == pytest.approx(sum(each.time_s for each in profile.rows))
        for node in (node for node in nodes(root) if "children" in node):
            assert sum(child["time_s"] for child in node["children"]) == pytest.approx(node["time_s"])
        reached = {position for node in nodes(root) for position in node.get("rows", ())}
        assert reached == {position for position, each in enumerate(profile.rows) if each.time_s}


def test_a_slow_layer_shows_once_the_layers_are_apart():
    found = trees(
        row("aten::mm", "h.*.fc", 3, {"h.0.fc": (2, 2.5), "h.1.fc": (1, 11)}),
        row(BETWEEN_OPS, None, 0, {"h.1": (1, 0.5), None: (1, 1)}),
    )
    folded, apart = ({node["title"]: node["grade"] for node in nodes(found[kind])} for kind in ("folded", "apart"))
    assert (folded["h.*.fc"], folded[f"{BETWEEN_OPS} in h.*"], folded[BETWEEN_OPS]) == ("far", "idle", "idle")
    assert (apart["h.0.fc"], apart["h.1.fc"]) == ("near", "farther")


def test_unlike_numbered_layers_are_not_folded():
    found = trees(row("aten::mm", "net.0", 1, {"net.0": (1, 2)}), row("aten::relu", "net.1", 1, {"net.1": (1, 1)}))
    assert [node["name"] for node in nodes(found.pop("folded"))] == ["all", "net", "net.0", "mm", "net.1", "relu"]
    assert not found


def test_one_small_op_in_common_makes_no_repeat():
    shared = row("aten::t", "net.*", 0, {"net.0": (1, 0.1), "net.2": (1, 0.1)})
    wide, narrow = (row("aten::mm", name, 1, {name: (1, 2)}) for name in ("net.0", "net.2"))
    [net] = trees(shared, wide, narrow)["folded"]["children"]
    assert [node["name"] for node in net["children"]] == ["net.0", "net.2"]


def test_time_with_no_floor_is_not_called_slow():
    root = trees(row("lib::op", "a", None, {"a": (1, 1)}), row("aten::mm", "b", 2.9, {"b": (1, 3)}))["folded"]
    assert [(node["name"], node["grade"]) for node in root["children"]] == [("b", "near"), ("a", "unknown")]
    assert root["grade"] == "near" and "1.00 s has no floor" in root["figures"]


def test_time_between_ops_that_has_no_module_divides_by_task():
    profile = replace(script_profiles.training(), rows=[row(BETWEEN_OPS, None, 0, {None: (1, 0.025)})])
    [between] = flame.trees(profile)["folded"]["children"]
    assert [(node["title"], node["time_s"], node["grade"]) for node in between["children"]] == [
        ("loading data, most at train.py:10", pytest.approx(0.02), "idle"),
        ("Python in wandb", pytest.approx(0.004), "idle"),
        ("dispatching ops, most at train.py:40", pytest.approx(0.001), "idle"),
    ]


def test_no_path_is_too_deep():
    paths = ["a" + ".a" * depth for depth in range(1500)]
    root = trees(row("aten::mm", None, 1, dict.fromkeys(paths, (1, 1))))["folded"]
    assert sum(node["time_s"] for node in nodes(root) if "rows" in node) == 1500
