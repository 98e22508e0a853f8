"""Runs code under torch's profiler. One path serves live, fake and meta tensors."""

import ctypes
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch._C._profiler import _RecordFunctionFast

from ridgeline.errors import InputError
from ridgeline.records import Op
from ridgeline.trace import cupti
from ridgeline.trace.events import Events
from ridgeline.trace.modules import ModuleMarks

STEP = "ridgeline.step"
LOG_ERRORS = 2
NESTED = (
    "Another torch profiler is running, and starting a second one empties the first. "
    "Call Ridgeline outside torch.profiler, and don't start a profiler inside the code that Ridgeline runs."
)


def refuse_nesting() -> None:
    if torch.autograd._profiler_enabled():
        raise InputError(NESTED)


@contextmanager
def _quiet_kineto() -> Iterator[None]:
    """Kineto reads its log level once, when it first starts."""
    ours = "KINETO_LOG_LEVEL" not in os.environ
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    try:
        yield
    finally:
        if ours:
            del os.environ["KINETO_LOG_LEVEL"]


@cache
def _log_level() -> ctypes.c_int:
    """torch's C++ log level, which Python has no call to set."""
    for library in (Path(torch.__file__).parent / "lib").glob("*c10.*"):
        with suppress(OSError, ValueError):
            return ctypes.c_int.in_dll(ctypes.CDLL(str(library)), "FLAGS_caffe2_log_level")
    return ctypes.c_int()


@contextmanager
def _quiet_allocator() -> Iterator[None]:
    """It warns whenever the code frees a tensor that is older than the profiler, which is normal."""
    level = _log_level()
    before, level.value = level.value, max(level.value, LOG_ERRORS)
    try:
        yield
    finally:
        level.value = before


class Capture:
    """One profiler session, which holds any number of steps.

    In detail, it has shapes, allocations and modules. Otherwise it has only names and times, and disturbs
    the run far less. Kernels are traced if CUDA is in use already, unless `cuda` says otherwise.
    """

    def __init__(self, known: Iterable[nn.Module] = (), *, detailed: bool = True, cuda: bool | None = None) -> None:
        self._marks = ModuleMarks(known)
        self._detailed = detailed
        self._cuda = torch.cuda.is_initialized() if cuda is None else cuda
        self._results: Any = None

    @contextmanager
    def running(self) -> Iterator[None]:
        refuse_nesting()
        profiler = torch.autograd.profiler.profile(
            record_shapes=self._detailed,
            profile_memory=self._detailed,
            use_kineto=True,
            use_device="cuda" if self._cuda else None,
        )
        with _quiet_kineto(), cupti.switched_on() if self._cuda else nullcontext():
            profiler.__enter__()
        try:
            with _quiet_allocator(), self._marks.marking() if self._detailed else nullcontext():
                yield
        except RuntimeError as error:
            if "Profiler is already enabled" in str(error):
                raise InputError(NESTED) from None
            raise
        finally:
            # It raises if an inner profiler has already ended the session.
            with suppress(RuntimeError), cupti.detaching() if self._cuda else nullcontext():
                profiler.__exit__(None, None, None)
        self._results = profiler.kineto_results
        if self._results is None:
            raise InputError(NESTED)

    @staticmethod
    def step() -> _RecordFunctionFast:
        return _RecordFunctionFast(STEP)

    @cached_property
    def _events(self) -> Events:
        return Events(self._results, cuda=self._cuda)

    @property
    def device(self) -> str:
        return self._events.device

    @cached_property
    def lost_kernels(self) -> int:
        return self._events.lost_kernels(since=STEP)

    def owners(self) -> dict[int, str]:
        return self._marks.owners()

    def steps(self) -> list[Op]:
        """An event for each step. Work on autograd's own threads joins the step that it ran during."""
        roots = self._events.tree(self._marks.names() if self._detailed else {})
        steps = [op for op in roots if op.name == STEP]
        if not steps:
            raise InputError(NESTED)
        for step in steps:
            step.children += [op for op in roots if op.name != STEP and step.start_s <= op.start_s < step.end_s]
            step.children.sort(key=lambda op: op.start_s)
        return steps
