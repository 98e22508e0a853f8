"""The verdict: whether the samples support a slowdown."""

import math
import statistics
from typing import NamedTuple

import numpy as np

from ridgeline.arrays import Floats, flags
from ridgeline.diffing import drift, means, memory, noise, notes, unevenness, work
from ridgeline.diffing.changes import Changes
from ridgeline.diffing.pairing import KINDS, Pair, Side, has_one_step, is_gpu, pair
from ridgeline.errors import InputError
from ridgeline.records import Diff, Profile
from ridgeline.records.diff import Basis, Measure, Run
from ridgeline.records.notes import folded
from ridgeline.timing.comparison import Ratio, relative_median_margin

OLD_NOISE = 0.5
CROWDED = 0.2  # of a run's time, lost to other programs
CROWDED_ALLOWANCE = 1.2  # they also leave its caches cold
DRIFT_DOUBT = 0.25  # of a slowdown that is put down to the machine, the part that might not be its doing


class _Estimate(NamedTuple):
    expected_s: Floats  # each layer's old time at the machine's new speed
    drift: float
    margin: float  # relative


def _estimate(layers: Pair, band: drift.Band, steady_margin: float, unseen: float) -> _Estimate:
    old, new = layers.old, layers.new
    common = drift.common(old.time_s, new.time_s * np.isclose(old.calls, new.calls), layers.kind)
    is_idle = layers.kind == (overhead := KINDS.index("overhead"))
    if layers.on_gpu and common[overhead] < 1:  # longer kernels fill the gaps that the host leaves, at the same speed
        filled_s = max(0.0, float((new.time_s - old.time_s)[~is_idle].sum()))
        common[overhead] = min(1.0, common[overhead] + filled_s / old.time_s[is_idle].sum())
    believed = common.clip(band.low, band.high)
    expected_s, total_s = old.time_s * believed[layers.kind], float(old.time_s.sum())
    if not total_s:
        return _Estimate(expected_s, 1.0, steady_margin)
    # Where the bulk of the layers is no longer the yardstick, the steps' own noise counts, and what gauges can miss.
    unanchored = float(old.time_s[((believed != common) | (band.low == band.high))[layers.kind]].sum()) / total_s
    raw_margin = math.hypot(unseen, *(relative_median_margin(side.totals_s.tolist()) for side in (old, new)))
    return _Estimate(expected_s, float(expected_s.sum()) / total_s, math.hypot(steady_margin, unanchored * raw_margin))


def _passes_share(layers: Pair, estimate: _Estimate) -> float:
    """What the old run's passes over memory gained, as a share of the step."""
    passes = layers.old.present & np.isin(layers.kind, (KINDS.index("cache"), KINDS.index("memory")))
    passes &= flags(not row.matmul_flops for row in layers.rows)
    return float((layers.new.time_s - estimate.expected_s).clip(0)[passes].sum()) / (layers.old.step_s * estimate.drift)


class _Typical(NamedTuple):
    """The step as it usually is, less drift."""

    adjusted: Ratio
    max_drift: float
    changes: Changes


def steady(profile: Profile, side: Side, layers: Pair) -> tuple[Floats, float]:
    """Its samples less the drift within its run, and the relative margin of their sum."""
    steady_s, sums_s = side.samples_s / noise.pace(side, layers), side.samples_s.sum(axis=0)
    if has_one_step(profile):
        return steady_s, noise.mean_margin(profile) or 0.0
    scale = np.divide(steady_s.sum(axis=0), sums_s, out=np.ones(len(sums_s)), where=sums_s > 0)
    return steady_s, relative_median_margin((side.totals_s * scale).tolist())


def _typical(old: Profile, new: Profile, layers: Pair) -> _Typical:
    (old_s, old_margin), (new_s, new_margin) = steady(old, layers.old, layers), steady(new, layers.new, layers)
    tight, loose = drift.bands(old, new)
    shown = _estimate(layers, tight, math.hypot(drift.BETWEEN_PROCESSES, old_margin, new_margin), 0.0)
    # Noise can only raise a best time, so the old run's is far likelier to hide a slowdown than to feign one.
    margin = math.hypot(drift.BETWEEN_PROCESSES, old_margin * (1 if is_gpu(old) else OLD_NOISE), new_margin)
    allowed = _estimate(layers, loose, margin, float(drift.allowance(old, new).min() - 1))

    own = layers.new.step_s / layers.old.step_s
    adjusted, low, high = own / allowed.drift, 0.0, math.inf
    if None not in map(noise.mean_margin, (old, new)):
        low = Ratio.of_runs(adjusted, allowed.margin).low
        if has_one_step(new):
            low = max(min(low, Ratio.of_means(adjusted, old_margin, new_margin).low), adjusted / noise.MAX_CHANCE)
        low /= noise.crowding(new)
        if not (old.is_trace or new.is_trace):
            # The profiler's allocations can leave a pass over memory with page faults for a whole run. That part
            # of a slowdown counts only if the unprofiled calls show it too.
            plain = new.samples.best_s / (old.samples.best_s or math.inf) / allowed.drift
            low = min(low, max(plain, low - _passes_share(layers, allowed)))
            means_ratio = new.samples.undisturbed().mean_s / old.samples.undisturbed().mean_s
            if max(map(noise.disturbed_share, (old, new))) > CROWDED:
                # A long op may then have waited for a core even at its best, which also passes for drift.
                low = min(low, means_ratio * max(low / adjusted / max(1.0, allowed.drift), 1 / CROWDED_ALLOWANCE))
            if unevenness.is_uneven(old):  # the two may have profiled different calls of the same code
                low = min(low, means_ratio / allowed.drift / drift.CPU_ALLOWANCE)
        doubt = DRIFT_DOUBT * max(0.0, shown.drift - 1)
        high = max(Ratio.of_runs(own / each.drift, each.margin, doubt).high for each in (shown, allowed))
        high *= noise.crowding(old)
    weights = layers.old.time_s if layers.old.time_s.any() else None
    max_drift = np.average(loose.high[layers.kind], weights=weights) if layers.keys else loose.high.max()
    return _Typical(Ratio(adjusted, low, high), float(max_drift), Changes(layers, allowed.expected_s, [old_s, new_s]))


def compare(
    old: Profile, new: Profile, threshold: float, names: tuple[str, str], memory_threshold: float | None = None
) -> Diff:
    for profile, name in zip((old, new), names, strict=True):
        if not (profile.samples.times_s and profile.samples.median_s):
            raise InputError(f"{name} took no time, so there is nothing to compare.")
    layers = pair(old, new)
    typical, ratio = _typical(old, new, layers), new.samples.median_s / old.samples.median_s
    adjusted = typical.adjusted
    mean = means.compare(old, new, threshold, typical=adjusted.value, max_drift=typical.max_drift)
    others: dict[Basis, Measure | None] = {"mean": mean, "work": work.compare(old, new, layers, threshold)}
    gauges = drift.gauged(old, new, statistics.median)
    if not (mean and mean.slower):
        # A mean that may have risen must not be called no change, even if it can't be called a slowdown.
        least = noise.low_mean_ratio(old.samples.undisturbed(), new.samples.undisturbed())
        adjusted = adjusted._replace(high=max(adjusted.high, least / max([1.0, *gauges.values()])))
    verdict, (low, high) = adjusted.verdict(threshold), adjusted.interval
    if verdict == "slower" and not gauges and ratio <= 1 + threshold:
        verdict = "too noisy"  # nothing shows that it was the machine, and not most of the code, that got faster
    if verdict == "faster" and ratio >= max([1.0, *gauges.values()]):
        verdict = "too noisy"  # only its best steps were, and the machine doesn't account for the others
    basis: Basis = "typical"
    if verdict != "slower" and (slower := [name for name, each in others.items() if each and each.slower]):
        verdict, basis = "slower", slower[0]
    return Diff(
        verdict=verdict,
        basis=basis,
        ratio=ratio,
        drift=ratio / adjusted.value,
        adjusted_ratio=adjusted.value,
        low=low,
        high=high,
        threshold=threshold,
        mean=mean,
        work=others["work"],
        memory=memory.compare(old, new, memory_threshold),
        old=_run(old, names[0]),
        new=_run(new, names[1]),
        modules=typical.changes.modules(),
        rows=typical.changes.rows(),
        notes=folded(notes.about(old, new, verdict, basis)),
    )


def _run(profile: Profile, name: str) -> Run:
    hardware = profile.hardware.title if profile.hardware else None
    return Run(name, hardware, profile.samples.median_s, len(profile.samples.times_s))
