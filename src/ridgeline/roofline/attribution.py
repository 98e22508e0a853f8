"""Shares a step's measured time out among its calls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ridgeline.cost.calls import Call
from ridgeline.cost.floors import call_floor
from ridgeline.cost.residency import accesses
from ridgeline.cost.rows import LayerKey, Scored, layer_key
from ridgeline.grouping import grouped, numbered
from ridgeline.records import Hardware, Samples


class TimedStep(NamedTuple):
    calls: list[Call]
    times_s: list[float]
    raw_s: list[float] | None = None  # with the profiler's cost still in, whose estimate varies between processes
    keys: list[LayerKey] | None = None  # in place of the calls, where those would take too much memory


class Attribution(NamedTuple):
    scored: list[Scored]
    samples: dict[LayerKey, Samples]
    scale: float  # what the calls' times were multiplied by to add up to the unprofiled time


def score(calls: Sequence[Call], hardware: Hardware) -> list[Scored]:
    touched = zip(calls, accesses(calls), strict=True)
    return [Scored(call, layer_key(call), call_floor(call, each, hardware)) for call, each in touched]


def attribute(steps: Sequence[TimedStep], hardware: Hardware, wall_s: float) -> Attribution:
    """Takes the calls from the step of median length, and each call's time from all the steps."""
    whole = sorted((step for step in steps if step.calls), key=lambda step: sum(step.times_s))
    typical = whole[(len(whole) - 1) // 2]
    scored = score(typical.calls, hardware)
    columns = {key: at for at, key in enumerate(numbered([item.key for item in scored]))}
    table, raw = np.full((2, len(steps), len(scored)), np.nan)
    for row, raw_row, step in zip(table, raw, steps, strict=True):
        keys = columns if step.calls is typical.calls else numbered(step.keys or map(layer_key, step.calls))
        for key, time_s, raw_s in zip(keys, step.times_s, step.raw_s or step.times_s, strict=True):
            if key in columns:
                row[columns[key]], raw_row[columns[key]] = time_s, raw_s
    times_s = _fit_quantile(table, wall_s)
    scale = wall_s / (float(times_s.sum()) or wall_s)
    for item, time_s in zip(scored, times_s.tolist(), strict=True):
        item.time_s = time_s * scale
    layers = grouped(range(len(scored)), lambda at: scored[at].key)
    samples = {
        key: Samples([float(f"{t:.4g}") for t in raw[:, at].sum(axis=1) if not np.isnan(t)])
        for key, at in layers.items()
    }
    return Attribution(scored, samples, scale)


def _fit_quantile(table: NDArray[np.float64], wall_s: float) -> NDArray[np.float64]:
    """Each call's time at the one quantile, no higher than the median, at which they add up to `wall_s`.

    The profiler's own allocations break up the heap, so in each run a few ops pay for page faults that
    the plain run doesn't have. A low quantile sheds those, where scaling would take it from every op.
    """
    ordered = np.sort(table, axis=0)  # the missing come last
    last, columns = np.sum(~np.isnan(table), axis=0) - 1, np.arange(table.shape[1])

    def at(quantile: float) -> NDArray[np.float64]:
        below, above = np.floor(quantile * last).astype(int), np.ceil(quantile * last).astype(int)
        weight = quantile * last - below
        return np.asarray(ordered[below, columns] * (1 - weight) + ordered[above, columns] * weight)

    candidates = (at(quantile) for quantile in np.linspace(0, 0.5, 51))
    return min(candidates, key=lambda times_s: abs(float(times_s.sum()) - wall_s))
