"""Where data comes from: exactly, by the buffers' identities, and as estimated from sizes."""

import pytest
import torch
from pytest import approx
from support import PAPER_CPU, calls_of
from torch import nn

import ridgeline
from ridgeline import store
from ridgeline.cost.residency import accesses
from ridgeline.forecast import predicting
from ridgeline.forecast.step import Step

MIB = 2**20


def estimated(step, folder):
    """The step's floor in a trace of it, and in a forecast."""
    with torch.profiler.profile(record_shapes=True) as profiler:
        step()
    profiler.export_chrome_trace(str(folder / "trace.json"))
    store.write(folder / "cpu.json", store.to_json(PAPER_CPU))
    trace = ridgeline.load(folder / "trace.json", hardware=folder / "cpu.json")
    return trace.floor_s, predicting.forecast(Step.of_calls("step", calls_of(step)), PAPER_CPU, "eager").floor_s


def test_a_reuse_distance_counts_each_buffer_in_between_once():
    a, b, c = (torch.ones(size, dtype=torch.uint8) for size in (100, 20, 3))
    calls = calls_of(lambda: [each.zero_() for each in (a, b, c, b, a)])
    assert [each.distance_bytes for found in accesses(calls) for each in found] == [100, 120, 123, 23, 123]


@pytest.mark.parametrize("rows", [64, 1024, 3072])
def test_a_trace_and_a_forecast_have_one_floor(rows, tmp_path):
    """The activations lie in L2, in L3, and where its hits fade out."""
    model = nn.Sequential(nn.Linear(512, 512), nn.ReLU(inplace=True), nn.LayerNorm(512), nn.GELU())
    x = torch.ones(rows, 512)
    in_trace, in_forecast = estimated(torch.no_grad()(lambda: model(x)), tmp_path)
    assert in_trace == approx(in_forecast)


@pytest.mark.parametrize(("op", "mebibytes"), [(torch.relu, 4), (torch.relu_, 8)])
def test_ops_that_just_fit_in_the_cache_are_not_charged_for_dram(op, mebibytes, tmp_path):
    x = torch.ones(mebibytes * MIB // 4)

    def step():
        op(op(op(x)))

    from_l3_s = 3 * 2 * x.nbytes / PAPER_CPU.bandwidth["L3"]
    assert estimated(step, tmp_path) == approx((from_l3_s, from_l3_s))
