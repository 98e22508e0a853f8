"""How far a profile's times can be trusted."""

import numpy as np

from ridgeline.arrays import Floats
from ridgeline.diffing import drift
from ridgeline.diffing.pairing import Pair, Side
from ridgeline.records import Profile, Samples
from ridgeline.records.timeline import Scatter
from ridgeline.timing import comparison
from ridgeline.timing.distributions import t_quantile

MIN_CALLS = 6
MAX_CHANCE = 3.0  # the most by which chance waits are believed to lengthen a trace


def scatter(profile: Profile) -> Scatter | None:
    """If it is a trace with calls enough to stand in for steps."""
    return profile.scatter if profile.scatter and profile.scatter.calls >= MIN_CALLS else None


def call_quantile(within: Scatter) -> float:
    """A step's longer calls carry most of its noise, so only some count as samples."""
    return t_quantile(within.calls // 2)


def disturbed_share(profile: Profile) -> float:
    return 1 - profile.samples.undisturbed().mean_s / profile.samples.mean_s


def crowding(profile: Profile) -> float:
    return max(1.0, profile.scatter.crowding) if profile.scatter else 1.0


def mean_margin(profile: Profile) -> float | None:
    """Half of a 95% interval for the mean step, relative to it. None if nothing shows how far it can be trusted."""
    samples = profile.samples.undisturbed()
    if (count := len(samples.times_s)) > 1:
        return comparison.mean_margin(float(np.std(samples.times_s, ddof=1)), count) / samples.mean_s
    return call_quantile(within) * within.step_s / samples.mean_s if (within := scatter(profile)) else None


def low_mean_ratio(old: Samples, new: Samples) -> float:
    """The ratio of the means, less its standard error."""
    errors = (float(np.std(side.times_s)) / len(side.times_s) ** 0.5 / side.mean_s for side in (old, new))
    return comparison.Ratio.of_runs(new.mean_s / old.mean_s, *errors).low


def pace(side: Side, pair: Pair) -> Floats:
    """For each layer and step, how slowly its peers ran in that step. Drift within a run cancels against it."""
    typical_s = np.median(side.samples_s, axis=1)
    return np.stack([drift.common(typical_s, step_s, pair.kind)[pair.kind] for step_s in side.samples_s.T], axis=1)
