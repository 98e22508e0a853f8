"""How much of a difference is the machine's.

Drift moves all layers of a kind together, and a regression usually moves a few, so most layers are the witness for
the rest. A slowdown of them all would pass for drift, so it is believed only as far as the gauges moved too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ridgeline.arrays import Floats, Ints
from ridgeline.diffing.pairing import KINDS, is_gpu
from ridgeline.records import Profile

# What the gauges can miss. A GPU's clocks are steadier than a shared CPU's speed.
CPU_ALLOWANCE, GPU_ALLOWANCE = 1.10, 1.03
STANDS_OUT = 1.2  # a layer that far from its peers is no witness


class Band(NamedTuple):
    """For each kind of row, the least and the most that the machine may have multiplied its time by."""

    low: Floats
    high: Floats


def device(profile: Profile) -> tuple[object, ...]:
    return (is_gpu(profile), profile.hardware and profile.hardware.name, profile.hardware and profile.hardware.threads)


def allowance(profile: Profile) -> Floats:
    return np.array([GPU_ALLOWANCE if is_gpu(profile) and kind != "overhead" else CPU_ALLOWANCE for kind in KINDS])


def gauged(old: Profile, new: Profile, pace: Callable[[list[float]], float]) -> dict[str, float]:
    """How much slower each gauge ran."""
    shared = [name for name in old.gauges if old.gauges[name] and new.gauges.get(name) and device(old) == device(new)]
    return {name: pace(old.gauges[name]) / pace(new.gauges[name]) for name in shared}


def bands(old: Profile, new: Profile) -> tuple[Band, Band]:
    """What the gauges show, and that with the allowance. Between two devices, nothing is put down to drift."""
    slowdowns = gauged(old, new, max)  # the best readings, since it is the best times that are compared
    # Memory's speed swings the most, and bears only on rows that leave the core's own caches.
    bearing = [[1.0, *(x for name, x in slowdowns.items() if name != "memory" or kind == "memory")] for kind in KINDS]
    shown = Band(np.array([min(each) for each in bearing]), np.array([max(each) for each in bearing]))
    slack = allowance(old) if device(old) == device(new) else 1.0
    return shown, Band(shown.low / slack, shown.high * slack)


def common(before_s: Floats, after_s: Floats, kind: Ints) -> Floats:
    """For each kind of row, the factor by which the bulk of its time changed."""
    factors = np.ones(len(KINDS))
    for at in range(len(KINDS)):
        if (peers := (kind == at) & (before_s > 0) & (after_s > 0)).any():
            before, after = before_s[peers], after_s[peers]
            ratios = after / before
            typical = np.quantile(ratios, 0.5, weights=before, method="inverted_cdf")
            alike = np.abs(np.log(ratios / typical)) < np.log(STANDS_OUT)
            factors[at] = after[alike].sum() / before[alike].sum()
    return factors
