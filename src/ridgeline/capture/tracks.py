"""Where one thread's Python was at each moment, and how much of that time its ops took."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ridgeline.arrays import Cover, Floats
from ridgeline.capture.stacks import Locator, Stack
from ridgeline.cost.calls import Call
from ridgeline.records import BETWEEN_OPS, Op, Site
from ridgeline.records.source import Leaf, Span, Spent
from ridgeline.sites import COLLECTOR

ISSUED_S = 2e-6  # into an op, which is past any error between the two clocks
NO_LEAF = ("", 0)


def cover(spans: Iterable[Span]) -> Cover:
    return Cover.of(*np.array([*spans], float).reshape(-1, 2).T)


@dataclass
class Track:
    """Each stack stands for the time since the one before it."""

    times_s: list[float] = field(default_factory=list)
    stacks: list[Stack] = field(default_factory=list)
    collections: list[tuple[Span, Stack]] = field(default_factory=list)  # of garbage
    _known: dict[int, tuple[Site, Leaf]] = field(default_factory=dict)

    def clear(self) -> None:
        for part in (self.times_s, self.stacks, self.collections, self._known):
            part.clear()

    def _read(self, stack: Stack, locator: Locator) -> tuple[Site, Leaf]:
        if (found := self._known.get(id(stack))) is None:
            frames = locator.frames(stack)
            found = self._known[id(stack)] = locator.site(frames), frames[-1][:2] if frames else NO_LEAF
        return found

    def places(self, locator: Locator) -> list[tuple[Site, Leaf]]:
        return [self._read(stack, locator) for stack in self.stacks]

    def _edges_s(self, within: Span) -> tuple[Floats, Floats]:
        edges_s = np.array([-np.inf, *self.times_s]).clip(*within)
        return edges_s[:-1], edges_s[1:]

    def _totals(self, times_s: Floats, locator: Locator) -> Spent:
        totals: Spent = defaultdict(float)
        for at in np.flatnonzero(times_s > 0).tolist():
            totals[self._read(self.stacks[at], locator)] += float(times_s[at])
        return dict(totals)

    def spent(self, within: Span, apart: Sequence[Span], locator: Locator) -> Spent:
        """Leaves out the spans that are `apart`."""
        start_s, end_s = self._edges_s(within)
        collections = [(span, stack) for span, stack in self.collections if within[0] <= span[0] < within[1]]
        elsewhere = cover([*apart, *(span for span, _ in collections)])
        totals = self._totals(end_s - start_s - elsewhere.within(start_s, end_s), locator)
        for (begun_s, ended_s), stack in collections:
            if not any(first_s <= begun_s < last_s for first_s, last_s in apart):
                key = locator.site((*locator.frames(stack), COLLECTOR)), NO_LEAF
                totals[key] = totals.get(key, 0) + ended_s - begun_s
        return totals

    def in_ops(self, within: Span, calls: Sequence[Call], locator: Locator) -> Spent:
        """The calls' events must be on perf_counter's clock."""
        own = [call for call in calls if call.name != BETWEEN_OPS and not call.thread]
        busy = cover((op.start_s, op.end_s) for call in own for op in (*call.whole, *call.own))
        return self._totals(busy.within(*self._edges_s(within)), locator)

    def locate(self, step: Op, locator: Locator) -> None:
        """Gives each of the step's events its site."""
        events = list(step.walk())
        issued_s = [op.start_s + min(ISSUED_S, op.time_s / 2) for op in events]
        for op, at in zip(events, np.searchsorted(self.times_s, issued_s).tolist(), strict=True):
            if at < len(self.stacks):
                op.site = self._read(self.stacks[at], locator)[0]


def python_shares(spent: Spent, in_ops: Spent) -> dict[Leaf, float]:
    """For each line that issues ops, the share of its time in which none runs."""
    totals: dict[Leaf, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for column, times_s in enumerate((spent, in_ops)):
        for (_, leaf), time_s in times_s.items():
            totals[leaf][column] += time_s
    return {leaf: max(0.0, 1 - ops_s / all_s) for leaf, (all_s, ops_s) in totals.items() if ops_s and all_s}
