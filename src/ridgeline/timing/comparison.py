"""Faster, slower or can't tell: the 95% interval of a ratio of times, and the one verdict on it.

A margin is half of such an interval for a single run.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ridgeline.records import Samples
from ridgeline.records.diff import Verdict
from ridgeline.timing.distributions import TAIL, sign_test_rank, t_quantile

MEDIAN_OVER_MEAN = 1.253  # their standard errors, for normal noise
SIGMA_OVER_MAD = 1.4826
# Two processes of the same code differ for as long as they live, by where their memory and threads landed. A few pairs
# can agree by chance, so their scatter is pooled with this much, as if it had been seen in so many more.
LUCK, LUCK_PAIRS = 0.02, 3
# Each look at the data is a chance to be wrong. Those that may end a run early share little of the 2.5% on each side.
MAX_LOOKS, EARLY_TAIL, FINAL_TAIL = 16, 0.0025, 0.02


class Estimate(NamedTuple):
    """The logarithm of a ratio, and its standard error."""

    log: float
    error: float

    @classmethod
    def of(cls, log: float, sigma: float, count: int) -> Estimate:
        """A few samples can agree by chance, so the error is widened as their interval would be."""
        return cls(log, mean_margin(sigma, count) / statistics.NormalDist().inv_cdf(1 - TAIL))


class Ratio(NamedTuple):
    """An estimate and its interval. By default nothing bounds it."""

    value: float
    low: float = 0.0
    high: float = math.inf

    @classmethod
    def of_rounds(cls, ratios: Collection[float]) -> Ratio:
        """Of runs that took turns. The interval is the sign test's, which assumes nothing about the noise."""
        ranked, rank = sorted(ratios), sign_test_rank(len(ratios))
        median = statistics.median(ranked or [1.0])
        return cls(median, ranked[rank - 1], ranked[-rank]) if rank else cls(median)

    @classmethod
    def of_processes(cls, pairs: Sequence[Estimate], *, early: bool) -> Ratio:
        """Of pairs of processes that took turns. Rounds share their processes' luck, so a pair is one sample.

        Now and then a process is far out, so it is a mean without the outer fifths, and the error is Yuen's.
        """
        logs, cut = sorted(pair.log for pair in pairs), len(pairs) // 5
        kept = logs[cut : len(logs) - cut]
        middle, degrees = statistics.fmean(kept), LUCK_PAIRS + len(kept) - 1
        scatter = len(logs) * statistics.pvariance([*kept, *[kept[0], kept[-1]] * cut])
        expected = LUCK**2 + statistics.median(pair.error**2 for pair in pairs)
        variance = (LUCK_PAIRS * expected + scatter) / degrees
        margin = t_quantile(degrees + 1, EARLY_TAIL if early else FINAL_TAIL) * math.sqrt(variance / len(kept))
        return cls(math.exp(middle), math.exp(middle - margin), math.exp(middle + margin))

    @classmethod
    def of_runs(cls, value: float, *margins: float) -> Ratio:
        """Of separate runs, with a relative margin for each independent source of noise."""
        factor = 1 + math.hypot(*margins)
        return cls(value, value / factor, value * factor)

    @classmethod
    def of_means(cls, value: float, old_margin: float, new_margin: float) -> Ratio:
        """Bounded only below. The new margin is taken off, not divided by: one long wait can be most of a mean."""
        return cls(value, value * max(0.0, 1 - math.hypot(old_margin / (1 + old_margin), new_margin)))

    @property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        return (self.low, self.high) if self.high < math.inf else (None, None)

    def inverse(self) -> Ratio:
        """Turns a speed-up into a ratio of times, or back."""
        return Ratio(*(1 / each if each else math.inf for each in (self.value, self.high, self.low)))

    def verdict(self, threshold: float, *, sought: float | None = None) -> Verdict:
        """On a new time over an old one. A change counts if it is past both the threshold and the noise.

        "unchanged" rules out the ratio that is `sought`, which by default is a slowdown by the threshold.
        """
        if self.value > 1 + threshold and self.low > 1:
            return "slower"
        if self.value < 1 / (1 + threshold) and self.high < 1:
            return "faster"
        sought = sought or 1 + threshold
        return "unchanged" if (self.high <= sought if sought >= 1 else self.low > sought) else "too noisy"

    def is_settled(self, threshold: float) -> bool:
        """Whether a run may end here. A change only just past the threshold is one that more samples could undo."""
        if self.value < 1 / (1 + threshold):
            return self.high < 1 / (1 + threshold)
        return self.low > 1 + threshold or self.high <= 1 + threshold


def speedups(before: Samples, after: Samples) -> list[float]:
    """Round by round, so that drift cancels. A run that didn't take part in the rounds gives a single ratio."""
    if len(before.times_s) != len(after.times_s):
        return [before.median_s / after.median_s]
    return [before_s / after_s for before_s, after_s in zip(before.times_s, after.times_s, strict=True)]


def robust_sigma(samples: Collection[float]) -> float:
    middle = statistics.median(samples)
    return SIGMA_OVER_MAD * statistics.median(abs(each - middle) for each in samples)


def mean_margin(sigma: float, count: int) -> float:
    return t_quantile(count) * sigma / math.sqrt(count)


def median_margin(samples: Collection[float]) -> float:
    """One sample has none to show."""
    if (count := len(samples)) < 2:
        return 0.0
    # A slow first step shouldn't count as noise, but among a few it can't be told from it.
    return MEDIAN_OVER_MEAN * mean_margin(robust_sigma(samples) if count >= 5 else statistics.stdev(samples), count)


def relative_median_margin(samples: Collection[float]) -> float:
    return median_margin(samples) / (statistics.median(samples) or math.inf)
