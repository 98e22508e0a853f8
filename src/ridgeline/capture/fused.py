"""Gives torch.compile's CPU kernels the events that they lack, with the buffers that each reads and writes."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ridgeline.capture.internals import profiling
from ridgeline.capture.internals.compiler import generated_modules

KERNEL = re.compile(r'^(cpp_fused\w*) = async_compile\.cpp_pybinding\(.*?extern "C".*?\bkernel\((.*?)\)', re.M | re.S)


@lru_cache(1024)
def _parameters(file: str) -> dict[str, list[str]]:
    """Of each kernel in a generated module. Their names say what is done with them, as in in_out_ptr0."""
    with suppress(OSError, UnicodeError):
        return {name: listed.split(",") for name, listed in KERNEL.findall(Path(file).read_text("utf-8"))}
    return {}


def _marked(name: str, kernel: Callable[..., Any], parameters: Sequence[str]) -> Callable[..., Any]:
    # A buffer that is reused may hold nothing yet, so it is sure to be read only in a kernel with no other input.
    reads = [at for at, each in enumerate(parameters) if "in_ptr" in each]
    writes = [at for at, each in enumerate(parameters) if "out_ptr" in each]
    reads = reads or [at for at in writes if "in_out_ptr" in parameters[at]]
    event = re.sub(r"_\d+$", "", name)  # they are numbered afresh in each graph

    def call(*args: Any) -> Any:
        with profiling.Mark(event, [*(args[at] for at in (*reads, *writes)), len(reads)]):
            return kernel(*args)

    return call


@contextmanager
def marking() -> Iterator[None]:
    """Of the graphs that are compiled already."""
    with ExitStack() as undo:
        for module in generated_modules():
            for name, parameters in _parameters(getattr(module, "__file__", None) or "").items():
                if callable(kernel := getattr(module, name, None)):
                    undo.enter_context(patch.object(module, name, _marked(name, kernel, parameters)))
        yield
