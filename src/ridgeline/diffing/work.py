"""Compares the time that kernels take, which a step can hide while its GPU waits for a host that is being profiled."""

import itertools
import math

from ridgeline.arrays import Floats, flags
from ridgeline.diffing import drift, noise
from ridgeline.diffing.pairing import IDLE, Pair, has_one_step, is_gpu
from ridgeline.records import BETWEEN_OPS, Profile
from ridgeline.records.diff import Measure
from ridgeline.records.profile import WAITING_FAMILIES
from ridgeline.timing.comparison import Ratio, mean_margin, robust_sigma


def compare(old: Profile, new: Profile, layers: Pair, threshold: float) -> Measure | None:
    """On a CPU it is the ops' time, and only for a trace of one step: best steps are the better measure there."""
    if is_gpu(old) != is_gpu(new) or old.is_trace != new.is_trace:
        return None
    if not (is_gpu(old) or (old.is_trace and has_one_step(old, new))):
        return None
    is_work = flags(row.op not in (IDLE, BETWEEN_OPS) and row.family not in WAITING_FAMILIES for row in layers.rows)
    before_s, after_s = (side.samples_s[is_work].sum(axis=0) for side in (layers.old, layers.new))
    if not (before_s.any() and after_s.any()):
        return None
    old_margin, new_margin = _margins(old, new, before_s, after_s)
    if old_margin is None or new_margin is None:
        return None
    old_s, new_s = float(before_s.mean()), float(after_s.mean())
    adjusted = new_s / old_s / drift.work_allowance(old, new)
    low = Ratio.of_means(adjusted, math.hypot(drift.BETWEEN_PROCESSES, old_margin), new_margin).low
    # A step drifts as a whole, so every new one must show it against an old one.
    steps = zip(itertools.cycle(layers.old.samples_s[is_work].T), layers.new.samples_s[is_work].T)
    least = min(itertools.starmap(_median_layer, steps)) / drift.work_allowance(old, new)
    low = max(low, Ratio.of_runs(min(adjusted, least), drift.BETWEEN_PROCESSES).low) / noise.crowding(new)
    # More work that buys a faster step, as padding for a CUDA graph or overlapping two streams can, is no slowdown.
    gain_s = old.samples.mean_s - new.samples.mean_s
    is_paid_for = gain_s > max(threshold * old.samples.mean_s, new_s - old_s)
    is_slower = Ratio(adjusted, low).verdict(threshold) == "slower" and not is_paid_for
    return Measure.of(old_s, new_s, adjusted, low, is_slower)


def _median_layer(before_s: Floats, after_s: Floats) -> float:
    """The least that the median layer can have slowed by: a sign test, which a few wild calls don't move."""
    shared = (before_s > 0) & (after_s > 0)
    return Ratio.of_rounds((after_s[shared] / before_s[shared]).tolist()).low


def _margins(old: Profile, new: Profile, before_s: Floats, after_s: Floats) -> tuple[float | None, float | None]:
    """Relative. A few slow steps or kernels are what is looked for in the new run, and so are no part of its noise."""
    if len(before_s) > 1:  # they show how much this workload's steps differ anyway, as with the length of their inputs
        sigma = float(before_s.std(ddof=1) / before_s.mean()) * math.sqrt(1 + len(before_s) / len(after_s))
        before: float | None = mean_margin(sigma, len(before_s))
    else:
        before = _by_calls(old, before_s)
    if len(after_s) > 1:
        return before, mean_margin(robust_sigma(after_s.tolist()) / float(after_s.mean()), len(after_s))
    # An op on a CPU can be interrupted at any time. A kernel is as steady as the old run's were.
    return before, _by_calls(old, before_s) if is_gpu(new) else _by_calls(new, after_s)


def _by_calls(profile: Profile, steps_s: Floats) -> float | None:
    scatter = noise.scatter(profile)
    return noise.call_quantile(scatter) * scatter.work_s / float(steps_s.mean()) if scatter else None
