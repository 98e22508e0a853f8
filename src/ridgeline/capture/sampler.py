"""Samples one thread's Python stack from another, which hardly slows it. It needs no signal and no torch."""

import _thread
import gc
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter

from ridgeline.capture.stacks import OURS, Stack, stack_of
from ridgeline.capture.tracks import Track
from ridgeline.records.source import Span

FIRST_INTERVAL_S = 1e-3
SAMPLES = 400  # the interval grows as if there had been so many
HOOKS = f"{OURS}watching/"
SWITCH_S = 1e-4  # how long a sample waits for Python that holds the lock


class StackSampler:
    """It takes none in Ridgeline's hooks, or while `is_wanted` says no. That time goes to the next."""

    def __init__(self, is_wanted: Callable[[], bool] = lambda: True) -> None:
        self._is_wanted = is_wanted
        self._track = Track()
        self._thread = _thread.get_ident()
        self._collecting_s = 0.0
        self._is_automatic, self._automatic = False, list[Span]()
        self._is_on = False

    @property
    def count(self) -> int:
        return len(self._track.stacks)

    def take(self, most: int = sys.maxsize) -> Track:
        """The samples so far. The time since the last of them goes to the next."""
        taken, self._track = self._track, Track()
        del taken.times_s[min(most, len(taken.stacks)) :]
        return taken

    @contextmanager
    def running(self) -> Iterator[None]:
        switch_s = sys.getswitchinterval()
        self._is_on = True
        _thread.start_new_thread(self._sample, ())  # which the script's threading.enumerate() doesn't list
        sys.setswitchinterval(SWITCH_S)
        gc.callbacks.append(self._collects)
        try:
            yield
        finally:
            self._is_on = False
            gc.callbacks.remove(self._collects)
            sys.setswitchinterval(switch_s)

    def _collects(self, phase: str, _: object) -> None:
        if phase == "start":
            self._collecting_s, self._is_automatic = perf_counter(), gc.get_count()[0] >= gc.get_threshold()[0] > 0
            return
        span = self._collecting_s, perf_counter()
        self._automatic += [span] * self._is_automatic
        if _thread.get_ident() == self._thread and span[1] - span[0] > SWITCH_S:
            self._track.collections.append((span, stack_of(sys._getframe())))

    def own_collections(self, track: Track, objects: int) -> list[Span]:
        """Those since it was last asked, if they came of the track's samples and of so many more objects of ours.

        Python collects whenever enough objects have piled up, and a script that keeps none never sets it off.
        """
        found, self._automatic = self._automatic, []
        for stack in track.stacks:
            while stack:
                stack, objects = stack[0], objects + 1
        return found if 2 * objects > (len(found) - 1) * gc.get_threshold()[0] else []

    def _stack(self) -> Stack:
        frame = sys._current_frames().get(self._thread)
        return (
            stack_of(frame) if frame and not frame.f_code.co_filename.startswith(HOOKS) and self._is_wanted() else None
        )

    def _sample(self) -> None:
        """A late sample stands for every time that fell due meanwhile, or native code would get more than its share."""
        jitter, started_s = random.Random(0), perf_counter()
        due_s = started_s + FIRST_INTERVAL_S
        while True:
            time.sleep(max(0.0, due_s - perf_counter()))
            if not self._is_on:
                return
            stack, now_s, last_s = self._stack(), perf_counter(), due_s
            while due_s <= now_s:
                interval_s = max(FIRST_INTERVAL_S, (due_s - started_s) / SAMPLES)
                last_s, due_s = due_s, due_s + interval_s * jitter.uniform(0.5, 1.5)
            if stack:
                track = self._track
                track.times_s.append(last_s)
                track.stacks.append(stack)
