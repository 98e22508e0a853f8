"""Raw timings. Everything else is derived from them."""

import statistics
from typing import Annotated

import msgspec

from ridgeline import units

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
NOISY_SPREAD = 0.15  # above it, a report warns that the timings vary
STALL = 1.5  # a step that takes this many times its neighbours' time
NEIGHBOURS = 8  # on each side
MAX_SAMPLED_STEPS = 32


class Samples(msgspec.Struct, frozen=True, omit_defaults=True):
    times_s: list[Seconds]
    disturbed_s: list[Seconds] = []  # where known, how much of each went on page faults and on waiting for a core

    @property
    def mean_s(self) -> float:
        return statistics.fmean(self.times_s)

    @property
    def median_s(self) -> float:
        return statistics.median(self.times_s)

    @property
    def best_s(self) -> float:
        return min(self.times_s)

    @property
    def spread(self) -> float | None:
        """The interquartile range over the median, or None with too few samples to say."""
        if len(self.times_s) < 3 or self.median_s <= 0:
            return None
        low, _, high = statistics.quantiles(self.times_s, n=4, method="inclusive")
        return (high - low) / self.median_s

    def undisturbed(self) -> "Samples":
        if len(self.disturbed_s) != len(self.times_s):
            return self
        left_s = [max(0.0, time_s - lost_s) for time_s, lost_s in zip(self.times_s, self.disturbed_s, strict=True)]
        # The thread that was disturbed may not have held the call up, so too much can have been taken off.
        least_s = min(self.best_s, statistics.median(left_s)) or self.best_s
        return Samples([max(least_s, time_s) for time_s in left_s])

    def stalls_s(self) -> list[float]:
        """For each step that stalled, its time over that of its quicker neighbours, and 0 for the rest.

        A machine's speed moves slowly, so it moves the neighbours too.
        """
        stalls_s = []
        for at, time_s in enumerate(self.times_s):
            near_s = sorted(self.times_s[max(0, at - NEIGHBOURS) : at + NEIGHBOURS + 1])
            usual_s = near_s[len(near_s) // 4]
            stalls_s.append(time_s - usual_s if time_s > STALL * usual_s else 0.0)
        return stalls_s

    def describe_stalls(self, whose: str = "") -> str:
        stalls_s = [stall_s for stall_s in self.stalls_s() if stall_s]
        steps = f"{len(stalls_s):,} of {whose}{len(self.times_s):,} steps"
        return f"{steps} took about {units.seconds(statistics.fmean(stalls_s))} longer than those around them"


def sampled_steps(count: int) -> list[int]:
    """Of a trace's steps, the evenly spread ones in which each layer's time is kept."""
    kept = min(count, MAX_SAMPLED_STEPS)
    return [round(at * (count - 1) / max(1, kept - 1)) for at in range(kept)]
