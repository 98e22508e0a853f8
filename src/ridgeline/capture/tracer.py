"""Follows this thread's Python line by line, which places every op exactly and slows pure Python several times."""

import sys
import traceback
import weakref
from collections.abc import Callable
from threading import get_ident
from time import perf_counter
from types import FrameType
from typing import Any

from ridgeline.capture.internals.compiler import never_compiled
from ridgeline.capture.stacks import OURS, Stack, stack_of
from ridgeline.capture.tracks import Track
from ridgeline.records.source import Span

SHORTEST_OP_S = 1.5e-6  # under the profiler. Lines that take less are lumped together,
LUMP_S = 100e-6  # up to this much at a time
MODULE = "<module>"


class _Sentinel:
    def __call__(self, *_: object) -> None:
        """A frame's trace function."""


class Tracer:
    """The files that it `skips` are imported untraced. `on_full` is called at times once `budget` is spent."""

    def __init__(self, on_full: Callable[[FrameType], None], budget: int, skips: Callable[[str], bool]) -> None:
        self.track = Track()
        self.imports: list[Span] = []
        self.budget = budget  # of stacks in the track
        self.is_whole = True  # unless it gave up, or a debugger or a coverage tool had the thread's trace function
        self._on_full, self._skips = on_full, skips
        self._is_on = False
        self._pauses = 0
        self._thread = get_ident()
        self._hook: Any = None

    def start(self) -> None:
        self._is_on = True
        self._attach()

    def stop(self) -> None:
        self._detach()
        self._is_on = False

    def give_up(self) -> None:
        self.stop()
        self.is_whole = False

    def pause(self) -> None:
        self._detach()
        self._pauses += 1

    def resume(self) -> None:
        self._pauses -= 1
        self._attach()

    def _mark(self, stack: Stack) -> None:
        self.track.times_s.append(perf_counter())
        self.track.stacks.append(stack)

    def _detach(self) -> None:
        if self._hook is not None:
            if sys.gettrace() is self._hook:
                sys.settrace(None)
            else:
                self.is_whole = False
            self._hook = None
            self._mark(stack_of(sys._getframe()))

    def _attach(self) -> None:
        if not self._is_on or self._pauses or self._hook is not None or get_ident() != self._thread:
            return
        if sys.gettrace() is not None:
            self.is_whole = False
            return
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        if importing := [frame for frame in frames if self._is_import(frame)]:
            self._skip_import(importing[-1])
            return
        self._mark(here := stack_of(frames[0]))
        self._hook = self._follower(here)
        for frame in frames:
            if not frame.f_code.co_filename.startswith(OURS):
                frame.f_trace = self._hook
        sys.settrace(self._hook)

    def _is_import(self, frame: FrameType) -> bool:
        is_module = frame.f_code.co_name == MODULE and frame.f_globals.get("__name__") != "__main__"
        by_import = frame.f_back is not None and frame.f_back.f_code.co_filename.startswith("<frozen importlib")
        return is_module and by_import and self._skips(frame.f_code.co_filename)

    def _skip_import(self, frame: FrameType) -> None:
        """The frame drops its trace function as it returns, which is the only sign of that with tracing off."""
        started_s = perf_counter()

        @never_compiled
        def ended() -> None:
            self.imports.append((started_s, perf_counter()))
            self.resume()

        self.pause()
        frame.f_trace = sentinel = _Sentinel()
        weakref.finalize(sentinel, ended).atexit = False

    def _follower(self, here: Any) -> Any:
        clock, times_s, stacks = perf_counter, self.track.times_s, self.track.stacks
        last_s = kept_s = clock()

        @never_compiled
        def follow(frame: FrameType, event: str, _: object) -> Any:
            nonlocal here, last_s, kept_s
            now_s = clock()
            if now_s - last_s > SHORTEST_OP_S or now_s - kept_s > LUMP_S:
                times_s.append(kept_s := now_s)
                stacks.append(here)
                if len(stacks) > self.budget and not len(stacks) % 16:
                    self._on_full(frame)
                now_s = clock()
            last_s = now_s
            if event == "line":
                here = here and (here[0], frame.f_code, frame.f_lineno)
            elif event == "return":
                here = here and here[0]
            elif event == "call":
                code = frame.f_code
                if code.co_filename.startswith(OURS):
                    return None
                if code.co_name == MODULE and self._is_import(frame):
                    return self._skip_import(frame)
                here = here, code, frame.f_lineno
            return follow

        return follow
