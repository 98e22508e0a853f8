import json

import pytest
import torch
from support import FIXTURES
from torch import nn
from torch.nn import functional as F

import ridgeline
from ridgeline import store
from ridgeline.capture.counting import calls_in
from ridgeline.forecast.step import Step
from ridgeline.records.contractions import MatmulSize

ADDED_KEYS = ("contractions", "persistent_bytes")


def loaded(tmp_path, rows):
    """As rows that were saved without their sizes."""
    document = json.loads((FIXTURES / "profile-1.json").read_text())
    document["rows"] = [
        {k: v for k, v in row.items() if k not in ADDED_KEYS} for row in json.loads(store.to_json(rows))
    ]
    (path := tmp_path / "profile.json").write_text(json.dumps(document))
    return ridgeline.load(path).rows


@pytest.mark.parametrize("name", ["profile-1.json", "profile-1-trace.json", "profile-1-sizes.json"])
def test_a_stored_profile_keeps_every_figure_and_has_its_sizes(name, tmp_path):
    profile = ridgeline.load(FIXTURES / name)
    for before, row in zip(json.loads((FIXTURES / name).read_text())["rows"], profile.rows, strict=True):
        after = json.loads(store.to_json(row))
        for size, kept in zip(before.pop("contractions", []), after["contractions"], strict=False):
            assert size.items() <= kept.items()
        assert before.items() <= after.items()
        assert row.calls * sum(size.flops for size in row.contractions) == pytest.approx(row.matmul_flops or 0)
    profile.save(tmp_path / name)
    assert ridgeline.load(tmp_path / name) == profile


def test_the_sizes_are_those_of_a_new_profile(tmp_path):
    layers = nn.Sequential(nn.Conv2d(4, 8, 3, stride=2), nn.Conv2d(8, 8, 3, groups=4), nn.Linear(3, 16))
    optimizer, x, mask = torch.optim.SGD(layers.parameters()), torch.randn(2, 4, 11, 11), torch.zeros(3, 3)

    def step():
        q = layers(x)
        k = q[:, :2].contiguous()
        y = F.scaled_dot_product_attention(q, k, k.clone(), mask, enable_gqa=True) @ q.mT
        y.square().sum().backward()
        optimizer.step()
        F.scaled_dot_product_attention(torch.ones(1, 2, 1, 8), torch.ones(1, 2, 9, 8), torch.ones(1, 2, 9, 8))
        torch._weight_int8pack_mm(torch.ones(2, 32), torch.ones(16, 32, dtype=torch.int8), torch.ones(16))

    rows = Step.of_calls("", calls_in(step)).rows
    for new, old in zip(rows, loaded(tmp_path, rows), strict=True):
        assert old.contractions == new.contractions
        # A first convolution's backward call reads its input, and its shapes don't show that it reads no weight.
        assert old.persistent_bytes == new.persistent_bytes or new.op == "aten::convolution_backward"


@pytest.mark.parametrize(
    ("op", "family", "shapes", "sizes"),
    [
        ("quantized::linear_dynamic", "matmul", [[2, 3, 5]], [MatmulSize(1, 6, 7, 5)]),
        ("ridgeline::linear", "matmul", [[6, 5], [7, 5], [7]], [MatmulSize(1, 6, 7, 5)]),
        (
            "aten::cudnn_convolution_backward",
            "convolution",
            [[1, 5, 6], [1, 7, 6], [7, 5, 1]],
            [MatmulSize(1, 5, 7, 6)],
        ),
        ("aten::mm", "matmul", None, []),
        ("aten::mm", "matmul", [[-6, 5], [5, 7]], []),
        ("aten::convolution", "convolution", [[], [0]], []),
        ("aten::scaled_dot_product_attention", "attention", [[1, 2]], []),
    ],
)
def test_packed_weights_and_shapes_that_make_no_sense(tmp_path, op, family, shapes, sizes):
    row = json.loads((FIXTURES / "profile-1.json").read_text())["rows"][0]
    row |= {"op": op, "family": family, "shapes": shapes, "calls": 1, "matmul_flops": 2 * 6 * 7 * 5}
    assert loaded(tmp_path, [row])[0].contractions == sizes


@pytest.mark.parametrize(
    "layer",
    [
        nn.ConvTranspose2d(8, 4, 2, stride=2, bias=False),
        nn.ConvTranspose2d(8, 4, 3, stride=2),
        nn.ConvTranspose2d(8, 6, 3, bias=False),
        nn.Conv2d(8, 8, 3, padding=1, groups=2, bias=False),
        nn.Conv2d(8, 8, 2, padding=1, groups=8),
    ],
    ids=str,
)
def test_a_transposed_convolution_is_told_from_a_grouped_one(tmp_path, layer):
    x = torch.randn(2, 8, 5, 5, requires_grad=True)
    rows = Step.of_calls("", calls_in(lambda: layer(x).square().sum().backward())).rows
    assert [row.contractions for row in loaded(tmp_path, rows)] == [row.contractions for row in rows]
