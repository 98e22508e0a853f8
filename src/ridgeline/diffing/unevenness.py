"""What slow steps add to a run's mean. It is judged within the run, so the machine's drift cancels."""

import math
from typing import NamedTuple

import numpy as np

from ridgeline.arrays import Floats
from ridgeline.records import Profile, Samples
from ridgeline.timing.distributions import f_tail

MAX_PERIOD, MIN_REPEATS = 64, 3
UNEVEN = 1.1  # the mean over the usual step
CHANCE = 1e-4  # that noise passes for any one period


class Stalls(NamedTuple):
    factor: float  # the mean step over what it would be without them
    error: float  # relative


def stalls(samples: Samples) -> Stalls:
    """They are taken to come at random, so each is as uncertain as it is long."""
    stalls_s, total_s = np.array(samples.stalls_s()), sum(samples.times_s)
    usual_s = total_s - float(stalls_s.sum())
    return Stalls(total_s / usual_s, math.hypot(*stalls_s) / usual_s) if usual_s > 0 else Stalls(1.0, 0.0)


def in_a_row(profile: Profile) -> Floats:
    times_s = profile.samples.undisturbed().times_s
    return np.array(times_s[-(profile.consecutive or len(times_s)) :])


def _by_phase(times_s: Floats, period: int) -> Floats:
    return times_s[len(times_s) % period :].reshape(-1, period)


def period(times_s: Floats) -> int | None:
    """The number of steps after which slow ones come round, if any. A neighbour doesn't count our steps."""
    logs, chances = np.log(times_s.clip(1e-9)), {}
    for each in range(2, min(MAX_PERIOD, len(logs) // MIN_REPEATS) + 1):
        table = _by_phase(logs, each)
        between, within = len(table) * table.mean(axis=0).var(ddof=1), table.var(axis=0, ddof=1).mean()
        chances[each] = f_tail(between / (within + 1e-6), each - 1, table.size - each)
    return min((each for each in chances if chances[each] < CHANCE), key=chances.__getitem__, default=None)


def periodic_factor(times_s: Floats, steps: int) -> float:
    """The mean of a period of so many steps over its quicker ones. Medians leave out what doesn't come every time."""
    if len(times_s) < steps:
        return 1.0
    phases_s = np.median(_by_phase(times_s, steps), axis=0)
    return float(phases_s.mean() / (np.quantile(phases_s, 0.25, method="lower") or math.inf)) or 1.0


def is_uneven(profile: Profile) -> bool:
    """Whether its calls differ, so that it is luck which of them the profiler saw."""
    if len({len(layer.samples.times_s) for row in profile.rows for layer in row.layers}) > 1:
        return True
    steps = period(times_s := in_a_row(profile))
    return max(stalls(profile.samples.undisturbed()).factor, periodic_factor(times_s, steps or 1)) > UNEVEN
