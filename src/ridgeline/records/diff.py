"""How two profiles differ. Times are for one step."""

from typing import Literal

import msgspec

from ridgeline import store, units

Verdict = Literal["slower", "faster", "unchanged", "too noisy"]
Basis = Literal["typical", "mean", "work"]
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


class Measure(msgspec.Struct, frozen=True, kw_only=True):
    """A time that can show a slowdown which the typical step hides."""

    old_s: float
    new_s: float
    ratio: float
    adjusted_ratio: float  # less all that may be the machine's doing
    low: float  # and less the noise too
    slower: bool

    @classmethod
    def of(cls, old_s: float, new_s: float, adjusted: float, low: float, slower: bool) -> "Measure":
        """Drift can explain a slowdown away, but that makes no speed-up of it."""
        adjusted = max(adjusted, min(1.0, new_s / old_s))
        return cls(old_s=old_s, new_s=new_s, ratio=new_s / old_s, adjusted_ratio=adjusted, low=low, slower=slower)

    def describe(self, subject: str) -> str:
        text = f"{subject} went from {units.seconds(self.old_s)} to {units.seconds(self.new_s)}, "
        text += units.change(self.ratio - 1)
        return text + f" (at least {units.change(self.low - 1)} beyond drift and noise)" * self.slower


class Memory(msgspec.Struct, frozen=True, kw_only=True):
    old_bytes: int
    new_bytes: int
    threshold: float | None  # None if it is only reported
    exceeded: bool

    @property
    def summary(self) -> str:
        if self.old_bytes == self.new_bytes:
            return f"Peak memory stayed at {units.size(self.new_bytes)}."
        text = f"Peak memory went from {units.size(self.old_bytes)} to {units.size(self.new_bytes)}"
        if self.old_bytes:
            text += f", {units.change(self.new_bytes / self.old_bytes - 1)}"
        return text + (f": over the limit of {100 * (self.threshold or 0):g}%." if self.exceeded else ".")


class Turns(msgspec.Struct, frozen=True, kw_only=True):
    """How live code was compared."""

    pairs: int  # of processes, one pair after another
    rounds: int  # of a turn each
    ratios: list[float]  # the typical step's, in each pair
    settled: bool  # or else the time ran out
    elapsed_s: float

    @property
    def summary(self) -> str:
        text = (
            f"The two took {units.plural(self.rounds, 'turn')} each, in {units.plural(self.pairs, 'pair')} of processes"
        )
        if self.pairs > 1:
            text += f" that gave {units.change(min(self.ratios) - 1)} to {units.change(max(self.ratios) - 1)}"
        return f"{text}."


class Diff(msgspec.Struct, frozen=True, kw_only=True):
    format: int = store.FORMAT
    verdict: Verdict
    basis: Basis  # what the verdict rests on. The next five are always the typical step's
    ratio: float  # new time over old, as measured
    drift: float  # the part of it that is put down to the machine
    adjusted_ratio: float
    low: float | None  # a 95% interval for the adjusted ratio; None with too few samples
    high: float | None
    threshold: float
    mean: Measure | None
    work: Measure | None  # the kernels' time in a step, or in a CPU's trace of one step the ops'
    memory: Memory | None
    turns: Turns | None = None  # None between saved profiles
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
        return f"{opening}: {self._times()[self.basis]}."

    @property
    def details(self) -> list[str]:
        """The times that the verdict doesn't rest on, and how they were taken."""
        texts = [text for basis, text in self._times().items() if basis != self.basis]
        return [f"{text[0].upper()}{text[1:]}." for text in texts] + ([self.turns.summary] if self.turns else [])

    def _times(self) -> dict[Basis, str]:
        old, new = units.seconds(self.old.step_s), units.seconds(self.new.step_s)
        text = f"{old} became {new} a step" if self.basis == "typical" else f"the typical step went from {old} to {new}"
        text += f", {units.change(self.ratio - 1)}"
        if abs(self.drift - 1) >= 0.005:
            text += f", or {units.change(self.adjusted_ratio - 1)} without the machine's own drift"
        if self.low is not None and self.high is not None:
            text += f" (95% interval {units.change(self.low - 1)} to {units.change(self.high - 1)})"
        times: dict[Basis, str] = {"typical": text}
        if self.mean:
            times["mean"] = self.mean.describe("the mean step")
        if self.work:
            times["work"] = self.work.describe("the time in kernels")
        return times
