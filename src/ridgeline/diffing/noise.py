"""How far a median can be trusted."""

import numpy as np
from scipy.special import stdtrit

from ridgeline.arrays import Floats
from ridgeline.diffing import drift
from ridgeline.diffing.pairing import Pair, Side
from ridgeline.records import Samples

MEDIAN_OVER_MEAN = 1.253  # their standard errors, for normal noise
SIGMA_OVER_MAD = 1.4826


def margin(samples: Floats) -> float:
    """Half of a 95% interval for the median. One sample has none to show."""
    if (count := len(samples)) < 2:
        return 0.0
    # A slow first step shouldn't count as noise, but among a few it can't be told from it.
    deviations = np.abs(samples - np.median(samples))
    sigma = SIGMA_OVER_MAD * np.median(deviations) if count >= 5 else np.std(samples, ddof=1)
    return float(stdtrit(count - 1, 0.975) * MEDIAN_OVER_MEAN * sigma / np.sqrt(count))


def relative_margin(samples: Floats) -> float:
    middle = float(np.median(samples))
    return margin(samples) / middle if middle else 0.0


def least_mean_ratio(old: Samples, new: Samples) -> float:
    """The ratio of the means, less its standard error."""
    means = [float(np.mean(side.times_s)) for side in (old, new)]
    errors = [
        np.std(side.times_s) / np.sqrt(len(side.times_s)) / mean for side, mean in zip((old, new), means, strict=True)
    ]
    return means[1] / means[0] / (1 + float(np.hypot(*errors)))


def pace(side: Side, pair: Pair) -> Floats:
    """For each layer and step, how slowly its peers ran in that step. Drift within a run cancels against it."""
    typical_s = np.median(side.samples_s, axis=1)
    return np.stack([drift.common(typical_s, step_s, pair.kind)[pair.kind] for step_s in side.samples_s.T], axis=1)
