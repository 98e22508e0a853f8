"""A policy's choices over grids of sizes, beside what was timed there."""

from itertools import product
from typing import NamedTuple

import numpy as np

from ridgeline.records.policy import Policy
from ridgeline.routing.timings import Floats, Timings

MAX_TICKS, MAX_SHEETS = 24, 9


class Cell(NamedTuple):
    x: float
    y: float | None
    backend: str
    best: str | None  # None where nothing was timed
    regret: float | None


class Sheet(NamedTuple):
    """Two sizes vary, and any others are fixed."""

    x: str
    y: str | None
    fixed: dict[str, float]
    cells: list[Cell]


class Point(NamedTuple):
    sizes: dict[str, float]
    backend: str
    regret: float
    times: list[tuple[float | None, bool]]  # each backend's seconds, and whether it failed


def _spread(values: list[float], most: int) -> list[float]:
    return [values[at] for at in np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)]


def _ticks(column: Floats) -> list[float]:
    """A grid's values, or percentiles of scattered ones, so that the map has most where the points have."""
    values = np.unique(column)
    ticks = values if len(values) <= 100 else np.unique(np.percentile(column, range(101), method="nearest"))
    return list(map(float, ticks))


def sheets(policy: Policy, timings: Timings, most: int = MAX_SHEETS, ticks: int = MAX_TICKS) -> list[Sheet]:
    """The two sizes with the most values are the axes, the next varies by sheet, and the rest are at their medians."""
    values = {name: _ticks(column) for name, column in zip(timings.sizes, timings.points.T, strict=True)}
    ranked = sorted(values, key=lambda name: -len(values[name]))
    axes = [name for name in values if name in ranked[:2]]
    middles = {name: values[name][len(values[name]) // 2] for name in ranked[3:]}
    layers = [{name: value} for name in ranked[2:3] for value in _spread(values[name], most)] or [{}]
    timed = {tuple(point): at for at, point in enumerate(timings.points.tolist())}
    regrets, found = timings.regrets_of(policy), []
    for layer in layers:
        cells = []
        for place in product(*(_spread(values[name], ticks) for name in axes)):
            sizes = dict(zip(axes, place, strict=True)) | layer | middles
            at = timed.get(tuple(sizes[name] for name in timings.sizes))
            best = None if at is None else timings.backends[int(np.nanargmin(timings.ms[at]))]
            y, regret = place[1] if len(place) > 1 else None, None if at is None else float(regrets[at])
            cells.append(Cell(place[0], y, policy.choose(**sizes), best, regret))
        found.append(Sheet(axes[0], axes[1] if len(axes) > 1 else None, layer | middles, cells))
    return found


def worst_points(policy: Policy, timings: Timings, most: int) -> list[Point]:
    regrets, found = timings.regrets_of(policy), []
    worst = (-regrets).argsort(kind="stable")[:most]
    for at, sizes in zip(worst, timings.take(worst).named(), strict=True):
        times = zip((ms / 1e3 if ms > 0 else None for ms in timings.ms[at]), timings.failed[at], strict=True)
        found.append(Point(sizes, policy.choose(**sizes), regrets[at], list(times)))
    return found
