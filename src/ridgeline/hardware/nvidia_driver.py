"""NVIDIA's driver library, whose C interface is the same for CUDA 12 and 13."""

import ctypes
import sys

import torch


def library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that it runs. None if there is no driver."""
    number = ctypes.c_int()
    try:
        library().cuDriverGetVersion(ctypes.byref(number))
    except OSError:
        return None
    return divmod(number.value // 10, 100) if number.value else None  # 12040 is 12.4


def too_old() -> str | None:
    """A sentence without its full stop, if it is. torch then reports no GPU. Only the major versions have to agree."""
    if not (torch.version.cuda and (found := cuda_version())) or found[0] >= int(torch.version.cuda.split(".")[0]):
        return None
    way_out = "update it" + (f", or install torch for CUDA {found[0]}" if found[0] >= 12 else "")
    return (
        f"The NVIDIA driver is too old (it runs CUDA {found[0]}.{found[1]}, and torch was built for "
        f"{torch.version.cuda}: {way_out})"
    )
