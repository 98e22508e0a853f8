import re

import pytest
import torch
from rich.console import Console

from ridgeline import InputError, RidgelineWarning
from ridgeline.hardware import choice, gpu, interference, library
from ridgeline.hardware.survey import Survey
from ridgeline.records import SweepPoint
from ridgeline.report.machine import MachineView


@pytest.mark.parametrize("device", ["tpu", "cuda:x", "cuda:99", ""])
def test_a_device_that_is_not_here_is_refused(device):
    with pytest.raises(InputError, match="cpu"):
        gpu.check_device(device)


def test_the_gpu_survey_runs_with_the_cpu_standing_in(monkeypatch):
    monkeypatch.setattr(gpu, "facts", lambda _: gpu.Facts("Stand-in", 2**30, 2**20, ("fp32", "fp16")))
    monkeypatch.setattr(gpu, "free_memory_bytes", lambda _: 2**28)
    monkeypatch.setattr(gpu, "BUDGET_S", 0.1)
    hardware = gpu.measure_gpu("cpu")
    assert {dtype: rate.native for dtype, rate in hardware.matmul.items()} == {"fp32": 1, "fp16": 1, "bf16": 0}
    assert list(hardware.levels()) == ["DRAM"]


def test_a_nearly_full_gpu_leaves_no_low_ceilings_behind(monkeypatch):
    def measured(free_bytes, rate, **options):
        monkeypatch.setattr(gpu, "free_memory_bytes", lambda _: free_bytes)
        monkeypatch.setattr(library, "matmul_rates", lambda *_, **__: {"fp32": rate})
        return gpu.measure_gpu("cpu", **options).peak_flops["fp32"]

    monkeypatch.setattr(gpu, "facts", lambda _: gpu.Facts("Nearly full", 2**30, 2**20, ("fp32",)))
    monkeypatch.setattr(gpu, "BUDGET_S", 0)
    monkeypatch.setattr(interference.Watch, "busy", lambda *_: False)
    with pytest.warns(RidgelineWarning, match="once there is room"):
        assert [measured(2**20, 1e9), measured(2**20, 2e9)] == [1e9, 1e9]
    assert [measured(2**28, 9e9), measured(2**20, 1e9)] == [9e9, 9e9]
    with pytest.warns(RidgelineWarning, match="were kept"):
        assert measured(2**20, 1e9, refresh=True) == 9e9


def test_a_ceiling_is_the_higher_of_the_datasheet_and_what_ran():
    rates = {"fp64": 63e12, "fp32": 70e12, "bf16": 800e12}
    survey = Survey(None, rates, [SweepPoint(2**30, 3.1e12, 2.9e12, 3e12)], "torch ops", fill_bandwidth=3.3e12)
    facts = gpu.Facts("NVIDIA H100 80GB HBM3", 80 * 2**30, 50 * 2**20, tuple(rates), 132, 1.98e9)
    sheet = choice.resolve("H100 SXM")
    hardware = gpu.gpu_hardware(survey, facts, sheet)
    assert hardware.peak_flops == sheet.peak_flops | {"fp64": 63e12, "fp32": 70e12}
    assert [hardware.origin[f"peak_flops.{dtype}"] for dtype in rates] == ["measured", "measured", "datasheet"]
    assert hardware.levels() == {"L2": pytest.approx(sheet.bandwidth["L2"], rel=0.01), "DRAM": 3.3e12}
    assert gpu.gpu_hardware(survey, facts, None).peak_flops == rates
    console = Console(width=120)
    with console.capture() as shown:
        console.print(MachineView([hardware]))
    assert re.search(r"Peak bf16 +989 TFLOP/s +datasheet +800 TFLOP/s", shown.get())


def test_measuring_leaves_the_callers_state_alone():
    state = torch.get_rng_state()
    with torch.autocast("cpu"):
        assert set(library.matmul_rates(["fp32", "int8"], "cpu", budget_s=0)) == {"fp32", "int8"}
        assert torch.is_autocast_enabled("cpu")
    assert torch.equal(state, torch.get_rng_state())
