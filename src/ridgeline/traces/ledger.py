"""Every call in a trace, with its time: GPU time where there is any, else the host's."""

from dataclasses import dataclass, replace

import numpy as np

from ridgeline.arrays import Columns, Cover, Flags, Floats, Ints, flags, pick, totals
from ridgeline.cost import Cost
from ridgeline.cost.calls import Call, Group
from ridgeline.cost.device_work import LEAVES_THE_DEVICE, SCOPES, named_call
from ridgeline.cost.traffic import FREE
from ridgeline.records import BETWEEN_OPS, COLLECTIVE, Kernel, Tensor
from ridgeline.records.profile import BY_NAME, CONTRACTIONS, TRANSFER
from ridgeline.traces import collectives, masks, operators
from ridgeline.traces.collectives import Exchange
from ridgeline.traces.places import Places, locate
from ridgeline.traces.table import COPY, KERNEL, Job
from ridgeline.traces.tree import Tree

COMPUTE, COMMUNICATION, COPYING = range(3)
OWNED, IN_A_GRAPH, NO_LAUNCH, NO_OP = range(-1, 3)  # the others are positions in BY_NAME


@dataclass
class Entries(Columns):
    """One for each call."""

    kind: Ints  # a position in Ledger.calls
    event: Ints  # the host event that it belongs to, if any
    time: Floats
    start: Floats


@dataclass
class Spans(Columns):
    """What kept a device busy."""

    sort: Ints  # COMPUTE, COMMUNICATION or COPYING
    device: Ints
    stream: Ints
    start: Floats
    end: Floats
    issued: Floats  # when the host began to ask for it; negative if before the trace, NaN if unknown
    exchange: Ints  # for communication, a position in Ledger.exchanges
    ready: Floats  # on a GPU, when the host had finished asking
    entry: Ints  # on a GPU, the call that it is part of
    orphan: Ints  # why no op stands behind it, or OWNED


@dataclass
class Ledger:
    tree: Tree
    places: Places
    root: Ints  # for each host event, the outermost op around it
    calls: list[Call]
    entries: Entries
    spans: Spans
    exchanges: list[Exchange]
    counted: Floats  # each entry's part of the busy time, in which a moment counts once however much ran in it
    like: Ints  # for each entry, the host event whose module and line it has

    def regrouped(self, calls: list[Call], leader: Ints, kind: Ints, like: Ints) -> "Ledger":
        """Each entry joins its leader, which has that kind. One whose leader is -1 has no time, and is dropped."""
        entries, is_kept = self.entries, leader == np.arange(len(leader))
        to, count = (np.cumsum(is_kept) - 1)[leader], int(is_kept.sum())
        time, counted = (totals(to[leader >= 0], each[leader >= 0], count) for each in (entries.time, self.counted))
        joined = Entries(kind[is_kept], entries.event[is_kept], time, entries.start[is_kept])
        spans = replace(self.spans, entry=to[self.spans.entry])
        return replace(self, calls=calls, entries=joined, spans=spans, counted=counted, like=like[is_kept])


def build(tree: Tree) -> Ledger:
    masks.rename(tree)
    return (_on_gpu if tree.table.gpu else _on_cpu)(tree, locate(tree))


def _kernel_call(job: Job, family: str) -> Call:
    if job.category == KERNEL:
        return named_call(job.name, family)
    family = TRANSFER if LEAVES_THE_DEVICE.match(job.name) else job.category
    if job.bytes is None or (nbytes := int(job.bytes)) < 0:
        return named_call(job.name, family)
    read = nbytes if family == COPY else 0
    return named_call(job.name, family, Cost(bytes=nbytes) if family == TRANSFER else Cost.of_bytes(read, nbytes))


def exchange_call(exchange: Exchange, kernel: str | None = None) -> Call:
    kernels = [Kernel(kernel, 0.0, 0.0)] if kernel else []
    if exchange.bytes is None:
        return named_call(kernel or exchange.op, COLLECTIVE, None, kernels)
    call = named_call(exchange.op, COLLECTIVE, Cost(bytes=exchange.bytes), kernels)
    call.op.args = [Tensor((exchange.bytes,), "uint8")]  # so that each size has its row
    return replace(call, group=Group(exchange.ranks, exchange.members) if exchange.ranks else None)


def _on_gpu(tree: Tree, places: Places) -> Ledger:
    table, host, gpu = tree.table, tree.host, tree.table.gpu
    talks = flags(map(collectives.is_collective, table.jobs))[gpu.kind]
    replayed = pick(flags("Graph" in name for name in table.api_names)[table.api.kind], tree.launch, False)
    owned = (tree.launcher >= 0) & ~(talks | replayed)
    ops = operators.find(tree, places, owned)
    head = np.where(owned, pick(ops.head, tree.launcher, -1), -1)
    kind = pick(ops.kind, head, -1)
    # A trace gives a transfer's size, which beats having no cost at all.
    sized = pick(flags(call.cost and call.cost.bytes for call in ops.calls), kind, False)
    transfers = flags(LEAVES_THE_DEVICE.match(job.name) for job in table.jobs)[gpu.kind]
    owned = ~pick(flags(call.name in SCOPES for call in ops.calls), kind, True) & (sized | ~transfers)
    calls = list(ops.calls)

    # A contraction whose kernels aren't in the trace still has its FLOPs.
    is_head: Flags = ops.head == np.arange(len(host))
    counted = pick(flags(call.family in CONTRACTIONS and call.cost for call in calls), ops.kind, False)
    heads = np.flatnonzero(is_head & (counted | (np.bincount(head[owned], minlength=len(host)) > 0)))
    times = totals(head[owned], gpu.length[owned], len(host))
    by_op = Entries(ops.kind[heads], heads, times[heads], host.start[heads])

    exchanges, exchange = collectives.describe(tree, tree.launcher[talks], gpu.kind[talks])
    by_exchange = Entries(len(calls) + exchange, tree.launcher[talks], gpu.length[talks], gpu.start[talks])
    kernels = dict(zip(exchange.tolist(), gpu.kind[talks].tolist(), strict=True))
    calls += [exchange_call(each, table.jobs[kernels[at]].name) for at, each in enumerate(exchanges)]

    rest = ~(owned | talks)
    orphan = np.where(replayed, IN_A_GRAPH, np.where((tree.launch >= 0) | (tree.launcher >= 0), NO_OP, NO_LAUNCH))
    orphan[owned] = OWNED
    orphan[np.flatnonzero(talks)[flags(each.bytes is not None for each in exchanges)[exchange]]] = OWNED
    distinct, which = np.unique(gpu.kind[rest] * 3 + orphan[rest], return_inverse=True)
    by_name = Entries(len(calls) + which, tree.launcher[rest], gpu.length[rest], gpu.start[rest])
    calls += [_kernel_call(table.jobs[key // 3], BY_NAME[key % 3]) for key in distinct.tolist()]

    sort = np.where(talks, COMMUNICATION, np.where(table.is_kernel(), COMPUTE, COPYING))
    issued = np.where(tree.launch >= 0, pick(table.api.start, tree.launch, 0), pick(host.start, tree.launcher, np.nan))
    # Correlation ids only rise, so work with a lower one than any launch was issued before recording began.
    if (numbered := table.api.link[table.api.link >= 0]).size:
        issued[(gpu.link > 0) & (gpu.link < numbered.min())] = -1
    ready = np.where(tree.launch >= 0, pick(table.api.end, tree.launch, np.nan), issued)
    entry = np.searchsorted(heads, head)
    entry[talks], entry[rest] = len(heads) + np.arange(talks.sum()), len(heads) + talks.sum() + np.arange(rest.sum())
    device = table.device_of[gpu.thread]
    spans = Spans(sort, device, gpu.thread, gpu.start, gpu.end, issued, np.full(len(gpu), -1), ready, entry, orphan)
    spans.exchange[talks] = exchange
    entries = Entries.join(by_op, by_exchange, by_name)
    alone = totals(entry, _exposed(spans, sort), len(entries))
    return Ledger(tree, places, ops.root, calls, entries, spans, exchanges, alone, entries.event)


def _on_cpu(tree: Tree, places: Places) -> Ledger:
    host, parent = tree.host, tree.parent
    ops = operators.find(tree, places, np.zeros(0, bool))
    own = (host.length - totals(parent[parent >= 0], host.length[parent >= 0], len(host))).clip(0)
    inside = ops.head >= 0
    heads = np.flatnonzero(ops.head == np.arange(len(host)))
    by_op = Entries(ops.kind[heads], heads, totals(ops.head[inside], own[inside], len(host))[heads], host.start[heads])

    talks = tree.named(lambda name: name.startswith(collectives.CPU_SCOPES)) & ~inside
    events = np.flatnonzero(talks)
    exchanges, exchange = collectives.describe(tree, events, np.full(len(events), -1))
    by_exchange = Entries(len(ops.calls) + exchange, events, own[events], host.start[events])
    calls = [*ops.calls, *map(exchange_call, exchanges), named_call(BETWEEN_OPS, None, FREE)]

    covered, scopes = Cover.of(host.start, host.end), np.flatnonzero(~(inside | talks))
    gaps = covered.start[1:] - covered.end[:-1]
    by_scope = Entries(np.full(len(scopes), len(calls) - 1), scopes, own[scopes], host.start[scopes])
    by_gap = Entries(np.full(len(gaps), len(calls) - 1), np.full(len(gaps), -1), gaps, covered.end[:-1])

    copies = pick(flags(call.family == "copy" for call in ops.calls), ops.kind, False)
    sort = np.where(talks, COMMUNICATION, np.where(copies, COPYING, COMPUTE))
    none = np.full(len(host), -1)
    spans = Spans(sort, none + 1, host.thread, host.start, host.end, host.start, none.copy(), none * np.nan, none, none)
    spans.exchange[talks] = exchange
    is_span = (ops.root == np.arange(len(host))) | talks
    spans, entries = spans[is_span], Entries.join(by_op, by_exchange, by_scope, by_gap)

    # Where threads work side by side, a moment goes to the one with the most to do.
    busiest = totals(spans.stream, (spans.end - spans.start) * (spans.sort != COMMUNICATION), 1).argmax()
    exposed, outer = np.zeros(len(host)), np.where(talks, np.arange(len(host)), ops.root)
    exposed[is_span] = _exposed(spans, (spans.sort == COMMUNICATION) * 2 + (spans.stream != busiest))
    whole = totals(outer[outer >= 0], own[outer >= 0], len(host))
    counted = own * pick(exposed / np.where(whole > 0, whole, 1), outer, 0)
    by_head = totals(ops.head[inside], counted[inside], len(host))[heads]
    alone = np.concatenate([by_head, counted[events], np.zeros(len(scopes) + len(gaps))])
    return Ledger(tree, places, ops.root, calls, entries, spans, exchanges, alone, entries.event)


def _exposed(spans: Spans, rank: Ints) -> Floats:
    """Each moment on a device goes to the span of the lowest rank, and of those to the one that began first."""
    exposed = np.zeros(len(spans))
    lane = spans.device * (rank.max(initial=0) + 1) + rank
    for first in np.unique(lane, return_index=True)[1].tolist():
        at = np.flatnonzero(lane == lane[first])
        at = at[np.argsort(spans.start[at], kind="stable")]
        end = spans.end[at]
        start = np.clip(np.append(0, np.maximum.accumulate(end)[:-1]), spans.start[at], end)
        before = (spans.device == spans.device[first]) & (rank < rank[first])
        exposed[at] = end - start - Cover.of(spans.start[before], spans.end[before]).within(start, end)
    return exposed.clip(0)
