"""How much one step's time owes to chance, judged from inside it: a trace's many calls are its samples."""

import math
from collections.abc import Sequence

import numpy as np

from ridgeline.arrays import Cover, Floats, Ints, flags, minima
from ridgeline.records import BETWEEN_OPS
from ridgeline.records.profile import WAITING_FAMILIES
from ridgeline.records.samples import STALL
from ridgeline.records.timeline import Scatter
from ridgeline.traces.ledger import Ledger
from ridgeline.traces.timeline import US, Steps, device_steps, entry_steps, extent

# The relative noise of a call that has no repeat to show its own.
GPU_NOISE, HOST_NOISE = 0.05, 0.3
PARTS = 8  # of a step
TIME_SLICE_US = 500  # the least that a scheduler gives another program
OFTEN = 0.1  # of the ops' time


def measure(ledger: Ledger, steps: Steps) -> Scatter:
    entries, on_gpu, count = ledger.entries, len(ledger.tree.table.gpu) > 0, max(1, len(steps.names))
    step = entry_steps(ledger, steps)
    counted = (step >= 0) & (entries.time > 0)
    waiting = flags(call.family in WAITING_FAMILIES for call in ledger.calls)[entries.kind] & counted
    between = flags(call.name == BETWEEN_OPS for call in ledger.calls)[entries.kind] & counted
    work = counted & ~(waiting | between)
    gaps = _gaps(ledger, steps) if on_gpu else entries.time[between]
    work_variance = _variance(entries.kind[work], entries.time[work], GPU_NOISE if on_gpu else HOST_NOISE)
    rest_variance = _wait_variance(gaps, count) + float(np.square(entries.time[waiting]).sum())
    work_s, step_s = (math.sqrt(each / count) * US for each in (work_variance, work_variance + rest_variance))
    crowding = 1.0 if on_gpu or not work.any() else _crowding(entries.kind[work], step[work], entries.time[work])
    return Scatter(calls=int(work.sum()) // count, work_s=work_s, step_s=step_s, crowding=crowding)


def _crowding(kind: Ints, step: Ints, time: Floats) -> float:
    """If other programs kept taking the CPU, the ops' time over what their quickest repeats show that they need.

    A call that is slow in every step, or as slow as the rest of its step, is the code's doing. Interruptions strike
    at random.
    """
    place = kind
    if np.ptp(step):
        order = np.lexsort((step, kind))
        groups, repeat = (kind * (step.max() + 1) + step)[order], np.empty(len(kind), int)
        repeat[order] = np.arange(len(kind)) - np.searchsorted(groups, groups)
        place = np.unique(kind * (repeat.max() + 1) + repeat, return_inverse=True)[1]
    best = minima(place, time, place.max() + 1)[place]
    by_step = np.lexsort((time / best, step))
    first, last = (np.searchsorted(step[by_step], step, side=side) for side in ("left", "right"))
    usual = best * (time / best)[by_step][(first + last - 1) // 2]  # at the pace of its step's median call
    struck = time > np.maximum(STALL * usual, usual + TIME_SLICE_US)
    needed = minima(kind, time, kind.max() + 1)[kind].sum()
    return float(time.sum() / needed) if (time - usual)[struck].sum() > OFTEN * time.sum() else 1.0


def _variance(kind: Ints, time: Floats, lone_noise: float) -> float:
    """Of the sum. Calls of one op on the same shapes are repeats of one measurement."""
    calls = np.bincount(kind)[kind]
    mean = np.bincount(kind, time)[kind] / calls
    return float(np.where(calls > 1, (time - mean) ** 2 * calls / (calls - 1).clip(1), (lone_noise * time) ** 2).sum())


def _wait_variance(gaps: Floats, steps: int) -> float:
    """Any one wait may be chance, and so may a bunch of them. Those that are spread over the step average out."""
    parts = np.bincount(np.arange(len(gaps)) * (PARTS * steps) // max(1, len(gaps)), gaps, 1)
    return float(max(np.square(gaps).sum(), np.square((parts - np.median(parts)).clip(0)).sum()))


def _gaps(ledger: Ledger, steps: Steps) -> Floats:
    """The stretches of the steps in which no GPU had work."""
    busy = Cover.of(ledger.spans.start, ledger.spans.end)
    windows, end = device_steps(steps, ledger.spans), extent(ledger)
    first, last = (windows.start[0], windows.end[-1]) if steps.names else (0, end)
    gaps = np.append(busy.start, end).clip(first, last) - np.append(0, busy.end).clip(first, last)
    return np.asarray(gaps[gaps > 0])


def mean(ranks: Sequence[Scatter]) -> Scatter:
    """Ranks wait for one another, so their steps don't average out as their work does."""
    return Scatter(
        calls=sum(each.calls for each in ranks),
        work_s=math.hypot(*(each.work_s for each in ranks)) / len(ranks),
        step_s=max(each.step_s for each in ranks),
        crowding=max(each.crowding for each in ranks),
    )
