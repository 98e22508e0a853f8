"""A CUDA or MPS device's ceilings, measured through torch."""

import math
import re
from typing import NamedTuple

import msgspec
import torch

from ridgeline import sysinfo
from ridgeline.errors import InputError
from ridgeline.hardware import catalogue, library, nvidia_driver
from ridgeline.hardware.datasheet import L2_BYTES_A_CLOCK
from ridgeline.hardware.machine import cached_survey, with_caveats
from ridgeline.hardware.survey import MIB, Survey
from ridgeline.progress import stage
from ridgeline.records import LEVELS, Hardware, MatmulRate
from ridgeline.records.hardware import Origin

BUDGET_S = 2.0
# The compute capability that brought each dtype's instructions.
NATIVE_FROM = {
    "fp64": (0, 0),
    "fp32": (0, 0),
    "tf32": (8, 0),
    "fp16": (0, 0),
    "bf16": (8, 0),
    "fp8": (8, 9),
    "int8": (7, 5),
}
MATMUL_BYTES = 64  # to have free for each element of a square: a few times what the widest one takes
MAX_MATMUL_SIDE = 8192
LIBRARY_PEAKS = (
    "This GPU isn't in the catalogue, so its peaks are the rates of torch's matmul. They are lower than the "
    "hardware's, and an op can beat its floor. --hardware takes a file with the datasheet's figures."
)


class Facts(NamedTuple):
    name: str
    memory_bytes: int
    l2_bytes: int
    native: tuple[str, ...]
    multiprocessors: int | None = None
    clock_hz: float | None = None


def check_device(device: str) -> str:
    """The device's name in lower case, if this machine has it."""
    device = device.strip().lower()
    if not (match := re.fullmatch(r"cpu|mps|cuda(?::(\d{1,3}))?", device)):
        raise InputError(f"Unknown device {device!r}. Choose cpu, cuda, cuda:N or mps.")
    if device == "mps" and not torch.backends.mps.is_available():
        raise InputError("torch finds no MPS device here: that needs Apple silicon. Use --device cpu.")
    if device.startswith("cuda") and (too_old := nvidia_driver.too_old()):
        raise InputError(f"{too_old}. Until then, use --device cpu.")
    if device.startswith("cuda") and int(match[1] or 0) >= (found := torch.cuda.device_count()):
        cause = f"finds {found} CUDA devices" if torch.backends.cuda.is_built() else "was built without CUDA"
        raise InputError(f"There is no {device} here: torch {cause}. Use --device cpu.")
    return device


def facts(device: str) -> Facts:
    if device.startswith("mps"):
        name = f"{sysinfo.describe().cpu} GPU"
        return Facts(name, torch.mps.recommended_max_memory(), 0, ("fp32", "fp16", "bf16"))
    gpu = torch.cuda.get_device_properties(device)
    native = tuple(dtype for dtype, capability in NATIVE_FROM.items() if (gpu.major, gpu.minor) >= capability)
    l2_bytes, clock_hz = getattr(gpu, "L2_cache_size", 0), getattr(gpu, "clock_rate", 0) * 1e3 or None
    return Facts(gpu.name, gpu.total_memory, l2_bytes, native, gpu.multi_processor_count, clock_hz)


def free_memory_bytes(device: str) -> int:
    if device.startswith("cuda"):
        return torch.cuda.mem_get_info(device)[0]
    return sysinfo.available_memory_bytes()  # MPS shares the host's


def measure_gpu(device: str, *, refresh: bool = False) -> Hardware:
    gpu = facts(device)

    def measure() -> Survey:
        stage(f"Measuring {gpu.name} (cached afterwards)")
        dtypes = list(dict.fromkeys([*gpu.native, "fp16", "bf16"]))
        free = free_memory_bytes(device)
        max_side = max(1024, min(MAX_MATMUL_SIDE, math.isqrt(free // MATMUL_BYTES)))
        rates = library.matmul_rates(dtypes, device, budget_s=BUDGET_S, max_side=max_side)
        size = max(64, min(1024, free // 4 // MIB)) * MIB
        sweep = library.sweep([size], 1, device, budget_s=BUDGET_S / 4)
        fill = library.fill_rate(size, device, budget_s=BUDGET_S / 20)
        if device.startswith("cuda"):
            torch.cuda.empty_cache()
        return Survey(None, rates, sweep, "torch ops", fill_bandwidth=fill)

    def has_room() -> bool:
        if device.startswith("cuda"):
            torch.cuda.empty_cache()  # what torch's allocator holds in reserve doesn't show as free
        return free_memory_bytes(device) >= min(MATMUL_BYTES * MAX_MATMUL_SIDE**2, gpu.memory_bytes // 4)

    survey = cached_survey("gpu", gpu, 1, measure, refresh=refresh, has_room=has_room)
    sheets = catalogue.matches(gpu.name, gpu.memory_bytes, gpu.multiprocessors) if gpu.multiprocessors else []
    sheet = sheets[0] if len(sheets) == 1 else None
    hardware = with_caveats(gpu_hardware(survey, gpu, sheet), survey)
    if gpu.multiprocessors and not sheet:
        return msgspec.structs.replace(hardware, notes=[*hardware.notes, LIBRARY_PEAKS])
    return hardware


def gpu_hardware(survey: Survey, gpu: Facts, sheet: Hardware | None) -> Hardware:
    """One library matmul is no ceiling: other kernels and other data beat it. So a higher datasheet peak counts."""
    peaks: dict[str, float | None] = dict(survey.matmul_flops)
    origin: dict[str, Origin] = {f"peak_flops.{dtype}": "measured" for dtype in peaks}
    origin["bandwidth.DRAM"] = "measured"
    for dtype, peak in sheet.peak_flops.items() if sheet else ():
        if sheet and (peak or 0) > (peaks.get(dtype) or 0):
            peaks[dtype], origin[f"peak_flops.{dtype}"] = peak, sheet.origin[f"peak_flops.{dtype}"]
    bandwidth: dict[str, float | None] = dict.fromkeys(LEVELS)
    bandwidth["DRAM"] = max(survey.fill_bandwidth or 0, *(point.best for point in survey.sweep))
    if gpu.l2_bytes and gpu.multiprocessors and gpu.clock_hz:  # too brief a job for any of torch's ops to saturate
        bandwidth["L2"], origin["bandwidth.L2"] = L2_BYTES_A_CLOCK * gpu.multiprocessors * gpu.clock_hz, "estimated"
    return Hardware(
        name=gpu.name,
        kind="gpu",
        peak_flops=peaks,
        bandwidth=bandwidth,
        capacity_bytes={"L2": gpu.l2_bytes} if gpu.l2_bytes else {},
        memory_bytes=gpu.memory_bytes,
        multiprocessors=gpu.multiprocessors,
        host_bandwidth=sheet.host_bandwidth if sheet else None,
        link_bandwidth=sheet.link_bandwidth if sheet else None,
        peer_bandwidth=sheet.peer_bandwidth if sheet else None,
        linked_gpus=sheet.linked_gpus if sheet else None,
        function_rates=sheet.function_rates if sheet else {},
        origin=origin,
        method=survey.method + (f", and the datasheet of the {sheet.name}" if sheet else ""),
        matmul={dtype: MatmulRate(rate, dtype in gpu.native) for dtype, rate in survey.matmul_flops.items()},
        sweep=survey.sweep,
        system=sysinfo.describe(),
    )
