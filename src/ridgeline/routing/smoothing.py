"""Times between the measured points."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from ridgeline.routing.timings import Floats, Rows, Timings

REACH, NOISE = 4.0, 0.003  # of the Gaussian process, in the logs of sizes and of times
MOST_POINTS = 1000
SCATTER = 0.4  # of the usual distance to the nearest point


def covariance(a: Floats, b: Floats, reach: float = REACH) -> Floats:
    """Matern's 3/2, which follows a kink without ringing."""
    distances: Floats = cdist(a, b) / reach
    return (1 + distances) * np.exp(-distances)


def interpolate(timings: Timings, points: Floats, like: Rows | None = None) -> Timings:
    """Each new point lacks the backends that the measured one in `like` lacks: by default, the nearest."""
    logs, wanted = timings.logs(), timings.logs(points)
    nearest = cdist(wanted, logs).argmin(1) if like is None else like
    ms = np.full((len(points), len(timings.backends)), np.nan)
    for column, times in enumerate(np.log(timings.ms).T):
        known = np.flatnonzero(~np.isnan(times))
        known = known[np.argsort(cdist(logs[known], wanted).min(1), kind="stable")[:MOST_POINTS]]
        if len(known):
            mean, system = times[known].mean(), covariance(logs[known], logs[known]) + NOISE * np.eye(len(known))
            ms[:, column] = np.exp(
                mean + covariance(wanted, logs[known]) @ np.linalg.solve(system, times[known] - mean)
            )
    ms[np.isnan(timings.ms[nearest])] = np.nan
    return replace(timings, points=points, ms=ms, failed=np.zeros(ms.shape, bool))


def scatter(timings: Timings, copies: int) -> Timings:
    """Points around each measured one. A size with only two values may be a flag, and stays as it is."""
    logs = timings.logs()
    spacing = np.median(np.sort(cdist(logs, logs), 1)[:, min(1, len(logs) - 1)])
    moves = SCATTER * spacing * np.array([len(np.unique(column)) > 2 for column in logs.T])
    origins = np.tile(np.arange(len(logs)), copies)
    steps = np.empty((len(origins), len(moves)))
    steps[:, timings.order] = np.random.default_rng(0).normal(size=steps.shape)
    return interpolate(timings, timings.points[origins] * np.exp(steps * moves), origins)
