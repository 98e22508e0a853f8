"""Times between the measured points."""

from dataclasses import replace

import numpy as np

from ridgeline.arrays import squared_distances
from ridgeline.routing.timings import Floats, Rows, Timings

REACH, NOISE = 4.0, 0.003  # of the Gaussian process, in the logs of sizes and of times
MAX_POINTS = 1000
SCATTER, NEIGHBOURS = 0.4, 16  # in units of the usual distance to the nearest point: a step, and the most reach
MISFIT = 0.1  # in the logs of times. What the process misses by beyond this is a cliff, not noise


def covariance(a: Floats, b: Floats, reach: float) -> Floats:
    """Matern's 3/2, which follows a kink without ringing."""
    distances: Floats = np.sqrt(squared_distances(a, b)) / reach
    return (1 + distances) * np.exp(-distances)


def _spacing(logs: Floats) -> float:
    sample = logs[:: -(-len(logs) // MAX_POINTS)]
    return float(np.median(np.partition(squared_distances(sample, logs), 1)[:, 1] ** 0.5)) if len(logs) > 1 else 0


def interpolate(timings: Timings, points: Floats, like: Rows | None = None) -> Timings:
    """A new point has the failures of the nearest measured one, and its gaps too, or those of the one in `like`."""
    logs, wanted = timings.logs(), timings.logs(points)
    nearest = squared_distances(wanted, logs).argmin(1)
    reach = min(REACH, NEIGHBOURS * _spacing(logs)) or REACH
    ms = np.full((len(points), len(timings.backends)), np.nan)
    for column, times in enumerate(np.log(timings.ms).T):
        known = np.flatnonzero(~np.isnan(times))
        if len(known) > MAX_POINTS:
            known = known[np.argsort(squared_distances(logs[known], wanted).min(1), kind="stable")[:MAX_POINTS]]
        if len(known):
            system = covariance(logs[known], logs[known], reach) + NOISE * np.eye(len(known))
            weights = np.linalg.solve(system, times[known] - (mean := times[known].mean()))
            missed = np.zeros(len(times))
            missed[known] = NOISE * weights
            cliffs = (missed - missed.clip(-MISFIT, MISFIT))[nearest]
            ms[:, column] = np.exp(mean + covariance(wanted, logs[known], reach) @ weights + cliffs)
    ms[np.isnan(timings.ms[nearest if like is None else like])] = np.nan
    return replace(timings, points=points, ms=ms, failed=timings.failed[nearest])


def scatter(timings: Timings, copies: int) -> Timings:
    """Points around each measured one. A size with only two values may be a flag, and stays as it is."""
    logs = timings.logs()
    moves = SCATTER * _spacing(logs) * np.array([len(np.unique(column)) > 2 for column in logs.T])
    origins = np.tile(np.arange(len(logs)), copies)
    steps = np.empty((len(origins), len(moves)))
    steps[:, timings.order] = np.random.default_rng(0).normal(size=steps.shape)
    return interpolate(timings, timings.points[origins] * np.exp(steps * moves), origins)
