"""Counts CPU time and page faults over stretches of calls."""

from collections.abc import Iterator
from contextlib import contextmanager

from ridgeline import timing
from ridgeline.roofline.evidence import Usage


class Meter:
    def __init__(self) -> None:
        self._totals = [0.0] * 4

    @contextmanager
    def running(self) -> Iterator[None]:
        start = timing.usage()
        yield
        self._totals = [t + now - then for t, now, then in zip(self._totals, timing.usage(), start, strict=True)]

    def usage(self, steps: int, threads: int) -> Usage:
        wall_s, cpu_s, system_s, faults = self._totals
        return Usage(threads, cpu_s / wall_s, system_s / steps, faults / steps)
