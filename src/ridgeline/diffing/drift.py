"""How much of a difference is the machine's.

Drift moves all layers of a kind together, and a regression usually moves a few, so most layers are the witness for
the rest. A slowdown of them all would pass for drift, so it is believed only as far as the gauges moved too.
"""

import statistics
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ridgeline.arrays import Floats, Ints
from ridgeline.diffing.pairing import KINDS, has_one_step, is_gpu
from ridgeline.records import Profile

# What the gauges can miss. A GPU's clocks are steadier than a shared CPU's speed.
CPU_ALLOWANCE, GPU_ALLOWANCE = 1.10, 1.03
# A trace has no gauges, and with one step it has no best step either, so its host may just have had a slow moment.
ONE_STEP_ALLOWANCE = 1.4
BETWEEN_PROCESSES = 0.02  # what is left between two runs of the same code, once drift is taken out
# The power to which each kind of row follows each gauge, at most. A neighbour on the core halves Python's speed.
BEARING: dict[str, dict[str, float]] = {
    "compute": {"compute": 1, "python": 0.5},
    "cache": {"compute": 1, "python": 1},
    "memory": {"memory": 1, "compute": 1, "python": 0.5},
    "overhead": {"compute": 1, "python": 1.2},
}
STANDS_OUT = 1.2  # a layer that far from its peers is no witness


class Band(NamedTuple):
    """For each kind of row, the least and the most that the machine may have multiplied its time by."""

    low: Floats
    high: Floats


def device(profile: Profile) -> tuple[object, ...]:
    return (is_gpu(profile), profile.hardware and profile.hardware.name, profile.hardware and profile.hardware.threads)


def allowance(old: Profile, new: Profile) -> Floats:
    host = ONE_STEP_ALLOWANCE if has_one_step(old, new) else CPU_ALLOWANCE
    return np.array([GPU_ALLOWANCE if is_gpu(old) and kind != "overhead" else host for kind in KINDS])


def work_allowance(old: Profile, new: Profile) -> float:
    return float(allowance(old, new).min()) if device(old) == device(new) else 1.0


def gauged(old: Profile, new: Profile, pace: Callable[[list[float]], float]) -> dict[str, float]:
    """How much slower each gauge ran."""
    shared = [name for name in old.gauges if old.gauges[name] and new.gauges.get(name) and device(old) == device(new)]
    return {name: pace(old.gauges[name]) / pace(new.gauges[name]) for name in shared}


def _band(*readings: dict[str, float]) -> Band:
    bearing = [
        [1.0, *(x ** BEARING[kind].get(name, 0) for each in readings for name, x in each.items())] for kind in KINDS
    ]
    return Band(np.array([min(each) for each in bearing]), np.array([max(each) for each in bearing]))


def bands(old: Profile, new: Profile) -> tuple[Band, Band]:
    """The drift that the gauges show, and the most that they leave possible. Between two devices there is none."""
    best = gauged(old, new, max)  # as it is the best times that are compared
    possible = _band(best, gauged(old, new, statistics.median))
    # Bandwidth jumps when threads land on other cores, and then sharing data between them can go the other way.
    moved = max(best.get("memory", 1), 1 / best.get("memory", 1)) ** 0.5
    slack = allowance(old, new) * moved if device(old) == device(new) else 1.0
    return _band(best), Band(possible.low / slack, possible.high * slack)


def common(before_s: Floats, after_s: Floats, kind: Ints) -> Floats:
    """For each kind of row, the factor by which the bulk of its time changed."""
    factors = np.ones(len(KINDS))
    for at in range(len(KINDS)):
        if (peers := (kind == at) & (before_s > 0) & (after_s > 0)).any():
            before, after = before_s[peers], after_s[peers]
            ratios = after / before
            order = ratios.argsort()  # NumPy 1 has no weighted median
            typical = ratios[order[before[order].cumsum().searchsorted(before.sum() / 2)]]
            alike = np.abs(np.log(ratios / typical)) < np.log(STANDS_OUT)
            factors[at] = after[alike].sum() / before[alike].sum()
    return factors
