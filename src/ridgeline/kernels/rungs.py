"""Finds a rung's C function, and builds it on first use."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ridgeline import native, sysinfo
from ridgeline.errors import InputError, warn
from ridgeline.kernels import folders

INCLUDE = Path(__file__).with_name("include")
NO_OPENMP = "The C compiler has no OpenMP, so Ridgeline's kernels run on one thread. Install gcc or clang with OpenMP."


def library(source: str) -> native.Library:
    try:
        return native.load(folders.path(source), include=[INCLUDE])
    except native.BuildError as error:
        raise InputError(f"Ridgeline's kernels can't be built: {error}. Install gcc or clang, or set CC.") from error


_loaded = cache(library)


def build(sources: Iterable[str]) -> None:
    """Side by side."""
    with ThreadPoolExecutor(sysinfo.usable_cores()) as pool:
        list(pool.map(_loaded, dict.fromkeys(sources)))


@cache
def function(source: str, name: str) -> native.Function:
    built = _loaded(source)
    if not built.threaded and torch.get_num_threads() > 1:
        warn(NO_OPENMP)
    return built.function(name)


def address(source: str, name: str) -> int:
    return _loaded(source).address(name)


def arguments(function: native.Function, given: Mapping[str, Any]) -> list[Any]:
    """By the names of its parameters in the C, as a CUDA kernel's are. A tensor goes as its address."""
    try:
        return [value.data_ptr() if type(value := given[name]) is Tensor else value for name in function.parameters]
    except KeyError as name:
        raise TypeError(f"Nothing fills the C's parameter {name}. The arguments are {', '.join(given)}.") from None


def check_status(status: int | None) -> None:
    if status:
        raise MemoryError("There is no memory left for the kernel's working buffers.")
