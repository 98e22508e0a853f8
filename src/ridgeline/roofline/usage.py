"""Counts CPU time and page faults over stretches of calls."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager

from ridgeline import timing
from ridgeline.roofline.evidence import Usage
from ridgeline.timing.threads import Waits


class Meter:
    def __init__(self) -> None:
        self._totals = [0.0] * 4
        self._waits_s: list[list[float]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        waits, start = Waits(), timing.usage()
        yield
        self._totals = [t + now - then for t, now, then in zip(self._totals, timing.usage(), start, strict=True)]
        self._waits_s.append(waits.of_working_s())

    def usage(self, steps: int, threads: int) -> Usage:
        wall_s, cpu_s, system_s, faults = self._totals
        working, waited_s = statistics.median_low(map(len, self._waits_s)), sum(map(sum, self._waits_s))
        return Usage(threads, cpu_s / wall_s, system_s / steps, faults / steps, working, waited_s / steps)
