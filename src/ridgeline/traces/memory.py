"""What is alive at a trace's peak of memory, and the curve over the step that holds it.

A trace's ops have no addresses and there is no census of its tensors, so a block is known only by when it was made
and freed. The allocator's own total gives the rest: what is older than the recording.
"""

from typing import NamedTuple, get_args

import numpy as np

from ridgeline import units
from ridgeline.arrays import Floats, Ints, pick
from ridgeline.cost.peak_memory import SPANS, added_up
from ridgeline.records.source import Allocated, MemoryKind, MemoryPoint
from ridgeline.traces.ledger import Ledger
from ridgeline.traces.origins import Origins
from ridgeline.traces.stages import BACKWARD, FORWARD, OPTIMIZER, OTHER, STAGES
from ridgeline.traces.table import Allocations
from ridgeline.traces.timeline import US, Steps
from ridgeline.traces.tree import around

KINDS: tuple[MemoryKind, ...] = get_args(MemoryKind)
GRADIENTS, STATE, ACTIVATIONS, UNKNOWN = map(KINDS.index, ("gradients", "optimizer state", "activations", "other"))


class Held(NamedTuple):
    parts: list[Allocated]
    curve: list[MemoryPoint]
    notes: list[str]


def at_peak(ledger: Ledger, steps: Steps, origins: Origins) -> Held | None:
    """None if nothing tells a block's phase, or if the blocks and the allocator's totals disagree."""
    tree, changes = ledger.tree, ledger.tree.table.allocations
    if not (tree.table.peak_memory_bytes and origins.stages.is_told):
        return None
    changes = changes[changes.device == changes.device[changes.total.argmax()]]
    changes = changes[np.argsort(changes.start, kind="stable")]
    born = np.flatnonzero(changes.change > 0)
    if not (len(born) and changes.address[born].all()):
        return None
    freed, size, peak = _next_at_address(changes)[born], changes.change[born], int(changes.total.argmax())
    event = around(tree.host, tree.parent, changes.thread, changes.start, changes.start)
    origin = origins.of_moments(event, changes.thread, changes.start)
    stage = np.where(pick(origins.stages.stage, event, OTHER) == BACKWARD, BACKWARD, origin % len(STAGES))
    kind = _kinds(origins, stage[born], changes.start[born], np.append(changes.start, np.inf)[freed])

    step = steps.holding(changes.start)
    shown = np.flatnonzero(step == step[peak]) if step[peak] >= 0 else np.arange(len(step))
    began = steps.start[step[peak]] if step[peak] >= 0 else min(0, changes.start[0])
    points = _telling(shown, changes)
    held = np.zeros((len(KINDS), len(points)))
    for each in (GRADIENTS, STATE, ACTIVATIONS):
        which, count = kind == each, len(changes) + 1
        held[each] = np.cumsum(
            np.bincount(born[which], size[which], count) - np.bincount(freed[which], size[which], count)
        )[points]
    held[UNKNOWN] = changes.total[points] - held.sum(axis=0)
    alive = np.flatnonzero((born <= peak) & (peak < freed))
    older_bytes = int(changes.total[peak]) - sum(map(int, size[alive].tolist()))
    if older_bytes < 0 or held.min() < 0:
        return None

    parts = [Allocated(kind="other", module=None, file=None, line=None, bytes=older_bytes)]
    columns = kind[alive], pick(ledger.places.module, event[born[alive]], -1), origin[born[alive]], size[alive]
    for each, module, made, nbytes in zip(*(column.tolist() for column in columns), strict=True):
        site, path = origins.site(made), ledger.places.modules[module] if module >= 0 else None
        parts.append(Allocated(kind=KINDS[each], module=path, file=site.file, line=site.line, bytes=int(nbytes)))
    curve = [
        MemoryPoint(
            float(changes.start[at] - began) * US, STAGES[stage[at]], dict(zip(KINDS, map(int, sizes), strict=True))
        )
        for at, sizes in zip(points.tolist(), held.T.tolist(), strict=True)
    ]
    return Held(added_up(parts), curve, [_note(older_bytes, on_gpu=bool(tree.table.gpu))])


def _next_at_address(changes: Allocations) -> Ints:
    """A block ends with the next event at its address: its free, or if that went unrecorded, another block."""
    order = np.argsort(changes.address, kind="stable")
    following = np.full(len(order), len(order))
    is_same = np.diff(changes.address[order]) == 0
    following[order[:-1][is_same]] = order[1:][is_same]
    return following


def _kinds(origins: Origins, stage: Ints, born: Floats, freed: Floats) -> Ints:
    """Gradients are what a backward pass leaves behind, and state what an optimizer's step never gives back."""
    passes = next(cover for each, cover in origins.stages.windows if each == BACKWARD)
    pass_end = pick(passes.end, np.searchsorted(passes.start, born, side="right") - 1, -np.inf)
    is_gradient = (stage == BACKWARD) & (born <= pass_end) & (pass_end < freed)
    is_state = (stage == OPTIMIZER) & (freed == np.inf)
    return np.select(
        [is_gradient, np.isin(stage, (FORWARD, BACKWARD)), is_state], [GRADIENTS, ACTIVATIONS, STATE], UNKNOWN
    )


def _telling(shown: Ints, changes: Allocations) -> Ints:
    """The first of these events, and the highest and the last in each short span of time."""
    time = changes.start[shown] - changes.start[shown[0]]
    span = (time * SPANS / (time[-1] or 1)).astype(int)
    lasts = np.flatnonzero(np.diff(span, append=-1))
    highest = np.lexsort((-shown, changes.total[shown], span))[lasts]
    return np.asarray(shown[np.unique(np.concatenate([[0], lasts, highest]))])


def _note(older_bytes: int, *, on_gpu: bool) -> str:
    if on_gpu:
        return (
            f"{units.size(older_bytes)} at the peak of memory is older than the recording, as parameters and optimizer "
            "state usually are. A trace doesn't say what it is, so it counts as other."
        )
    return "A CPU's trace sees only memory that is allocated while profiling, which usually leaves out the parameters."
