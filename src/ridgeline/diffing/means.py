"""Compares mean steps, which show a slowdown of only some steps that the typical step hides."""

import math
from collections.abc import Iterator

from ridgeline.diffing import noise, unevenness
from ridgeline.diffing.pairing import is_gpu
from ridgeline.records import Profile
from ridgeline.records.diff import Measure
from ridgeline.timing.comparison import Ratio

# A neighbour can slow a host for part of a run, which moves the mean more than the best step or the gauges.
HOST_ALLOWANCE = 1.10
STALL_ERRORS = 1.2  # one stall is then never enough, and two only if they are long
PERIODIC_MARGIN = 0.04
SLICED_MARGIN = 0.12  # more, if a run only waited for cores: time slices come round too, and leave the caches cold


def compare(old: Profile, new: Profile, threshold: float, *, typical: float, max_drift: float) -> Measure | None:
    """`typical` is the typical step's ratio less drift, and `max_drift` the most that the gauges leave possible."""
    if len(new.samples.times_s) < 2 or (old_margin := noise.mean_margin(old)) is None:
        return None
    old_s, new_s = (each.samples.undisturbed().mean_s for each in (old, new))
    ratio = new_s / old_s
    adjusted = ratio / max_drift / (1 if is_gpu(old) else HOST_ALLOWANCE)
    signs = [Ratio.of_means(adjusted, old_margin, noise.mean_margin(new) or 0)]
    if new.is_trace:
        signs.append(Ratio(adjusted, adjusted / noise.MAX_CHANCE))
    # Slow steps that stayed as they were weigh more once the others are faster, which is no slowdown.
    for sign in _slow_steps(old, new):
        signs.append(Ratio(min(ratio, sign.value * min(1, typical)), min(ratio, sign.low * min(1, typical))))
    signs = [Ratio(sign.value, sign.low / noise.crowding(new)) for sign in signs]
    clearest = max(signs, key=lambda sign: (sign.verdict(threshold) == "slower", sign.low))
    return Measure.of(old_s, new_s, clearest.value, clearest.low, clearest.verdict(threshold) == "slower")


def _slow_steps(old: Profile, new: Profile) -> Iterator[Ratio]:
    """By how much slow steps raise the new mean more than the old."""
    before, after = (unevenness.stalls(each.samples.undisturbed()) for each in (old, new))
    least = max(1, after.factor - STALL_ERRORS * math.hypot(before.error, after.error))
    yield Ratio(after.factor / before.factor / HOST_ALLOWANCE, least / before.factor / HOST_ALLOWANCE)
    if steps := unevenness.period(times_s := unevenness.in_a_row(new)):
        # The old run may have had the same slow steps, and too much noise to show their period.
        known = max(before.factor, unevenness.periodic_factor(unevenness.in_a_row(old), steps))
        factor = unevenness.periodic_factor(times_s, steps) / known
        margin = PERIODIC_MARGIN + SLICED_MARGIN * noise.disturbed_share(new)
        yield Ratio.of_runs(factor, margin, 2 * before.error / before.factor)
