"""How two profiles differ. Times are for one step."""

from typing import Literal

import msgspec

from ridgeline import store, units

Verdict = Literal["slower", "faster", "unchanged", "too noisy"]
Status = Literal["slower", "faster", "appeared", "vanished", "unchanged"]


class Run(msgspec.Struct, frozen=True):
    name: str
    hardware: str | None
    step_s: float
    samples: int


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """A row, or with no op a module and all inside it. `module` is one layer unless its repeats changed alike."""

    op: str | None = None
    label: str = ""
    module: str | None
    shapes: list[list[int]] | None = None
    status: Status
    old_s: float | None
    new_s: float | None
    excess_s: float  # over what the old time would be at the machine's new speed

    @property
    def relative(self) -> float | None:
        expected_s = (self.new_s or 0) - self.excess_s
        return self.excess_s / expected_s if self.old_s and self.new_s and expected_s > 0 else None


class Diff(msgspec.Struct, frozen=True, kw_only=True):
    format: int = store.FORMAT
    verdict: Verdict
    ratio: float  # new time over old, as measured
    drift: float  # the part of it that is put down to the machine
    adjusted_ratio: float
    low: float | None  # a 95% interval for the adjusted ratio; None with one sample on a side
    high: float | None
    threshold: float
    old: Run
    new: Run
    modules: list[Change]
    rows: list[Change]
    notes: list[str]

    @property
    def summary(self) -> str:
        limit = f"{100 * self.threshold:g}%"
        opening = {
            "slower": "Slower",
            "faster": "Faster",
            "unchanged": f"No slowdown above {limit}",
            "too noisy": f"Too noisy to tell a change of {limit}",
        }[self.verdict]
        text = f"{opening}: {units.seconds(self.old.step_s)} became {units.seconds(self.new.step_s)} a step, "
        text += units.change(self.ratio - 1)
        if abs(self.drift - 1) >= 0.005:
            text += f", or {units.change(self.adjusted_ratio - 1)} without the machine's own drift"
        if self.low is not None and self.high is not None:
            text += f" (95% interval {units.change(self.low - 1)} to {units.change(self.high - 1)})"
        return f"{text}."
