"""Raw timings. Everything else is derived from them."""

import statistics
from typing import Annotated

import msgspec

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class Samples(msgspec.Struct, frozen=True):
    times_s: list[Seconds]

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
