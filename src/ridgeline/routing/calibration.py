"""Corrects estimated timings with a few real ones, and picks the points at which those say the most.

The log of real time over estimated time is a Gaussian process. It has a part for the whole device, parts for launch-
bound and saturated work on each processor and in each backend, and a part for nearby sizes.
"""

from dataclasses import replace

import numpy as np

from ridgeline import units
from ridgeline.arrays import squared_distances
from ridgeline.errors import InputError
from ridgeline.routing import slowing, smoothing
from ridgeline.routing.slowing import Kinds
from ridgeline.routing.timings import Floats, Rows, Timings

DEVICE, PROCESSOR, BACKEND, NEARBY, NOISE = 1.0, 0.1, 0.05, 0.05, 0.03  # variances
REACH = 2.0  # of "nearby", in the logs of sizes
DOUBT = 0.8  # how far behind the best, in logs, a backend may still turn out to win
MAX_POINTS, MAX_CELLS = 300, 2000  # planning takes memory as the square of the cells


class _Cells:
    """Every time in a table, in one row."""

    def __init__(self, timings: Timings, kinds: Kinds) -> None:
        self.point, self.backend = timed = np.nonzero(~np.isnan(timings.ms))
        self.on_cpu = np.array([kinds[name] == slowing.CPU for name in timings.backends])[self.backend]
        share = slowing.saturation(timings, kinds)[timed]
        self.regime, self.logs = np.column_stack([share, 1 - share]), timings.logs()[self.point]

    def covariance(self, others: Rows) -> Floats:
        processor, backend = (np.equal.outer(each, each[others]) for each in (self.on_cpu, self.backend))
        nearby = np.exp(-squared_distances(self.logs, self.logs[others]) / (2 * REACH**2))
        regime = self.regime @ self.regime[others].T
        total: Floats = DEVICE + (PROCESSOR * processor + BACKEND * backend) * regime + NEARBY * backend * nearby
        return total


def plan(estimated: Timings, kinds: Kinds, count: int) -> Timings:
    """One point after another, each the one that settles the most about the close contests."""
    most = max(count, min(MAX_POINTS, MAX_CELLS // len(estimated.backends)))
    sample = np.linspace(0, len(estimated.points) - 1, min(most, len(estimated.points))).astype(int)
    estimated = estimated.take(sample)
    cells = _Cells(estimated, kinds)
    doubt = cells.covariance(np.arange(len(cells.point)))
    behind = np.log(estimated.regrets[cells.point, cells.backend])
    at_point = [np.flatnonzero(cells.point == point) for point in range(len(sample))]
    winner = np.array([own[behind[own].argmin()] for own in at_point])[cells.point]
    chosen: list[int] = []

    def explained(covariances: Floats, own: Rows) -> Floats:
        return np.linalg.solve(doubt[np.ix_(own, own)] + NOISE * np.eye(len(own)), covariances[:, own].T).astype(float)

    for _ in range(min(count, len(sample))):
        contests = (doubt - doubt[winner]) * np.exp(-((behind / DOUBT) ** 2))[:, None]
        gains = np.array([(contests[:, own].T * explained(contests, own)).sum() for own in at_point])
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        doubt = doubt - doubt[:, at_point[chosen[-1]]] @ explained(doubt, at_point[chosen[-1]])
    return estimated.take(np.sort(chosen))


def calibrate(estimated: Timings, kinds: Kinds, real: Timings) -> Timings:
    """`real` has the same sizes, in the same order. Its points needn't be the anchor's."""
    columns = {name.casefold(): at for at, name in enumerate(estimated.backends)}
    if unknown := [name for name in real.backends if name.casefold() not in columns]:
        raise InputError(f"{real.source} has {units.listing(unknown)}, which the anchor wasn't timed with. Remove it.")
    if len(real.points) > MAX_POINTS:
        raise InputError(f"{real.source} has over {MAX_POINTS} points, which need no estimate. Use route fit.")
    known = {tuple(point): at for at, point in enumerate(estimated.points.tolist())}
    rows = [known.setdefault(tuple(point), len(known)) for point in real.points.tolist()]
    if len(known) > len(estimated.points):
        added = smoothing.interpolate(estimated, np.array(list(known)[len(estimated.points) :]))
        parts = {name: np.vstack([getattr(t, name) for t in (estimated, added)]) for name in ("points", "ms", "failed")}
        estimated = replace(estimated, points=parts["points"], ms=parts["ms"], failed=parts["failed"])

    places = np.ix_(rows, [columns[name.casefold()] for name in real.backends])
    measured, failed = np.full(estimated.ms.shape, np.nan), estimated.failed.copy()
    measured[places], failed[places] = real.ms, real.failed
    cells = _Cells(estimated, kinds)
    errors = np.log(measured / estimated.ms)[cells.point, cells.backend]
    if not len(seen := np.flatnonzero(~np.isnan(errors))):
        raise InputError(f"No time in {real.source} has one like it on the anchor. --plan lists some to take.")
    covariance, ms = cells.covariance(seen), estimated.ms.copy()
    weights = np.linalg.solve(covariance[seen] + NOISE * np.eye(len(seen)), errors[seen])
    ms[cells.point, cells.backend] *= np.exp(covariance @ weights)
    return replace(estimated, ms=ms, failed=failed)
