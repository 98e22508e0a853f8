"""Fixes that were tried on a workload, and what came of each."""

from typing import Literal

import msgspec

from ridgeline.store import FORMAT

Verdict = Literal["faster", "no gain", "slower", "too noisy", "inexact", "failed", "out of time", "skipped"]


class Speedup(msgspec.Struct, frozen=True):
    """The median of the rounds' ratios, and its 95% interval, which takes six rounds."""

    median: float
    low: float | None
    high: float | None
    ratios: list[float]


class Trial(msgspec.Struct, kw_only=True):
    names: list[str]  # of the candidates that it applies
    why: str  # what in the profile speaks for it, or against
    verdict: Verdict = "skipped"
    speedup: Speedup | None = None
    error: float | None = None  # the largest, as a share of the output's largest value
    setup_s: float | None = None  # to apply it and make the first call
    detail: str | None = None
    code: list[str] = []

    @property
    def name(self) -> str:
        return " + ".join(self.names)


class Tuning(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    name: str
    hardware: str
    wall_s: float
    tolerance: float
    budget_s: float
    elapsed_s: float
    candidates: list[Trial]
    together: list[Trial]
    best: Trial | None  # timed again, if the budget allowed
    notes: list[str]
