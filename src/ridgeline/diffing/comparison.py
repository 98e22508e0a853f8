"""The verdict: whether the samples support a slowdown."""

import math
import statistics
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ridgeline.arrays import Floats, flags
from ridgeline.diffing import drift, noise
from ridgeline.diffing.changes import Changes
from ridgeline.diffing.pairing import KINDS, Pair, is_gpu, pair
from ridgeline.errors import InputError
from ridgeline.records import Diff, Profile
from ridgeline.records.diff import Run, Verdict

BETWEEN_PROCESSES = 0.02  # what is left between two runs of the same code, once drift is taken out
OLD_NOISE = 0.5
DRIFT_DOUBT = 0.25  # of a slowdown that is put down to the machine, the part that might not be its doing


class _Estimate(NamedTuple):
    expected_s: Floats  # each layer's old time at the machine's new speed
    drift: float
    margin: float  # relative


def _estimate(layers: Pair, band: drift.Band, steady_margin: float, unseen: float) -> _Estimate:
    old, new = layers.old, layers.new
    common = drift.common(old.time_s, new.time_s * np.isclose(old.calls, new.calls), layers.kind)
    believed = common.clip(band.low, band.high)
    expected_s, total_s = old.time_s * believed[layers.kind], float(old.time_s.sum())
    if not total_s:
        return _Estimate(expected_s, 1.0, steady_margin)
    # Where the bulk of the layers is no longer the yardstick, the steps' own noise counts, and what gauges can miss.
    unanchored = float(old.time_s[((believed != common) | (band.low == band.high))[layers.kind]].sum()) / total_s
    raw_margin = math.hypot(unseen, *(noise.relative_margin(side.totals_s) for side in (old, new)))
    return _Estimate(expected_s, float(expected_s.sum()) / total_s, math.hypot(steady_margin, unanchored * raw_margin))


def _passes_share(layers: Pair, estimate: _Estimate) -> float:
    """What the old run's passes over memory gained, as a share of the step."""
    passes = layers.old.present & np.isin(layers.kind, (KINDS.index("cache"), KINDS.index("memory")))
    passes &= flags(not row.matmul_flops for row in layers.rows)
    return float((layers.new.time_s - estimate.expected_s).clip(0)[passes].sum()) / (layers.old.step_s * estimate.drift)


def _verdict(adjusted: float, low: float | None, high: float | None, threshold: float) -> Verdict:
    if low is None or high is None:
        return "too noisy"
    if adjusted > 1 + threshold and low > 1:
        return "slower"
    if adjusted < 1 / (1 + threshold) and high < 1:
        return "faster"
    return "unchanged" if high <= 1 + threshold else "too noisy"


def compare(old: Profile, new: Profile, threshold: float, names: tuple[str, str]) -> Diff:
    for profile, name in zip((old, new), names, strict=True):
        if not (profile.samples.times_s and profile.samples.median_s):
            raise InputError(f"{name} took no time, so there is nothing to compare.")
    layers = pair(old, new)
    steady_s, steady_margins = [], []
    for side in (layers.old, layers.new):
        steady_s.append(side.samples_s / noise.pace(side, layers))
        sums_s = side.samples_s.sum(axis=0)
        scale = np.divide(steady_s[-1].sum(axis=0), sums_s, out=np.ones(len(sums_s)), where=sums_s > 0)
        steady_margins.append(noise.relative_margin(side.totals_s * scale))
    tight, loose = drift.bands(old, new)
    shown = _estimate(layers, tight, math.hypot(BETWEEN_PROCESSES, *steady_margins), 0.0)
    # Noise can only raise a best time, so the old run's is far likelier to hide a slowdown than to feign one.
    old_margin = steady_margins[0] * (1 if is_gpu(old) else OLD_NOISE)
    margin, unseen = math.hypot(BETWEEN_PROCESSES, old_margin, steady_margins[1]), drift.allowance(new).min() - 1
    allowed = _estimate(layers, loose, margin, float(unseen))

    ratio = new.samples.median_s / old.samples.median_s
    gauges = drift.gauged(old, new, statistics.median)
    own = layers.new.step_s / layers.old.step_s
    adjusted, low, high = own / allowed.drift, None, None
    if min(len(old.samples.times_s), len(new.samples.times_s)) > 1:
        low = adjusted / (1 + allowed.margin)
        if not (old.timelines or new.timelines):
            # The profiler's allocations can leave a pass over memory with page faults for a whole run. That part
            # of a slowdown counts only if the unprofiled calls show it too.
            plain = new.samples.best_s / (old.samples.best_s or math.inf) / allowed.drift
            low = min(low, max(plain, low - _passes_share(layers, allowed)))
        doubt = DRIFT_DOUBT * max(0.0, shown.drift - 1)
        high = max(own / each.drift * (1 + math.hypot(each.margin, doubt)) for each in (shown, allowed))
        # A slowdown of only some steps leaves the bests alone, but must not be called no change.
        high = max(high, noise.least_mean_ratio(old.samples, new.samples) / max([1.0, *gauges.values()]))
    changes = Changes(layers, allowed.expected_s, steady_s)
    verdict = _verdict(adjusted, low, high, threshold)
    if verdict == "slower" and not gauges and ratio <= 1 + threshold:
        verdict = "too noisy"  # nothing shows that it was the machine, and not most of the code, that got faster
    return Diff(
        verdict=verdict,
        ratio=ratio,
        drift=ratio / adjusted,
        adjusted_ratio=adjusted,
        low=low,
        high=high,
        threshold=threshold,
        old=_run(old, names[0]),
        new=_run(new, names[1]),
        modules=changes.modules(),
        rows=changes.rows(),
        notes=list(_notes(old, new, verdict)),
    )


def _run(profile: Profile, name: str) -> Run:
    hardware = profile.hardware.title if profile.hardware else None
    return Run(name, hardware, profile.samples.median_s, len(profile.samples.times_s))


def _notes(old: Profile, new: Profile, verdict: Verdict) -> Iterator[str]:
    if min(len(old.samples.times_s), len(new.samples.times_s)) < 2:
        yield (
            "One sample proves nothing, so the changes are listed untested. Record several steps: in a trace, with the "
            "profiler's schedule and prof.step(); in Python, with ridgeline.profile in place of record."
        )
    elif verdict == "too noisy":
        yield "For a firmer answer, profile both on one idle machine, one after the other, or trace more steps."
    if drift.device(old) != drift.device(new):
        yield "The hardware differs, so the change includes the hardware's own, and none of it is put down to drift."
    if sum(bool(each.timelines and not each.steps) for each in (old, new)) == 1:
        yield "One side is a trace with no step markers. The whole of it is taken for one step."
    if bool(old.timelines) != bool(new.timelines):
        yield "One side is a trace, whose times include the profiler's, and whose ops and modules are named otherwise."
    if differing := [key for key in old.settings | new.settings if old.settings.get(key) != new.settings.get(key)]:
        pairs = (f"{key} {old.settings.get(key, 'unset')} became {new.settings.get(key, 'unset')}" for key in differing)
        yield f"The settings differ: {', '.join(pairs)}."
    versions = [each.hardware.system.versions for each in (old, new) if each.hardware and each.hardware.system]
    if len(versions) == 2 and (
        moved := [n for n in versions[0] if versions[1].get(n, versions[0][n]) != versions[0][n]]
    ):
        yield f"The versions differ: {', '.join(f'{n} {versions[0][n]} became {versions[1][n]}' for n in moved)}."
