"""A CUDA or MPS device's ceilings, measured through torch."""

import re
from typing import NamedTuple

import torch

from ridgeline import sysinfo
from ridgeline.errors import InputError
from ridgeline.hardware import library
from ridgeline.hardware.machine import cached_survey, with_caveats
from ridgeline.hardware.survey import MIB, Survey
from ridgeline.progress import stage
from ridgeline.records import LEVELS, Hardware, MatmulRate
from ridgeline.records.hardware import Origin

BUDGET_S = 2.0


class Facts(NamedTuple):
    name: str
    memory_bytes: int
    l2_bytes: int
    native: tuple[str, ...]


def check_device(device: str) -> str:
    """The device's name in lower case, if this machine has it."""
    device = device.strip().lower()
    if not (match := re.fullmatch(r"cpu|mps|cuda(?::(\d{1,3}))?", device)):
        raise InputError(f"Unknown device {device!r}. Choose cpu, cuda, cuda:N or mps.")
    if device == "mps" and not torch.backends.mps.is_available():
        raise InputError("torch finds no MPS device here: that needs Apple silicon. Use --device cpu.")
    if device.startswith("cuda") and int(match[1] or 0) >= (found := torch.cuda.device_count()):
        cause = f"finds {found} CUDA devices" if torch.backends.cuda.is_built() else "was built without CUDA"
        raise InputError(f"There is no {device} here: torch {cause}. Use --device cpu.")
    return device


def facts(device: str) -> Facts:
    if device.startswith("mps"):
        name = f"{sysinfo.describe().cpu} GPU"
        return Facts(name, torch.mps.recommended_max_memory(), 0, ("fp32", "fp16", "bf16"))
    gpu = torch.cuda.get_device_properties(device)
    native = ("fp32", "fp16", "tf32", "bf16") if gpu.major >= 8 else ("fp32", "fp16")
    return Facts(gpu.name, gpu.total_memory, getattr(gpu, "L2_cache_size", 0), native)


def free_memory_bytes(device: str) -> int:
    if device.startswith("cuda"):
        return torch.cuda.mem_get_info(device)[0]
    return sysinfo.available_memory_bytes()  # MPS shares the host's


def measure_gpu(device: str, *, refresh: bool = False) -> Hardware:
    gpu = facts(device)

    def measure() -> Survey:
        stage(f"Measuring {gpu.name} (cached afterwards)")
        dtypes = ["fp32", "fp16", "bf16", *(["tf32"] if "tf32" in gpu.native else [])]
        rates = library.matmul_rates(dtypes, device, budget_s=BUDGET_S)
        size = max(64, min(1024, free_memory_bytes(device) // 4 // MIB)) * MIB
        return Survey(None, rates, library.sweep([size], 1, device, budget_s=BUDGET_S / 2), "torch ops")

    survey = cached_survey("gpu", gpu, 1, measure, refresh=refresh)
    absent: dict[str, float | None] = dict.fromkeys(LEVELS)
    origin: dict[str, Origin] = {f"peak_flops.{dtype}": "measured" for dtype in survey.matmul_flops}
    hardware = Hardware(
        name=gpu.name,
        kind="gpu",
        peak_flops=dict(survey.matmul_flops),
        # torch's reductions don't saturate a GPU's memory, so there is no separate ceiling for reads.
        bandwidth=absent | {"DRAM": max(point.best for point in survey.sweep)},
        capacity_bytes={"L2": gpu.l2_bytes} if gpu.l2_bytes else {},
        memory_bytes=gpu.memory_bytes,
        origin=origin | {"bandwidth.DRAM": "measured"},
        method=survey.method,
        matmul={dtype: MatmulRate(rate, dtype in gpu.native) for dtype, rate in survey.matmul_flops.items()},
        sweep=survey.sweep,
        system=sysinfo.describe(),
    )
    return with_caveats(hardware, survey)
