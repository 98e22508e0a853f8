"""A few steps under the lightest profiler and the sampler, which show when a GPU idles and what its host is doing."""

from collections.abc import Iterator
from contextlib import ExitStack
from time import perf_counter

from ridgeline.capture.internals import profiling
from ridgeline.capture.profiler import Capture
from ridgeline.capture.runner import end_midway
from ridgeline.capture.sampler import StackSampler
from ridgeline.capture.stacks import Locator
from ridgeline.watching import waits
from ridgeline.watching.ledger import Turn
from ridgeline.watching.messages import BEAT, Probe


class Probing:
    def __init__(self, locator: Locator) -> None:
        self._locator, self._capture, self._sampler = locator, Capture(detailed=False), StackSampler()
        self._turns: list[Turn] = []
        self._beats_s: list[float] = []
        self._is_open = True
        with ExitStack() as session:
            session.enter_context(self._capture.running())
            session.enter_context(self._sampler.running())
            self._session: ExitStack | None = session.pop_all()

    def add(self, turn: Turn, *, is_ordinary: bool) -> None:
        """The first step starts with an empty queue, so it only leads in. One that isn't ordinary ends the stretch."""
        self._is_open &= is_ordinary or len(self._beats_s) < 2
        if self._session and self._is_open:
            self._turns.append(turn)
            with profiling.Mark(BEAT):
                self._beats_s = [*(self._beats_s if is_ordinary else ()), perf_counter()]

    def stop(self) -> None:
        if session := self._session:
            self._session = None
            end_midway(session)

    def result(self) -> Iterator[Probe]:
        """Once it has stopped."""
        if len(self._beats_s) > 1:
            track = self._sampler.take()
            waits.mark(track, self._turns)
            yield Probe(self._capture.exported(), self._beats_s, track.times_s, track.places(self._locator))
