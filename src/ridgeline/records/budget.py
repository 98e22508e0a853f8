"""The time that a profile's headline is about, in parts that add up to it."""

from typing import NamedTuple

from ridgeline import units

WORTH_NAMING = 0.005  # of the time


class Budget(NamedTuple):
    """Of one call, or in a trace of a mean step on one device. Where work overlaps, a moment counts once."""

    floor_s: float
    recoverable_s: float
    unknown_s: float  # in ops and kernels with no floor
    communication_s: float  # exposed
    idle_s: float  # of a trace. A live run's is between ops, and recoverable

    @property
    def wall_s(self) -> float:
        return sum(self)

    @property
    def costed_s(self) -> float:
        return self.floor_s + self.recoverable_s

    def against_floor(self, time_s: float) -> str:
        return (
            f"against a floor of {units.seconds(self.floor_s)}: {units.percent(self.floor_s / time_s)} of the "
            f"hardware's limit, with up to {units.seconds(self.recoverable_s)} to win back."
        )

    def others(self) -> list[str]:
        """What has no floor to be set against, the largest first."""
        parts = {
            "{} in ops with no floor": self.unknown_s,
            "{} of exposed communication": self.communication_s,
            "{} idle": self.idle_s,
        }
        ordered = sorted(parts, key=parts.__getitem__, reverse=True)
        return [text.format(units.seconds(parts[text])) for text in ordered if parts[text] > WORTH_NAMING * self.wall_s]
