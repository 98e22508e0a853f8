"""Why a GPU had nothing to run, from what its host was doing meanwhile."""

import re
from typing import NamedTuple

import numpy as np

from ridgeline.arrays import Cover, Flags, Floats, flags, pick
from ridgeline.records import IdleCause
from ridgeline.records.timeline import Stalls
from ridgeline.traces.ledger import Ledger
from ridgeline.traces.table import STEP

LOADER = re.compile(r"data_?load", re.IGNORECASE)
LAUNCH_US = 100.0  # an idle GPU starts a kernel well within this
STALL_US = 2000.0  # under the profiler, Python can take a millisecond to issue an op
ALLOCATOR = re.compile(r"Malloc|Free|Alloc|HostRegister")


class Idle(NamedTuple):
    causes: dict[IdleCause, float]  # in microseconds
    waits_in: list[str]  # the ops in which the host waited longest for the GPU
    stalls: Stalls | None


def _stalls(ledger: Ledger, start: Floats, length: Floats) -> Stalls | None:
    if not (is_long := length > STALL_US).any():
        return None
    host, longest = ledger.tree.host, length.argmax()
    middle = start[longest] + length[longest] / 2
    is_marker = ledger.tree.named(lambda name: name.startswith(STEP))
    around = np.flatnonzero(
        (host.start <= middle) & (middle < host.end) & (host.length > length[longest] / 2) & ~is_marker
    )
    scope = ledger.tree.table.signatures[host.kind[around[host.length[around].argmin()]]].name if len(around) else None
    return Stalls(int(is_long.sum()), float(length[is_long].sum()) * 1e-6, float(length[longest]) * 1e-6, scope)


def on_cpu(ledger: Ledger, end: float) -> Idle:
    busy, loading = Cover.of(ledger.spans.start, ledger.spans.end), ledger.tree.host[ledger.tree.named(LOADER.search)]
    start, stop = np.append(0, busy.end), np.append(busy.start, end)
    return Idle({}, [], _stalls(ledger, start, stop - start - Cover.of(loading.start, loading.end).within(start, stop)))


def explain(ledger: Ledger, here: Flags, end: float, start: float = 0, host_end: float = np.inf) -> Idle:
    """Of a GPU. The host's waits count only before `host_end`."""
    tree, table, spans = ledger.tree, ledger.tree.table, ledger.spans
    busy = Cover.of(spans.start[here], spans.end[here])
    gap_start, gap_end = np.append(0, busy.end).clip(start, end), np.append(busy.start, end).clip(start, end)
    length = (gap_end - gap_start).clip(0)
    # The host answers only for the part of a gap before it had issued the next kernel.
    issued = np.append(spans.ready[here][busy.opener], np.nan)
    queued = queued_at(issued, gap_start, gap_end)
    before = (queued - gap_start).clip(0)

    def during(start: Floats, stop: Floats) -> Floats:
        return Cover.of(start, stop).within(gap_start, queued)

    loading = tree.host[tree.named(LOADER.search)]
    allocating = table.api[flags(map(ALLOCATOR.search, table.api_names))[table.api.kind]]
    data = during(loading.start, loading.end)
    allocation = np.minimum(during(allocating.start, allocating.end), before - data).clip(0)
    waits = np.flatnonzero(blocking(ledger) & (table.api.start < host_end))
    waiting = np.minimum(during(table.api.start[waits], table.api.end[waits]), before - data - allocation).clip(0)
    unexplained = (before - data - allocation - waiting).clip(0) * (issued > gap_start)

    # A wait also costs the host the lead that it had, so it is blamed for that much of the idle time that follows.
    lead = busy.within(table.api.start[waits], table.api.end[waits])
    lost = np.bincount(np.searchsorted(gap_end, table.api.end[waits]), lead, len(length) + 1)[:-1]
    stretch = np.cumsum(lost > 0)
    sync = float(np.minimum(np.bincount(stretch, unexplained), np.bincount(stretch, lost)).sum())

    causes: dict[IdleCause, float] = {
        "launch": max(0.0, float(unexplained.sum()) - sync),
        "sync": sync + float(waiting.sum()),
        "data": float(data.sum()),
        "allocation": float(allocation.sum()),
    }
    causes["other"] = max(0.0, float(length.sum()) - sum(causes.values()))
    op = pick(tree.host.kind, pick(ledger.root, tree.caller[waits], -1), -1)
    by_name: dict[str, float] = {}
    for kinds, names, which in (
        (op, [s.name for s in table.signatures], op >= 0),
        (table.api.kind[waits], table.api_names, op < 0),
    ):
        for kind in np.flatnonzero(totals := np.bincount(kinds[which], table.api.length[waits][which] + 1)):
            by_name[names[kind]] = by_name.get(names[kind], 0) + totals[kind]
    waits_in = sorted(by_name, key=by_name.__getitem__, reverse=True)[:3]
    return Idle(causes, waits_in, _stalls(ledger, gap_start, (unexplained - lost).clip(0)))


def queued_at(issued: Floats, start: Floats, end: Floats) -> Floats:
    """When in each gap the kernel that ends it was ready. If that isn't known, its end."""
    return np.where(np.isnan(issued), end, issued.clip(start, end))


def unseen(ledger: Ledger, here: Flags) -> float:
    """How long the first event waited after its launch. A profiler may leave out earlier launches' work."""
    spans = ledger.spans[here]
    first = spans.start.argmin()
    wait = spans.start[first] - max(0.0, spans.ready[first])
    return float(wait) if spans.ready[first] >= 0 and wait > LAUNCH_US else 0.0


def latency(ledger: Ledger, here: Flags) -> float:
    """All that an idle GPU took to start the kernels that it was given, where that is no longer than usual."""
    spans = ledger.spans[here]
    busy = Cover.of(spans.start, spans.end)
    waits = (busy.start - spans.ready[busy.opener])[spans.ready[busy.opener] > np.append(0, busy.end)[:-1]]
    return float(waits[(waits > 0) & (waits <= LAUNCH_US)].sum())


def blocking(ledger: Ledger) -> Flags:
    """API calls that wait for the GPU. A copy does if it is over by the time that the call returns."""
    table, launch = ledger.tree.table, ledger.tree.launch
    blocks = flags("Synchronize" in name for name in table.api_names)[table.api.kind]
    copies = pick(flags("Memcpy" in name for name in table.api_names)[table.api.kind], launch, False)
    blocks[launch[copies & (table.gpu.end <= pick(table.api.end, launch, 0))]] = True
    return blocks
