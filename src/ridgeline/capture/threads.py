"""What it takes to capture every thread's ops, which torch's profiler does only when asked."""

import gc
import math
import sys
import threading
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import psutil
import torch

from ridgeline import timing
from ridgeline.capture.internals import profiling
from ridgeline.records import Op

PATIENCE_S = 5.0
TWO_TICKS_S = 0.019  # of the clock that counts a thread's CPU time
Position = tuple[int, int]  # a frame, and the instruction that it has reached

# As a session that covers all threads ends, torch frees the records of the events that are still open. If such an event
# closes during another such session, torch writes to the freed record. These threads were left in an op, at this place.
_left_open: dict[threading.Thread, Position | None] = {}


def others() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if thread is not threading.current_thread()]


def _position(thread: threading.Thread) -> Position | None:
    frame = sys._current_frames().get(thread.ident or 0)
    return (id(frame), frame.f_lasti) if frame else None


def busy() -> list[str]:
    """The names of any threads that make it unsafe to capture all threads, once their ops have had time to end."""
    deadline = timing.clock() + PATIENCE_S
    for thread, was in list(_left_open.items()):
        while thread.is_alive() and _position(thread) == was and timing.clock() < deadline:
            time.sleep(0.001)
        if not thread.is_alive() or _position(thread) != was:
            del _left_open[thread]
    return [thread.name for thread in _left_open]


def _cpu_s() -> dict[int | None, float]:
    return {thread.id: thread.user_time + thread.system_time for thread in psutil.Process().threads()}


def _cpu_ns(thread: threading.Thread) -> int | None:
    """To the nanosecond, which only Linux gives: it numbers each thread's CPU clock after the thread."""
    with suppress(OSError):  # it has ended
        if sys.platform == "linux" and thread.native_id:
            return time.clock_gettime_ns(~thread.native_id << 3 | 6)
    return None


def _is_runnable(thread: threading.Thread) -> bool:
    try:
        return sys.platform == "linux" and psutil.Process(thread.native_id).status() == psutil.STATUS_RUNNING
    except psutil.Error:  # it has ended
        return False


def _let_run(threads: list[threading.Thread]) -> None:
    """Until each has slept or had a core for a while. One may have been descheduled halfway through recording an op."""
    time.sleep(0.002)
    deadline, before = timing.clock() + PATIENCE_S, _cpu_s()
    while (threads := list(filter(_is_runnable, threads))) and timing.clock() < deadline:
        time.sleep(0.001)
        now = _cpu_s()
        threads = [t for t in threads if now.get(t.native_id, math.inf) - before.get(t.native_id, 0) < TWO_TICKS_S]


class Threads:
    """The Python threads of one session."""

    def __init__(self) -> None:
        self.started: set[int] = set()
        self.woke = False  # whether any that was there before it may have run
        self._found = {thread.native_id for thread in threading.enumerate()}
        self._positions: dict[threading.Thread, Position | None] = {}

    def is_python(self, native_id: int) -> bool:
        return native_id in self._found or native_id in self.started

    @contextmanager
    def watching(self) -> Iterator[None]:
        before = threading.getprofile()
        # tqdm's monitor, which torch.compile starts, wakes every few seconds and runs no ops.
        used_ns = {thread: _cpu_ns(thread) for thread in others() if not type(thread).__module__.startswith("tqdm")}

        def first_call(*_: Any) -> None:
            self.started.add(threading.get_native_id())
            sys.setprofile(before)

        threading.setprofile(first_call)
        try:
            yield
        finally:
            threading.setprofile(before)
            self.woke = any(ns is None or ns != _cpu_ns(thread) for thread, ns in used_ns.items())

    def stop_recording(self) -> bool:
        """torch doesn't wait for other threads before it frees their queues. Returns whether there are any."""
        if alive := others():
            profiling.stop_recording_ops()
            _let_run(alive)
            self._positions = {thread: _position(thread) for thread in alive}
        return bool(alive)

    def note_open(self, in_ops: Container[int | None], in_scopes: bool) -> None:
        """Takes the native ids of the threads that the session left in an op, and whether it left any in a scope."""
        _left_open.update({thread: at for thread, at in self._positions.items() if thread.native_id in in_ops})
        if in_scopes:
            end_scopes()


def end_scopes() -> None:
    """A thread can wait in one for ever, as in a DataLoader. No session is on now, and a second end does nothing."""
    for found in gc.get_objects():
        if issubclass(type(found), torch.autograd.profiler.record_function) and found.record is not None:
            profiling.end_scope(found)


def only_helps(ops: Sequence[Op], elsewhere: Iterable[Op]) -> bool:
    """Whether a thread ran only within other threads' ops, as OpenMP's do. Its work is part of theirs."""
    spans = sorted((op.start_s, op.end_s) for op in elsewhere)
    starts = np.array([-np.inf, *(start for start, _ in spans)])
    reach = np.maximum.accumulate([-np.inf, *(end for _, end in spans)])
    within = reach[starts.searchsorted([op.start_s for op in ops], "right") - 1] >= [op.end_s for op in ops]
    return bool(within.all())
