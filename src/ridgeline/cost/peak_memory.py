"""The most memory that a step holds at once, and what it is made of."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from math import inf
from typing import NamedTuple, get_args

from ridgeline.cost.calls import Call
from ridgeline.cost.lifetimes import Block, Lifetimes
from ridgeline.records.source import Allocated, MemoryKind, MemoryPoint

SPANS = 150  # of a curve, each of which keeps its highest and its last point


class Peak(NamedTuple):
    bytes: int
    parts: list[Allocated]  # the largest first
    curve: list[MemoryPoint]  # with times as shares of the step


class _Change(NamedTuple):
    at_s: float
    sign: int
    block: Block


def peak_of(step: Lifetimes) -> Peak:
    blocks = [block for block in step.blocks if block.is_counted and block.born_s < block.freed_s]
    changes = [_Change(block.born_s, 1, block) for block in blocks]
    changes += [_Change(block.freed_s, -1, block) for block in blocks if block.freed_s < inf]
    changes.sort(key=lambda change: change[:2])
    now = dict.fromkeys(get_args(MemoryKind), 0)
    highest: dict[int, tuple[int, float, dict[MemoryKind, int]]] = {}
    last = {}
    for at_s, sign, block in changes:
        for owner in block.parts():
            now[owner.kind] += sign * owner.bytes
        span = -1 if at_s == -inf else int(SPANS * step.share(at_s))
        last[span] = point = sum(now.values()), at_s, now.copy()
        if point[0] > highest.get(span, (-1,))[0]:
            highest[span] = point
    peak_bytes, peak_s, _ = max(highest.values(), key=lambda point: point[0], default=(0, -inf, now))
    points = {-inf: dict.fromkeys(now, 0)} | {at_s: held for _, at_s, held in (*last.values(), *highest.values())}
    points[inf] = now
    shares = accumulate(map(step.share, times_s := sorted(points)), max)  # rounding can't turn them back
    curve = [MemoryPoint(share, step.phase_at(t), points[t]) for share, t in zip(shares, times_s, strict=True)]
    return Peak(peak_bytes, added_up(_parts(b for b in blocks if b.born_s <= peak_s < b.freed_s)), curve)


def _parts(blocks: Iterable[Block]) -> Iterator[Allocated]:
    for block in blocks:
        for kind, module, nbytes in block.parts():
            yield Allocated(kind=kind, module=module, file=block.site.file, line=block.site.line, bytes=nbytes)


def added_up(parts: Iterable[Allocated]) -> list[Allocated]:
    totals = Counter[tuple[MemoryKind, str | None, str | None, int | None]]()
    for part in parts:
        totals[part.kind, part.module, part.file, part.line] += part.bytes
    return [
        Allocated(kind=kind, module=module, file=file, line=line, bytes=nbytes)
        for (kind, module, file, line), nbytes in totals.most_common()
        if nbytes
    ]


def held_elsewhere_bytes(calls: Sequence[Call], parameters: set[int]) -> int | None:
    """What other Python threads add to the peak. Their allocations aren't recorded, so it is worked out from their ops.

    It is the `parameters` that only they read, by identity, and their largest op. None if one of them trains, since
    what it saves for its backward pass can't be seen.
    """
    working = [call for call in calls if call.cost and call.cost.bytes]
    forward = {call.thread for call in working if call.phase != "backward"} - {0}  # autograd's threads run no such op
    if any(call.thread in forward and call.phase == "backward" for call in working):
        return None
    theirs = [call.cost for call in working if call.cost and call.thread in forward]
    counted = {t.identity for call in working if call.thread not in forward for t in call.op.tensors()}
    read = {t.identity: t.nbytes for cost in theirs for t in cost.reads}
    weights = [nbytes for identity, nbytes in read.items() if identity in parameters and identity not in counted]
    passing = (sum(t.nbytes for t in (*cost.reads, *cost.writes) if t.identity not in parameters) for cost in theirs)
    return sum(weights) + max(passing, default=0)


def memory_note(elsewhere_bytes: int | None) -> str:
    if elsewhere_bytes is None:
        return "Peak memory is unknown: the step trains on another thread, whose allocations torch doesn't record."
    return "Of what other threads hold, peak memory has only their modules' weights and their largest op's tensors."
