"""Gives the calls of a function that is being profiled their lines, and its time between ops an owner."""

from collections.abc import Iterator, Sequence
from time import perf_counter

from ridgeline import timing
from ridgeline.capture.sampler import StackSampler
from ridgeline.capture.stacks import Locator
from ridgeline.capture.tracer import Tracer
from ridgeline.capture.tracks import python_shares
from ridgeline.cost.calls import Call
from ridgeline.cost.rows import Scored
from ridgeline.grouping import numbered
from ridgeline.records import BETWEEN_OPS, Op, Site
from ridgeline.records.source import Leaf, Spent
from ridgeline.roofline import python_time

SAMPLING_S = 0.3
MAX_STACKS = 1_000_000
Key = tuple[str, str | None, str]


class Follower:
    """One call is traced line by line. The calls that are timed aren't, and take their sites from that one."""

    def __init__(self) -> None:
        self.locator = Locator(below_here=True)
        self.tracer = Tracer(lambda _: self.tracer.give_up(), MAX_STACKS, self.locator.is_library)
        self._sites: dict[tuple[Key, int], Site | None] = {}
        self._shares: dict[Leaf, float] = {}
        self._spent: Spent = {}

    def locate(self, step: Op) -> None:
        if self.tracer.is_whole:
            self.tracer.track.locate(step, self.locator)

    def learn(self, step: Op, calls: Sequence[Call]) -> None:
        if self.tracer.is_whole:
            track, span = self.tracer.track, (step.start_s, step.end_s)
            self._shares = python_shares(track.spent(span, (), self.locator), track.in_ops(span, calls, self.locator))
            self._sites = {key: call.site for key, call in zip(_numbered(calls), calls, strict=True)}
            track.clear()

    def sample(self, step: timing.Step) -> None:
        if not self._sites:
            return
        sampler, start_s = StackSampler(), perf_counter()
        with sampler.running():
            timing.repeat(step, budget_s=SAMPLING_S, min_calls=1, max_calls=10_000)
        self._spent = sampler.take().spent((start_s, perf_counter()), (), self.locator)

    def place(self, calls: Sequence[Call]) -> None:
        """A call with no twin in the traced step takes the site of the first that is like it."""
        for (key, number), call in zip(_numbered(calls), calls, strict=True):
            call.site = self._sites.get((key, number)) or self._sites.get((key, 0))

    def python(self, scored: Sequence[Scored], wall_s: float) -> dict[Site, float] | None:
        if not self._sites:
            return None
        between_s = sum(item.time_s for item in scored if item.call.name == BETWEEN_OPS)
        sampled = python_time.outside_ops([self._spent], self._shares, wall_s)
        return python_time.shared_out(between_s, sampled, [item.call for item in scored])


def _numbered(calls: Sequence[Call]) -> Iterator[tuple[Key, int]]:
    return numbered((call.name, call.module, call.phase) for call in calls)
