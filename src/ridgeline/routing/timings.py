"""A time for each point and backend."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ridgeline.records.policy import Policy, Regret

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]
Point = tuple[float, ...]
NOTABLE = 1.25


class Reading(NamedTuple):
    run: object
    point: Point
    backend: str
    ms: float | None  # None if it failed


@dataclass(frozen=True)
class Timings:
    source: str
    sizes: list[str]
    backends: list[str]
    points: Floats  # [point, size]
    ms: Floats  # [point, backend]; NaN where there is no time, but never in a whole row
    failed: NDArray[np.bool_]  # tried, and never worked

    def take(self, which: NDArray[np.bool_] | Rows) -> Self:
        return replace(self, points=self.points[which], ms=self.ms[which], failed=self.failed[which])

    def named(self) -> list[dict[str, float]]:
        return [dict(zip(self.sizes, point, strict=True)) for point in self.points.tolist()]

    @property
    def order(self) -> list[int]:
        return alphabetical(self.sizes)

    def logs(self, points: Floats | None = None) -> Floats:
        """Of the sizes, for distances between points. A size of 0 counts as at most a half."""
        least = np.where(self.points > 0, self.points, np.inf).min(0)
        points = self.points if points is None else points
        return np.log(np.where(points > 0, points, np.minimum(least, 1) / 2))

    @cached_property
    def regrets(self) -> Floats:
        """Of each choice. A backend with no time scores as the point's slowest."""
        filled = np.where(np.isnan(self.ms), np.nanmax(self.ms, 1, keepdims=True), self.ms)
        regrets: Floats = filled / filled.min(1, keepdims=True)
        return regrets

    def regrets_at(self, chosen: Rows) -> Floats:
        """Of one column for each point. -1 is a backend that has none."""
        return np.where(chosen < 0, self.regrets.max(1), self.regrets[np.arange(len(chosen)), chosen])

    def choices(self, policy: Policy | str) -> Rows:
        """Of a policy, or of one backend everywhere."""
        columns = {name.casefold(): at for at, name in enumerate(self.backends)}
        chosen = (policy if isinstance(policy, str) else policy.choose(**point) for point in self.named())
        return np.array([columns.get(name.casefold(), -1) for name in chosen])

    def regrets_of(self, policy: Policy | str) -> Floats:
        return self.regrets_at(self.choices(policy))


def summarise(regrets: Floats) -> Regret:
    """The last axis runs over points. Others hold repeats."""
    geomean = float(np.exp(np.log(regrets).mean()))
    return Regret(geomean, float(regrets.max()), float((regrets > NOTABLE).mean()), regrets.shape[-1])


def combine(source: str, sizes: Sequence[str], readings: Iterable[Reading]) -> Timings:
    """The fastest pass of each run, then the median over runs. The order of rows and columns doesn't matter."""
    runs: dict[tuple[Point, str], dict[object, float]] = defaultdict(dict)
    spellings: dict[str, str] = {}
    for run, point, backend, ms in readings:
        fastest = runs[point, spellings.setdefault(backend.casefold(), backend)]
        if ms is not None:
            fastest[run] = min(ms, fastest.get(run, ms))
    backends, order = sorted(spellings.values(), key=str.casefold), alphabetical(sizes)
    points = sorted({point for (point, _), times in runs.items() if times}, key=lambda p: [p[at] for at in order])
    cells = [[runs.get((point, backend)) for backend in backends] for point in points]
    times = np.array([[statistics.median(cell.values()) if cell else np.nan for cell in row] for row in cells])
    failed = np.array([[cell == {} for cell in row] for row in cells])
    return Timings(source, list(sizes), backends, np.array(points, float), times, failed)


def alphabetical(names: Sequence[str]) -> list[int]:
    return sorted(range(len(names)), key=lambda at: (names[at].casefold(), names[at]))
