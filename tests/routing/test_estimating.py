from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from routing import made_up

from ridgeline.errors import InputError
from ridgeline.records.routing import Chip
from ridgeline.routing import calibration, chips, estimating, slowing

ANCHOR = Chip("Apple M5 Pro", 20, 10, gpu_score=1000, cpu_score=100, bandwidth_gbs=400)
SMALL, FULL = Chip("Apple M5", 8, 10), Chip("Apple M5", 10, 10)
TABLE = [ANCHOR, SMALL, FULL]
KINDS = {"cpu": "cpu", "gpu": "compute"}


@pytest.mark.parametrize(
    ("target", "q", "q_bandwidth", "margin", "compute", "bandwidth"),
    [
        # q = (400 / 50) / 10, and for bandwidth (100 / 50) / 4. 1.25 / 0.8 = 1.56, and 1.25 / 0.5 is a step.
        (Chip("M5", 10, 10, 400, 50, 100), 0.8, 0.5, 1.25, 1.75, 2.5),
        (Chip("M1", 10, 10, 400, 50, 100), 0.8, 0.5, 1.5, 2, 3),
        (Chip("M1", 10, 10, 400, 50, 900), 0.8, 0.8, 1.5, 2, 2),
        (Chip("M1", 10, 10, 400, 50), 0.8, 0.8, 1.5, 2, 2),
        (Chip("M5 Max", 40, 10, 2000, 100, 440), 2, 1.1, 1.25, 1, 1.15),
        (Chip("M5", 12, 8), 0.75, 0.75, 2, 3, 3),
        (Chip("M5", 4, 10), 0.2, 0.2, 2, 4, 4),
        (ANCHOR, 1, 1, 1, 1, 1),
    ],
)
def test_slowdowns_worked_out_on_paper(target, q, q_bandwidth, margin, compute, bandwidth):
    slow = chips.slowdown(target, ANCHOR)
    assert (slow.q, slow.q_bandwidth) == pytest.approx((q, q_bandwidth))
    assert (slow.margin, slow.compute, slow.bandwidth) == (margin, compute, bandwidth)
    assert ("needs a slowdown of 10.0" in (chips.beyond_the_steps(slow) or "")) == (q == 0.2)


def test_the_anchor_is_of_the_same_generation_then_nearest_by_ratio():
    m1, m5 = Chip("Apple M1", 8, 8), Chip("Apple M5 Pro", 20, 18)
    assert chips.nearest(Chip("M1 Max", 20, 10), [m5, m1]) == m1
    assert chips.nearest(Chip("M3", 13, 8), [m1, m5]) == m5  # 20 / 13 < 13 / 8, though 13 is closer to 8
    assert chips.nearest(Chip("M10", 19, 8), [m1, m5]) == m5


def test_how_chips_are_named():
    assert [chips.find(text, TABLE) for text in ("m5-pro", "M5", "Apple M5:8")] == [ANCHOR, FULL, SMALL]
    assert chips.find("New:4:6", []) == Chip("New", 4, 6)
    assert [chips.guess(Path(name), TABLE) for name in ("qr_m5_pro.csv", "M5.csv", "m50.csv")] == [ANCHOR, FULL, None]
    for text, message in (("M5:9", "Did you mean Apple M5:8 or Apple M5:10"), ("M5:0", "Write a chip as")):
        with pytest.raises(InputError, match=message):
            chips.find(text, TABLE)


def test_a_table_of_chips(tmp_path):
    (path := tmp_path / "Chips.CSV").write_text("Name;GPU Cores;CPU Cores;Bandwidth GBs\nA;8;4;68,25\nB;2;2;")
    assert chips.beside(tmp_path / "a.csv") == path
    assert chips.read(path) == [Chip("A", 8, 4, bandwidth_gbs=68.25), Chip("B", 2, 2)]
    path.write_text("name,gpu_cores,cpu_cores\nA,8,4\nB,2.5,2")
    with pytest.raises(InputError, match=r"line 3: gpu_cores is '2\.5', and must be a whole number"):
        chips.read(path)


def test_one_factor_slows_each_kind_and_a_split_keeps_its_overhead():
    times = {"cpu": 6, "reduced": 5, "share": 2.2, "unblocked": 3}  # the ideal split takes 2, so this is 1.1 of it
    timings = made_up.timings({"n": [1]}, {name: lambda n, ms=ms: ms for name, ms in times.items()})
    kinds = slowing.kinds_of(timings.backends, ["reduced=bandwidth", "share=unblocked+cpu"])
    slowed = slowing.slowed(timings, kinds, 2, 3, one_factor=True)
    assert slowed.ms[0] == pytest.approx([6, 15, 1.1 / (1 / 6 + 1 / 6), 6])


def test_launch_cost_slows_by_1_1_and_saturated_work_by_3():
    timings = made_up.timings({"n": [0, 1, 1000]}, {"cpu": lambda n: 7, "gpu": lambda n: 1 + n})
    slowed = slowing.slowed(timings, KINDS, 2, 2, one_factor=False)
    assert slowed.ms == pytest.approx(np.array([[7, 1.1], [7, 1.1 + 3], [7, 1.1 + 3000]]))
    assert slowing.slowed(timings, KINDS, 1, 1, one_factor=False).ms == pytest.approx(timings.ms)


def test_kinds_come_from_names_unless_given():
    names = ["CPU_avx", "host", "k", "both"]
    assert list(slowing.kinds_of(names).values()) == ["cpu", "compute", "compute", "compute"]
    assert list(slowing.kinds_of(["reduced", "share", "unblocked", "cpu"]).values()) == ["compute"] * 3 + ["cpu"]
    given = slowing.kinds_of(names, ["Host=CPU", "k=bandwidth", "both=k+host"])
    assert list(given.values()) == ["cpu", "cpu", "bandwidth", ("k", "host")]
    for text in ("k", "k=fast", "absent=cpu", "both=k+absent", "both=both+k"):
        with pytest.raises(InputError):
            slowing.kinds_of(names, [text])


def test_a_weaker_gpu_gets_less_work():
    anchor = estimating.Anchor(ANCHOR, made_up.timings(), KINDS, one_factor=True)
    policy = anchor.estimate(Chip("M5", 10, 10))[0].policy  # 4 x (1 + 0.0001 w) = 0.001 w at w = 6,667
    assert policy.origin == "estimated"
    assert policy.rule.at_most == pytest.approx(6667, rel=0.25)
    assert anchor.estimate(ANCHOR)[0].policy.origin == "measured"


@pytest.mark.parametrize(("kind", "entries"), [("compute", 9), ("bandwidth", 45)])
def test_a_chips_row_leads_to_the_policy_that_it_gets_alone(kind, entries):
    anchor = estimating.Anchor(ANCHOR, made_up.timings(), {"cpu": "cpu", "gpu": kind})
    targets = [Chip("M5", 10, 10, 400, 50, 100), SMALL]
    table = estimating.table({ANCHOR: anchor}, targets)
    assert (len(table.entries), len(table.notes)) == (entries, 1)
    for row, target in zip(table.chips, targets, strict=True):
        assert table.entries[row.entry].policy.rule == anchor.estimate(target)[0].policy.rule


@pytest.mark.parametrize("planned", [True, False])
def test_a_few_real_times_correct_a_wrong_estimate(planned):
    estimated = made_up.timings()
    slower = made_up.CONTEST | {"gpu": lambda batch, n: 3 * made_up.CONTEST["gpu"](batch, n)}
    if planned:
        real = calibration.plan(made_up.timings(backends=slower), KINDS, 4)
        assert len(np.unique(real.points, axis=0)) == 4
    else:
        real = made_up.timings({"batch": [3, 100], "N": [5, 300]}, slower)
    ratios = calibration.calibrate(estimated, KINDS, real).ms[:25] / estimated.ms
    assert np.median(ratios, 0) == pytest.approx([1, 3], rel=0.15)


def test_calibration_refuses_a_backend_that_the_anchor_lacks():
    with pytest.raises(InputError, match="has npu, which the anchor wasn't timed with"):
        calibration.calibrate(made_up.timings(), KINDS, replace(made_up.timings(), backends=["cpu", "npu"]))
