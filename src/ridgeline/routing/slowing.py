"""One device's timings, as they would be with a weaker GPU beside the same CPU."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ridgeline import units
from ridgeline.errors import InputError
from ridgeline.routing.timings import Floats, Timings

CPU, COMPUTE, BANDWIDTH = "cpu", "compute", "bandwidth"
LAUNCH_SLOWDOWN = 1.1  # at most. From an M5 Pro to an M1, whose one factor is 2, launch-bound points slow by this,
SATURATED_EXTRA = 1.5  # and saturated ones by 3
LAUNCH_PERCENTILE = 10
# A kind is one of the three words, or for a backend that splits its work, the two that it splits it between.
Kinds = Mapping[str, str | tuple[str, str]]


def kinds_of(backends: Sequence[str], given: Sequence[str] = (), *, strict: bool = True) -> Kinds:
    """From NAME=KIND or NAME=GPU+CPU, else CPU if the name says so. Unless strict, other names are passed over."""
    names = {name.casefold(): name for name in backends}
    kinds: dict[str, str | tuple[str, str]] = {name: CPU if "cpu" in key else COMPUTE for key, name in names.items()}
    for text in given:
        name, _, kind = (part.strip().casefold() for part in text.rpartition("="))
        gpu, _, cpu = (part.strip() for part in kind.partition("+"))
        if name not in names or not (kind in (CPU, COMPUTE, BANDWIDTH) or {gpu, cpu} <= names.keys()):
            if not strict:
                continue
            raise InputError(
                f"--backend takes NAME=cpu, NAME=compute, NAME=bandwidth or NAME=ONE+OTHER, not {text!r:.60}. "
                f"The backends are {units.listing(backends, most=20)}."
            )
        kinds[names[name]] = (names[gpu], names[cpu]) if cpu else kind
    for name, parts in kinds.items():
        if isinstance(parts, tuple) and any(isinstance(kinds[part], tuple) for part in parts):
            raise InputError(f"{name} is split between {' and '.join(parts)}, and neither of those may be split too.")
    return kinds


def describe(kinds: Kinds) -> dict[str, str]:
    return {name: kind if isinstance(kind, str) else "+".join(kind) for name, kind in kinds.items()}


def has_both(kinds: Kinds) -> bool:
    return CPU in kinds.values() and any(kind != CPU for kind in kinds.values())


def saturation(timings: Timings, kinds: Kinds) -> Floats:
    """The share of each time that isn't launch cost.

    That cost is a backend's least time. One that was timed only on large sizes gets the other GPU backends' instead.
    """
    on_gpu = timings.ms[:, [kinds[name] != CPU for name in timings.backends]]
    typical = np.nanpercentile(on_gpu, LAUNCH_PERCENTILE) if not np.isnan(on_gpu).all() else np.inf
    shares: Floats = 1 - np.fmin(np.fmin.reduce(timings.ms), typical) / timings.ms
    return shares


def slowed(timings: Timings, kinds: Kinds, compute: float, bandwidth: float, *, one_factor: bool) -> Timings:
    factors = np.array([{CPU: 1, BANDWIDTH: bandwidth}.get(str(kinds[name]), compute) for name in timings.backends])
    ms = timings.ms * factors
    if not one_factor:
        launch, saturated = np.minimum(factors, LAUNCH_SLOWDOWN), factors * np.minimum(factors, SATURATED_EXTRA)
        ms = timings.ms * (launch + (saturated - launch) * saturation(timings, kinds))
    for at, name in enumerate(timings.backends):
        if isinstance(parts := kinds[name], tuple):
            columns = [timings.backends.index(part) for part in parts]
            # The two rates add. Scaling by their change keeps what the measured time loses to the ideal split.
            split = timings.ms[:, at] * (1 / timings.ms[:, columns]).sum(1) / (1 / ms[:, columns]).sum(1)
            ms[:, at] = np.where(np.isnan(split), ms[:, at], split)
    return replace(timings, ms=ms)
