"""Refuses work that won't fit, before the operating system kills the process for it."""

import ctypes
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from ridgeline import sysinfo, units
from ridgeline.errors import InputError, first_line, is_out_of_memory
from ridgeline.hardware.gpu import free_memory_bytes

TRAINING_COPIES = 4  # weights, gradients and AdamW's two moments
GPU_REFUSAL = re.compile(r"allocate (.+?)\. GPU (\d+) has a total capacity of (.+?) of which (.+?) is free")


def check_weights_fit(name: str, parameters: int, dtype: torch.dtype, mode: str, device: str) -> None:
    needed = parameters * dtype.itemsize * (TRAINING_COPIES if mode == "train" else 1)
    if needed > (free := free_memory_bytes(device)):
        what = "weights, gradients and optimizer state" if mode == "train" else "weights"
        halved = "--dtype bf16 to halve that, " if dtype.itemsize == 4 and needed / 2 < free else ""
        raise InputError(
            f"{name} is too large for memory: its {what} need {units.size(needed)}, and {units.size(free)} is "
            f"free. Use {halved}a smaller model, or a machine with more memory."
        )


def release_freed_heap() -> None:
    """glibc keeps what many small blocks once held, and large blocks never reuse it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@contextmanager
def guarded(*, limit: bool) -> Iterator[None]:
    """Turns running out of memory into a message.

    Linux grants any one allocation and kills the process when it is used. With `limit`, it refuses instead.
    """
    free = sysinfo.available_memory_bytes()
    try:
        with _data_limit(free if limit else None):
            yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        if gpu := GPU_REFUSAL.search(str(error)):
            detail = f"it asked for another {gpu[1]} on GPU {gpu[2]}, which had {gpu[4]} of {gpu[3]} free"
        else:
            detail = first_line(error).rpartition("allocate memory: ")[2].partition(". Error code")[0]
            detail += "" if re.search("CUDA|HIP", str(error)) else f"; {units.size(free)} was free"
        raise InputError(
            f"The workload is too large for memory ({detail}). "
            "Use a smaller batch, a shorter sequence or a smaller model."
        ) from None


@contextmanager
def _data_limit(free_bytes: int | None) -> Iterator[None]:
    if sys.platform != "linux" or free_bytes is None:
        yield
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    wanted = psutil.Process().memory_info().data + free_bytes + psutil.swap_memory().free
    if soft == resource.RLIM_INFINITY or wanted < soft:
        resource.setrlimit(resource.RLIMIT_DATA, (wanted, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
