"""Shares a step's measured time out among its calls."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ridgeline.records import BETWEEN_OPS, Hardware, Op, Samples
from ridgeline.roofline.floors import floor
from ridgeline.roofline.residency import accesses
from ridgeline.roofline.rows import LayerKey, Scored, layer_key
from ridgeline.trace.calls import Call


class TimedStep(NamedTuple):
    calls: list[Call]
    times_s: list[float]


class Attribution(NamedTuple):
    scored: list[Scored]
    samples: dict[LayerKey, Samples]
    varies: bool  # whether the steps ran different ops from each other


def contraction_dtype(call: Call, hardware: Hardware) -> str | None:
    """fp32 gets the tensor-core roof only where a kernel's name shows that it used them."""
    dtype = call.cost.dtype if call.cost else None
    if dtype == "fp32" and hardware.peak_flops.get("tf32"):
        names = (kernel.name.lower() for event in call.events() for kernel in event.kernels)
        if any(mark in name for name in names for mark in ("tf32", "s1688", "tensorop", "xf32")):
            return "tf32"
    return dtype


def score(calls: Sequence[Call], hardware: Hardware) -> list[Scored]:
    return [
        Scored(call, layer_key(call), call.cost and floor(call.cost, contraction_dtype(call, hardware), touched, hardware))
        for call, touched in zip(calls, accesses(calls), strict=True)
    ]


def attribute(steps: Sequence[TimedStep], hardware: Hardware, wall_s: float) -> Attribution:
    """Takes the calls from the step of median length, and each layer's time from all the steps.

    The times are then scaled, all by one factor, to add up to the unprofiled `wall_s`.
    """
    typical = sorted(steps, key=lambda step: sum(step.times_s))[(len(steps) - 1) // 2]
    scored = score(typical.calls, hardware)
    counts = Counter(item.key for item in scored)
    times_s: dict[LayerKey, list[float]] = defaultdict(list)
    varies = False
    for step in steps:
        keys = [item.key for item in scored] if step is typical else list(map(layer_key, step.calls))
        seen = Counter(keys)
        varies |= seen != counts
        for key, time_s in _totals(keys, step.times_s).items():
            if seen[key] == counts[key]:
                times_s[key].append(time_s)
    medians_s = {key: statistics.median(times) for key, times in times_s.items()}
    scale = wall_s / (sum(medians_s.values()) or wall_s)
    own_s = _totals([item.key for item in scored], typical.times_s)
    for item, time_s in zip(scored, typical.times_s, strict=True):
        share = time_s / own_s[item.key] if own_s[item.key] else 1 / counts[item.key]
        item.time_s = share * medians_s[item.key] * scale
    samples = {key: Samples([float(f"{t * scale:.5g}") for t in times]) for key, times in times_s.items()}
    return Attribution(scored, samples, varies)


def _totals(keys: Sequence[LayerKey], times_s: Sequence[float]) -> dict[LayerKey, float]:
    totals: dict[LayerKey, float] = defaultdict(float)
    for key, time_s in zip(keys, times_s, strict=True):
        totals[key] += time_s
    return totals


def device_step(calls: Sequence[Call], wall_s: float) -> TimedStep:
    """On a GPU a call's time is its kernels', and the time between ops is whatever they leave."""
    step = TimedStep([], [])
    for call in calls:
        kernels = [kernel for event in call.events() for kernel in event.kernels]
        if call.name == BETWEEN_OPS:  # launched by no op: a graph replay, or a kernel called directly
            for kernel in kernels:
                op = Op(kernel.name, kernel.start_s, kernel.start_s + kernel.time_s, None, kernels=[kernel])
                step.calls.append(Call(kernel.name, call.module, call.phase, None, None, op, whole=[op]))
                step.times_s.append(kernel.time_s)
        if kernels and call.name != BETWEEN_OPS:
            step.calls.append(call)
            step.times_s.append(sum(kernel.time_s for kernel in kernels))
    step.times_s.append(max(0.0, wall_s - sum(step.times_s)))
    step.calls.append(next(call for call in calls if call.name == BETWEEN_OPS))
    return step
