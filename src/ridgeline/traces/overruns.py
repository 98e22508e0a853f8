"""Mends GPU events whose end was stamped late, as ROCm's profiler does when it flushes after a stall.

A stream runs its work in order, so nothing on it can end long after later work has. Kernels do overlap in part: with
programmatic dependent launch, the next starts early and waits.
"""

from collections.abc import Iterator

import numpy as np

from ridgeline import units
from ridgeline.arrays import Flags, Floats, Ints

TOLERANCE_US = 5.0
IMPLAUSIBLE = 10  # times the duration that there was room for, or that the same kernel usually has
# A late stamp is rare. Where overlaps are the rule, the "stream" is several, or the kernel does run beside others.
MIN_REGULAR, REGULAR_IN_LANE, REGULAR_IN_KIND = 8, 0.2, 0.5


def mend(lane: Ints, kind: Ints, launch: Floats, start: Floats, length: Floats) -> tuple[Floats, list[str]]:
    """The lengths as mended, and what to say of that.

    `lane` is what is known to be serial, or -1. `launch` is the correlation id, which a graph's kernels share.
    """
    room, past_next, past_launch = length.copy(), *np.zeros((2, len(lane)), bool)
    order = np.lexsort((start, lane))
    order = order[(lane[order] >= 0) & (length[order] > 0)]  # an event with no duration often has a wrong start too
    for at in np.split(order, np.flatnonzero(np.diff(lane[order])) + 1):
        room[at], past_next[at], past_launch[at] = _outlasting(launch[at], start[at], length[at])
    if not past_next.any():
        return length, []
    # A graph's branches may run at once, so within a replay only the kernel's own kind can show it up.
    usual = np.full(kind.max() + 1, np.inf)
    for each in np.unique(kind[past_next & ~past_launch]):
        usual[each] = np.median(length[kind == each])
    outlasts = past_launch | (past_next & (length > IMPLAUSIBLE * usual[kind]))
    regular = _is_common(outlasts, lane + 1, REGULAR_IN_LANE) | _is_common(outlasts, kind, REGULAR_IN_KIND)
    concurrent = outlasts & regular & (length <= IMPLAUSIBLE * room)
    late = outlasts & ~concurrent
    caveats = _caveats(int(late.sum()), float((length - room)[late].sum()), int(concurrent.sum()))
    return np.where(late, room, length), list(caveats)


def _outlasting(launch: Floats, start: Floats, length: Floats) -> tuple[Floats, Flags, Flags]:
    """In one lane: the time until the next event, and whether each outlasts a later event, and a later launch."""
    end = start + length
    first_end = np.append(np.minimum.accumulate(end[::-1])[::-1], np.inf)
    later = np.searchsorted(start, start, side="right")
    launches = np.cumsum((np.diff(launch, prepend=np.nan) != 0) | (launch <= 0))
    next_launch = np.maximum(later, np.searchsorted(launches, launches, side="right"))
    room = np.minimum(length, np.append(start, np.inf)[later] - start)
    return room, end > first_end[later] + TOLERANCE_US, end > first_end[next_launch] + TOLERANCE_US


def _is_common(marked: Flags, group: Ints, share: float) -> Flags:
    counts = np.bincount(group, marked)
    return np.asarray(((counts >= MIN_REGULAR) & (counts > share * np.bincount(group)))[group])


def _caveats(late: int, excess_us: float, concurrent: int) -> Iterator[str]:
    if late:
        yield (
            f"{units.plural(late, 'GPU event')} ended after later work on the same stream, which can't be. Each is "
            f"taken to end when the next began, which takes off {units.seconds(excess_us * 1e-6)}."
        )
    if concurrent:
        yield (
            f"{units.plural(concurrent, 'GPU event')} overlap later work on the same stream, too regularly for a fault "
            "of the clock. They are taken to run side by side."
        )
