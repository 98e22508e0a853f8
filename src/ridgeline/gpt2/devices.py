"""Where a run trains: its kernel set, its ceilings and its clock."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ridgeline import sysinfo, timing
from ridgeline.errors import InputError
from ridgeline.gpt2.cpu import CpuKernels
from ridgeline.gpt2.kernel_set import KernelSet
from ridgeline.hardware import events, gpu
from ridgeline.hardware.library import set_tf32


class Clock(NamedTuple):
    """Marks moments in a device's work, which may lag behind the host's."""

    mark: Callable[[], Any]
    between: Callable[[Any, Any], float]
    catch_up: Callable[[], object]


HOST_CLOCK = Clock(lambda: timing.clock(), lambda start, end: end - start, lambda: None)


def choose(typed: str, ranks_here: int) -> str:
    """Ranks on one machine take its GPUs in turn."""
    if typed.strip().lower() == "mps":
        raise InputError("The trainer has kernels for cpu and cuda, and none for mps.")
    device = gpu.check_device(typed)
    if device == "cuda" and ranks_here > 1:
        return f"cuda:{int(os.environ.get('LOCAL_RANK') or 0) % torch.cuda.device_count()}"
    return device


def free_bytes(device: str, ranks_here: int) -> int:
    """For one rank."""
    if device == "cpu":
        return sysinfo.available_memory_bytes() // ranks_here
    return gpu.free_memory_bytes(device) // -(-ranks_here // torch.cuda.device_count())


def kernels(device: str, threads: int) -> tuple[KernelSet, Clock]:
    if device == "cpu":
        return CpuKernels(threads), HOST_CLOCK
    from ridgeline.gpt2.cuda import CudaKernels
    from ridgeline.kernels.gpu.driver import Gpu

    set_tf32(device, on=False)  # NVIDIA's containers turn tf32 on
    return CudaKernels(Gpu(device)), Clock(events.mark, events.between, torch.cuda.synchronize)
