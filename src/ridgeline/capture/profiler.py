"""Runs code under torch's profiler. One path serves live, fake and meta tensors."""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ridgeline import units
from ridgeline.capture import cupti, fused, threads
from ridgeline.capture.events import ANCHOR, Events, in_bulk
from ridgeline.capture.hints import Hints
from ridgeline.capture.internals import profiling
from ridgeline.capture.modules import ModuleMarks
from ridgeline.capture.tracer import Tracer
from ridgeline.errors import InputError
from ridgeline.grouping import grouped
from ridgeline.records import Op

STEP = "ridgeline.step"
LOG_ERRORS = 2
NESTED = (
    "Another torch profiler is running, and starting a second one empties the first. "
    "Call Ridgeline outside torch.profiler, and don't start a profiler inside the code that Ridgeline runs."
)
IN_THE_WAY = (
    "Any ops on other threads are left out: {} runs torch in the background, and torch's profiler can't safely follow "
    "a thread that stays inside one op from one capture to the next."
)
TOO_OLD = "Any ops on other threads are left out: this torch's profiler can't follow them. Use torch 2.7 or later."
STARTED = "Any ops of the threads that the block started are left out. Start them before it, or use ridgeline.profile."


asked_to_stop: list[Callable[[], None]] = []  # sessions that give way to any other


def refuse_nesting() -> None:
    for stop in asked_to_stop:
        stop()
    if profiling.is_on():
        raise InputError(NESTED)


@contextmanager
def _quiet_allocator() -> Iterator[None]:
    """It warns whenever the code frees a tensor that is older than the profiler, which is normal."""
    level = profiling.log_level()
    before, level.value = level.value, max(level.value, LOG_ERRORS)
    try:
        yield
    finally:
        level.value = before


class Capture:
    """One profiler session, which holds any number of steps.

    In detail, it has shapes, allocations and modules. Otherwise it has only names and times, and disturbs
    the run far less. Kernels are traced if CUDA is in use already, unless `cuda` says otherwise.

    It sees this thread, and those that torch starts for it, such as autograd's. With `all_threads` it sees the others
    too, but torch then records no allocations. A `tracer` runs meanwhile, and lends it its clock.
    Sessions that share their `marks` name modules alike.
    """

    def __init__(
        self,
        known: Iterable[nn.Module] = (),
        *,
        detailed: bool = True,
        cuda: bool | None = None,
        all_threads: bool = False,
        tracer: Tracer | None = None,
        marks: ModuleMarks | None = None,
    ) -> None:
        self._tracer = tracer
        self._anchors_s: list[float] = []
        self._marks = marks or ModuleMarks(known)
        self._hints = Hints()
        self._detailed = detailed
        self._cuda = torch.cuda.is_initialized() if cuda is None else cuda
        self._results: Any = None
        self.threads = threads.Threads()
        self._in_the_way = threads.busy() if all_threads else []  # the names of threads that rule that out
        self._is_blind = all_threads and not profiling.FOLLOWS_THREADS
        self.all_threads = all_threads and not self._in_the_way and not self._is_blind

    @contextmanager
    def running(self) -> Iterator[None]:
        refuse_nesting()
        profiler = torch.autograd.profiler.profile(
            record_shapes=self._detailed,
            profile_memory=self._detailed and not self.all_threads,
            use_kineto=True,
            use_device="cuda" if self._cuda else None,
            experimental_config=profiling.config(all_threads=self.all_threads, overloads=self._detailed),
        )
        # Kineto reads its log level once, when it first starts.
        with cupti.kineto_default("KINETO_LOG_LEVEL", "6"), cupti.switched_on() if self._cuda else nullcontext():
            profiler.__enter__()
        try:
            with (
                _quiet_allocator(),
                self.threads.watching(),
                fused.marking(),
                self._hints.giving(detailed=self._detailed),
                self._marks.marking() if self._detailed else nullcontext(),
                # torch allows a second session while the first covers all threads, and crashes as they end.
                profiling.refusing_sessions(InputError(NESTED)),
                self._tracing(self._tracer) if self._tracer else nullcontext(),
            ):
                yield
        finally:
            self._stop(profiler)
        if self._results is None:
            raise InputError(NESTED)

    @contextmanager
    def _tracing(self, tracer: Tracer) -> Iterator[None]:
        self._anchor()
        tracer.start()
        try:
            yield
        finally:
            tracer.stop()
            self._anchor()

    def _anchor(self) -> None:
        """Notes one moment on both clocks. The first event in a while is slow to record, so another goes ahead."""
        with profiling.Mark(f"{ANCHOR}.ahead"):
            pass
        with profiling.Mark(ANCHOR):
            self._anchors_s.append(time.perf_counter())

    def _stop(self, profiler: torch.autograd.profiler.profile) -> None:
        stopped_ns = None
        try:
            with in_bulk(), _quiet_allocator(), cupti.detaching() if self._cuda else nullcontext():
                if self.all_threads and self.threads.stop_recording():
                    stopped_ns = time.time_ns()
                profiler.__exit__(None, None, None)
        except RuntimeError:
            if profiling.is_started():  # or else an inner profiler had ended the session
                raise
        finally:
            profiling.note_stopped()
        self._results = profiler.kineto_results
        if stopped_ns and self._results is not None:
            self.threads.note_open(*self._events.left_open(stopped_ns))

    @staticmethod
    def step() -> profiling.Mark:
        return profiling.Mark(STEP)

    @cached_property
    def _events(self) -> Events:
        with in_bulk():
            return Events(
                self._results, self._hints if self._detailed else None, cuda=self._cuda, anchors_s=self._anchors_s
            )

    @property
    def devices(self) -> list[str]:
        """Those that ran the ops, the busiest first."""
        return self._events.devices

    @cached_property
    def lost_kernels(self) -> int:
        return self._events.lost_kernels(since=STEP)

    def unseen(self) -> list[str]:
        """A note on any threads that may have run ops out of its sight."""
        if self._in_the_way:
            return [IN_THE_WAY.format(units.listing(self._in_the_way))]
        if self._is_blind or (self.threads.started and not profiling.FOLLOWS_THREADS):
            return [TOO_OLD] if self.threads.started or self.threads.woke else []
        return [STARTED] if self.threads.started and not self.all_threads else []

    def exported(self) -> bytes:
        """As a trace file has it."""
        with tempfile.TemporaryDirectory() as folder:
            self._results.save(str(path := Path(folder, "trace.json")))
            return path.read_bytes()

    def parameters(self) -> set[int]:
        return self._marks.parameters()

    def named_modules(self) -> list[tuple[nn.Module, str]]:
        """The modules that have run so far and their parts, with the names that the calls give them."""
        return self._marks.named()

    def owners(self) -> dict[int, str]:
        return self._marks.owners()

    def steps(self) -> list[Op]:
        """An event for each step. Work on other threads joins the step that it began during."""
        with in_bulk():
            roots = self._events.tree(self._marks.names() if self._detailed else {})
        steps = [op for op in roots if op.name == STEP]
        if not steps:
            raise InputError(NESTED)
        beside = self._beside(roots, steps[0].thread)
        for step in steps:
            step.thread = 0
            step.children += [op for op in beside if step.start_s <= op.start_s < step.end_s]
            step.children.sort(key=lambda op: op.start_s)
        return steps

    def _beside(self, roots: list[Op], own_thread: int) -> list[Op]:
        kept = []
        for thread, ops in grouped(roots, lambda op: op.thread).items():
            if thread == own_thread:
                continue
            is_native = not self.threads.is_python(self._events.native_ids.get(thread, 0))
            events = (event for op in roots if op.thread != thread for event in op.walk())
            kernels = (event for event in events if event.name.startswith("aten::"))
            if not (self.all_threads and is_native and threads.only_helps(ops, kernels)):
                kept += ops
        return kept
