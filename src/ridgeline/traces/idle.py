"""Why a GPU had nothing to run, from what its host was doing meanwhile."""

import re

import numpy as np

from ridgeline.arrays import Cover, Flags, Floats, flags, pick
from ridgeline.records import IdleCause
from ridgeline.traces.ledger import Ledger

LOADER = re.compile(r"data_?load", re.IGNORECASE)
ALLOCATOR = re.compile(r"Malloc|Free|Alloc|HostRegister")


def explain(
    ledger: Ledger, here: Flags, end: float, start: float = 0, host_end: float = np.inf
) -> tuple[dict[IdleCause, float], list[str]]:
    """Idle microseconds by cause, and the ops in which the host waited longest for the GPU before `host_end`."""
    tree, table, spans = ledger.tree, ledger.tree.table, ledger.spans
    busy = Cover.of(spans.start[here], spans.end[here])
    gap_start, gap_end = np.append(0, busy.end).clip(start, end), np.append(busy.start, end).clip(start, end)
    length = (gap_end - gap_start).clip(0)
    # The host was late if it was still issuing the next kernel once the gap had opened.
    issued = np.append(spans.ready[here][busy.opener], np.nan)
    late, queued = issued > gap_start, issued <= gap_start

    def during(start: Floats, stop: Floats) -> Floats:
        return Cover.of(start, stop).within(gap_start, gap_end) * ~queued

    loading = tree.host[tree.named(LOADER.search)]
    allocating = table.api[flags(map(ALLOCATOR.search, table.api_names))[table.api.kind]]
    data = during(loading.start, loading.end)
    allocation = np.minimum(during(allocating.start, allocating.end), length - data).clip(0)
    waits = np.flatnonzero(blocking(ledger) & (table.api.start < host_end))
    waiting = np.minimum(during(table.api.start[waits], table.api.end[waits]), length - data - allocation).clip(0)
    unexplained = (length - data - allocation - waiting).clip(0) * late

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
    return causes, sorted(by_name, key=by_name.__getitem__, reverse=True)[:3]


def blocking(ledger: Ledger) -> Flags:
    """API calls that wait for the GPU. A copy does if it is over by the time that the call returns."""
    table, launch = ledger.tree.table, ledger.tree.launch
    blocks = flags("Synchronize" in name for name in table.api_names)[table.api.kind]
    copies = pick(flags("Memcpy" in name for name in table.api_names)[table.api.kind], launch, False)
    blocks[launch[copies & (table.gpu.end <= pick(table.api.end, launch, 0))]] = True
    return blocks
