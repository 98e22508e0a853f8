"""Finds a rung's C function, and builds it on first use."""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from ridgeline import native
from ridgeline.errors import InputError, warn

OPS = Path(__file__).with_name("ops")
INCLUDE = Path(__file__).with_name("include")
# A signature has a letter for each parameter: pointer, size, int or float.
C_TYPES = {"p": ctypes.c_void_p, "n": ctypes.c_int64, "i": ctypes.c_int, "f": ctypes.c_float}
NO_OPENMP = "The C compiler has no OpenMP, so Ridgeline's kernels run on one thread. Install gcc or clang with OpenMP."


def library(source: str) -> native.Library:
    try:
        return native.load(OPS / source, include=[INCLUDE])
    except native.BuildError as error:
        raise InputError(f"Ridgeline's kernels can't be built: {error}. Install gcc or clang, or set CC.") from error


def bind(built: native.Library, name: str, signature: str) -> Callable[..., int]:
    """The result is a C int, which means nothing if the function returns none."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, *(C_TYPES[letter] for letter in signature))
    return prototype((name, built.c))


@cache
def function(source: str, name: str, signature: str) -> Callable[..., int]:
    built = library(source)
    if not built.threaded and torch.get_num_threads() > 1:
        warn(NO_OPENMP)
    return bind(built, name, signature)


def check_status(status: int) -> None:
    if status:
        raise MemoryError("There is no memory left for the kernel's working buffers.")
