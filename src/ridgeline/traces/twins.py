"""Gives a kernel that no op stands behind the op of its twin: the same kernel, in the same place, where it has one.

An orphan stays one unless its whole op is found, and took a similar time.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ridgeline.arrays import Columns, Flags, Floats, Hashes, Ints, flags, mix, pick, totals
from ridgeline.cost.calls import Call
from ridgeline.cost.rows import layer_key
from ridgeline.records.profile import Inference
from ridgeline.traces import aligning
from ridgeline.traces.collectives import Exchange
from ridgeline.traces.ledger import COMMUNICATION, NO_LAUNCH, NO_OP, OWNED, Ledger
from ridgeline.traces.places import PHASES

SIMILAR, SLACK_US = 1.5, 3.0  # the most that an op's time may differ from its twin's: a factor, and for each kernel
SIMILAR_IN_ALL = 1.2


@dataclass
class Kernels(Columns):
    name: Hashes
    grid: Hashes  # 0 if it isn't recorded
    lane: Ints
    start: Floats
    link: Floats
    length: Floats
    is_wanted: Flags
    kind: Ints  # of its op, as a position among the calls; -1 if that isn't known
    part: Ints  # its position among that op's kernels
    parts: Ints
    place: Hashes  # alike for twins that are in one module, between the same ops
    entry: Ints
    exchange: Ints


class Example(NamedTuple):
    """What is kept of an eager trace."""

    kernels: Kernels
    calls: list[Call]
    exchanges: list[Exchange]
    modules: list[str | None]  # of each entry
    phases: Ints


def example_of(ledger: Ledger) -> Example:
    ledger = adopt(ledger, None)
    module = pick(ledger.places.module, ledger.like, -1).tolist()
    modules = [ledger.places.modules[at] if at >= 0 else None for at in module]
    return Example(
        _kernels(ledger, np.zeros(len(ledger.spans), bool)), ledger.calls, ledger.exchanges, modules, _phases(ledger)
    )


def _phases(ledger: Ledger) -> Ints:
    own = np.array([PHASES.index(call.phase) if call.inferred else -1 for call in ledger.calls])[ledger.entries.kind]
    return np.where(own < 0, pick(ledger.places.phase, ledger.like, 0), own)


def adopt(ledger: Ledger, example: Example | None) -> Ledger:
    """First by the trace's own linked steps. A graph may run other sizes than they do, so it needs the example."""
    if len(ledger.tree.table.gpu):
        ledger = _adopt(ledger, ledger.spans.orphan == NO_LAUNCH, None)
        if example:
            ledger = _adopt(ledger, ledger.spans.orphan != OWNED, example)
    return ledger


def _kernels(ledger: Ledger, is_wanted: Flags) -> Kernels:
    table, spans, entries = ledger.tree.table, ledger.spans, ledger.entries
    name = np.array([hash(job.name) for job in table.jobs], int)[table.gpu.kind]
    parts = np.bincount(spans.entry, minlength=len(entries))
    order, part = np.lexsort((spans.start, spans.entry)), np.zeros(len(spans), int)
    part[order] = np.arange(len(spans)) - (np.cumsum(parts) - parts)[spans.entry[order]]
    # An adopted call is a copy of its twin's, and counts as that.
    recorded = {(call.op, call.name): at for at, call in enumerate(ledger.calls) if not call.inferred}
    kinds = [recorded.get((call.op, call.name), at) if call.inferred else at for at, call in enumerate(ledger.calls)]
    kind = np.array(kinds, int)[entries.kind]
    module = pick(ledger.places.module, ledger.like, -1)
    place = mix(module, np.roll(kind, 1), np.roll(kind, -1)) * np.uint64(len(table.python) > 0)
    # One that is known to have no op still counts against a match.
    is_known = ~is_wanted & np.isin(spans.orphan, (OWNED, NO_OP))
    return Kernels(
        name=mix(name),
        grid=table.grids,
        lane=spans.stream,
        start=spans.start,
        link=table.gpu.link,
        length=spans.end - spans.start,
        is_wanted=is_wanted,
        kind=np.where(is_known, kind[spans.entry], -1),
        part=part,
        parts=np.where(spans.orphan == OWNED, parts[spans.entry], 0),
        place=place[spans.entry],
        entry=spans.entry,
        exchange=spans.exchange,
    )


def _adopt(ledger: Ledger, is_wanted: Flags, example: Example | None) -> Ledger:
    if not is_wanted.any():
        return ledger
    own = all_ = _kernels(ledger, is_wanted)
    if example:
        all_ = Kernels.join(replace(own, kind=np.full(len(own), -1)), example.kernels)
    twin, is_placed = _match(all_, np.arange(len(all_)) >= len(own))
    found = np.flatnonzero(twin >= 0)
    found, first = _whole_ops(all_, found, twin)
    is_similar = _took_as_long(all_, found, twin[found], ledger.spans.sort[found] == COMMUNICATION)
    found, first = found[is_similar], first[is_similar]
    if not len(found):
        return ledger

    spans, calls = ledger.spans, [*ledger.calls]
    leader, kind, like = np.arange(len(ledger.entries)), ledger.entries.kind.copy(), ledger.like.copy()
    leader[spans.entry[found]] = spans.entry[first]
    heads = np.unique(first)
    theirs, entry = all_[twin[heads]], spans.entry[heads]
    source = np.where(is_placed[heads], theirs.entry, -1)
    how: Inference = "eager trace" if example else "twin"
    modules = [example.modules[at] if example and at >= 0 else None for at in source.tolist()]
    phases = (example.phases if example else _phases(ledger))[theirs.entry].tolist()
    numbers: dict[tuple[int, str | None, int], int] = {}
    keys = zip(theirs.kind.tolist(), modules, phases, strict=True)
    kind[entry] = [len(calls) + numbers.setdefault(key, len(numbers)) for key in keys]
    known = (example or ledger).calls
    calls += [replace(known[at], module=module, phase=PHASES[phase], inferred=how) for at, module, phase in numbers]
    if not example:
        like[entry] = pick(ledger.like, source, -1)
    spans.exchange[heads] = np.where(theirs.exchange < 0, -1, theirs.exchange + len(ledger.exchanges) * bool(example))
    spans.orphan[found] = OWNED
    ledger.exchanges += example.exchanges if example else []
    leader[_counted_already(ledger, Counter(kind[entry[spans.issued[heads] != -1]].tolist()), calls)] = -1
    return ledger.regrouped(calls, leader, kind, like)


def _match(kernels: Kernels, is_example: Flags) -> tuple[Ints, Flags]:
    """Each wanted kernel's twin, and whether that is in a known module.

    Streams keep their own order. Where that doesn't tell, as for collectives with one name, the order of issue may, or
    in a graph, which is issued at once, the order of time.
    """
    # ROCm gives a grid only with a launch, so a name's grids count only if all of its kernels have one.
    has_grid = ~np.isin(kernels.name, kernels.name[kernels.grid == 0])
    token = mix(kernels.name, kernels.grid * has_grid)
    label = np.where(kernels.kind < 0, -1, kernels.kind * len(kernels) + kernels.part)
    twin, is_placed = np.full(len(kernels), -1), np.zeros(len(kernels), bool)
    for major, part in (
        (kernels.lane, 2 * kernels.lane + is_example),
        (kernels.link, is_example),
        (kernels.start, is_example),
    ):
        if not (is_wanted := kernels.is_wanted & (twin < 0) & np.isin(token, token[label >= 0])).any():
            break
        order = np.lexsort((kernels.start, major, is_example))
        columns: tuple[Any, ...] = token, part.astype(int), label, kernels.place, is_wanted, has_grid
        found, placed = aligning.twins(*(column[order] for column in columns))
        twin[order[found >= 0]], is_placed[order[found >= 0]] = order[found[found >= 0]], placed[found >= 0]
    return twin, is_placed


def _whole_ops(kernels: Kernels, found: Ints, twin: Ints) -> tuple[Ints, Ints]:
    """Those that come with all the other kernels of their op, in order, and for each the first of those."""
    found = found[kernels.parts[twin[found]] > 0]
    found = found[np.lexsort((kernels.start[found], kernels.link[found], kernels.kind[twin[found]]))]
    theirs = kernels[twin[found]]
    goes_on = (np.diff(theirs.kind, prepend=-1) == 0) & (np.diff(theirs.part, prepend=-2) == 1)
    op = np.cumsum(~goes_on) - 1
    is_whole = np.bincount(op)[op] == theirs.parts
    return found[is_whole], found[~goes_on][op][is_whole]


def _took_as_long(kernels: Kernels, found: Ints, twin: Ints, is_collective: Flags) -> Flags:
    """Each kind of op's kernels together, and then all those with no grid to vouch for their size.

    A collective's time is mostly waiting, and says nothing.
    """
    kind, known, count = kernels.kind[twin], kernels[kernels.kind >= 0], max(0, kernels.kind.max()) + 1
    usual = totals(known.kind, known.length, count) / np.bincount(known.kind, minlength=count).clip(1)
    ours = totals(kind, kernels.length[found], count) / np.bincount(kind, minlength=count).clip(1)
    is_similar = (np.maximum(ours, usual) <= SIMILAR * np.minimum(ours, usual) + SLACK_US)[kind]
    is_unsized = (kernels.grid[found] == 0) & ~is_collective
    sums = ours[kind[is_unsized]].sum(), usual[kind[is_unsized]].sum()
    if max(sums) > SIMILAR_IN_ALL * min(sums) + SLACK_US / 3 * is_unsized.sum():
        return np.asarray(is_similar & ~is_unsized & ~is_collective)
    return np.asarray(is_collective | is_similar)


def _counted_already(ledger: Ledger, adopted: Counter[int], calls: list[Call]) -> list[int]:
    """A contraction that lost its kernels has an entry for its FLOPs. That gives way to the one that has them now."""
    owed = Counter[object]()
    for kind, count in adopted.items():
        owed[layer_key(calls[kind]).row[:1], calls[kind].cost] += count
    spare = []
    for entry in np.flatnonzero(flags(not call.timed for call in ledger.calls)[ledger.entries.kind]).tolist():
        call = ledger.calls[ledger.entries.kind[entry]]
        if owed[key := (layer_key(call).row[:1], call.cost)] > 0 and not ledger.entries.time[entry]:
            owed[key] -= 1
            spare.append(entry)
    return spare
