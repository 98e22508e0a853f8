import pytest
import torch

from ridgeline import InputError
from ridgeline.hardware import gpu, library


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


def test_measuring_leaves_the_callers_state_alone():
    state = torch.get_rng_state()
    with torch.autocast("cpu"):
        assert set(library.matmul_rates(["fp32", "int8"], "cpu", budget_s=0)) == {"fp32", "int8"}
        assert torch.is_autocast_enabled("cpu")
    assert torch.equal(state, torch.get_rng_state())
