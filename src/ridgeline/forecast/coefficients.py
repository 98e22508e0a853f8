"""The fitted numbers. The scripts that fit them are in the repository's `scripts` folder."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

FOLDER = Path(__file__).parent


class Fitted(msgspec.Struct, frozen=True):
    """One class of op. Its errors are the half-widths of an 80% interval, as natural logarithms."""

    terms: dict[str, float]
    device_error: float  # that all of a device's ops share
    shape_error: float  # that differs from shape to shape, and so averages out over a model


class Coefficients(msgspec.Struct, frozen=True):
    source: str
    issue_us: float  # the host's time for an op that does work
    view_us: float  # and for one that only describes a tensor anew
    classes: dict[str, Fitted]


class Estimate(NamedTuple):
    """Of one call."""

    time_s: float
    basis: str
    device_error: float = 0
    shape_error: float = 0
    doubt: str | None = None  # what lacks evidence, in words that fit "nothing measured covers ..."

    def slowed(self, factor: float) -> "Estimate":
        return self._replace(time_s=self.time_s * factor)

    def doubted(self, doubt: str, error: float) -> "Estimate":
        """The widest doubt is the one that is named."""
        named = doubt if error > self.device_error or not self.doubt else self.doubt
        return self._replace(device_error=max(error, self.device_error), doubt=named)


class Calibrated(msgspec.Struct, frozen=True):
    """A model of whole runs. `errors` are half-widths of 80% intervals, from runs that were left out of a fit."""

    source: str
    terms: dict[str, float]
    errors: dict[str, float]

    def of(self, variant: str) -> dict[str, float]:
        """With the terms that are named like "vllm.step_ms" under their plain names."""
        return {name.removeprefix(f"{variant}."): value for name, value in self.terms.items()}


@cache
def calibrated(kind: str) -> Calibrated:
    """`kind` is engine or training."""
    return msgspec.json.decode((FOLDER / f"{kind}.json").read_bytes(), type=Calibrated)


@cache
def load(kind: str) -> Coefficients:
    """`kind` is cpu, gpu, or torch for the corrections that torch's own GPU kernels need."""
    return msgspec.json.decode((FOLDER / f"{kind}.json").read_bytes(), type=Coefficients)
