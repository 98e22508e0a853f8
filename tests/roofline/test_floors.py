"""Floors against arithmetic done on paper."""

import pytest
import torch
from msgspec.structs import replace
from support import MIB, PAPER_CPU, paper_profile

from ridgeline.hardware import choice


def rows(fn, op):
    return [row for row in paper_profile(fn).rows if row.op == op]


@pytest.mark.parametrize(("dtype", "peak"), [(torch.float32, 100e9), (torch.bfloat16, 400e9), (torch.float16, 100e9)])
def test_a_matmul_is_held_to_its_dtypes_peak(dtype, peak):
    a = torch.ones(256, 256, dtype=dtype)
    (row,) = rows(lambda: a.mm(a), "aten::mm")
    assert (row.bound, row.floor_s) == ("compute", pytest.approx(2 * 256**3 / peak))


@pytest.mark.parametrize(
    ("size", "level", "rate"), [(MIB // 2, "L2", 200e9), (4 * MIB, "L3", 50e9), (32 * MIB, "DRAM", 10e9)]
)
def test_an_in_place_add_is_held_to_the_level_that_holds_it(size, level, rate):
    x = torch.ones(size // 4)
    (row,) = rows(lambda: x.add_(1), "aten::add_")
    assert (row.bound, row.level, row.floor_s) == ("memory", level, pytest.approx(2 * size / rate))


def test_small_weights_come_from_dram_when_the_step_has_many():
    x, weights = torch.ones(1, 256), [torch.ones(256, 256) for _ in range(100)]
    (alone,) = rows(lambda: x.mm(weights[0]), "aten::mm")
    (among,) = rows(lambda: [x.mm(weight) for weight in weights], "aten::mm")
    assert (alone.level, among.level) == ("L2", "DRAM")
    assert among.floor_s == pytest.approx(100 * 256 * 256 * 4 / 10e9)


def test_a_fresh_activation_stays_in_cache_in_a_large_step():
    big, x = torch.ones(8 * MIB), torch.ones(MIB // 16)
    (row,) = rows(lambda: (big.add_(1), (x * 2).relu_()), "aten::relu_")
    assert row.level == "L2"


def test_a_tiny_op_is_overhead_bound():
    x = torch.ones(4)
    assert rows(lambda: x + x, "aten::add")[0].bound == "overhead"


def test_a_row_that_beats_its_floor_is_reported_and_not_clamped():
    a = torch.ones(256, 256)
    profile = paper_profile(lambda: a.mm(a), time_s=lambda item: item.floor.time_s / 2)
    row = max(profile.rows, key=lambda row: row.time_s)
    assert (row.efficiency, row.recoverable_s) == (pytest.approx(2), 0)
    assert "faster than the floor" in profile.notes[0]


@pytest.mark.parametrize(
    ("op", "rate"), [(torch.exp, 4e8), (torch.tanh, 2e8), (torch.erf, 1e8), (lambda x: x.softmax(0), 3e8)]
)
def test_a_function_takes_its_best_rate(op, rate):
    x, hardware = (
        torch.ones(MIB),
        replace(PAPER_CPU, function_rates={"exp": 4e8, "tanh": 2e8, "erf": 1e8, "softmax": 3e8}),
    )
    row = paper_profile(lambda: op(x), hardware).rows[0]
    assert (row.floor_s, row.bound) == (pytest.approx(MIB / rate), "compute")


def test_a_gpus_functions_run_on_its_special_function_units():
    """16 on each of the 132 multiprocessors, at 1.98 GHz."""
    assert choice.resolve("H100 SXM").function_rates["tanh"] == pytest.approx(16 * 132 * 1.98e9, rel=0.01)
