"""Adds up a trace's calls, which repeat step after step, and gives each kind its floor."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ridgeline.arrays import Ints, Runs, flags, minima, mix, pick
from ridgeline.cost.calls import FUSABLE, Call
from ridgeline.cost.floors import Floor, call_floor
from ridgeline.cost.registry import qualified
from ridgeline.cost.residency import Traffic, persistent_bytes
from ridgeline.cost.rows import LayerKey, Scored, layer_key
from ridgeline.cost.traffic import FREE
from ridgeline.records import COLLECTIVE, Hardware, Samples
from ridgeline.records.samples import sampled_steps
from ridgeline.traces.ledger import Ledger
from ridgeline.traces.origins import Origins
from ridgeline.traces.places import PHASES
from ridgeline.traces.timeline import US, Steps, entry_steps

MAX_CHAIN_CALLS = 64
REPEATS_AN_OPERAND = qualified("mul mul_ addcmul addcmul_ dot vdot cat stack")  # as in x * x, or rotary's two halves
ON_SINGLE_TENSORS = re.compile(r"aten::(?!_foreach|_fused)")


def floors_of(ledger: Ledger, steps: Steps, hardware: Hardware | None) -> tuple[list[Floor | None], set[str]]:
    """Each kind of call's floor, and the ops whose floors count fewer bytes than their rows do."""
    entries, persistent = ledger.entries, np.array([persistent_bytes(call) for call in ledger.calls], float)
    working_set = float(persistent[entries.kind].sum()) / max(1, len(steps.names))
    fastest_s = minima(entries.kind, np.where(entries.time > 0, entries.time * US, np.inf), len(ledger.calls))

    def floor_of(call: Call, nbytes: int) -> Floor | None:
        traffic = Traffic.of(call.name, call.family, nbytes, min(nbytes, persistent_bytes(call)), working_set)
        return call_floor(call, traffic.accesses(), hardware) if hardware else None

    floors, doubted = [floor_of(call, (call.cost or FREE).bytes) for call in ledger.calls], set()
    for kind, (call, floor) in enumerate(zip(ledger.calls, floors, strict=True)):
        if least := _fewer_bytes(call, too_fast=floor is not None and fastest_s[kind] < floor.memory_s):
            floors[kind] = floor_of(call, least)
            doubted.add(call.name.removeprefix("aten::"))
        elif floor and call.family == COLLECTIVE and fastest_s[kind] < floor.time_s:
            floors[kind] = None  # its links or its group aren't what they were taken for
        elif floor and call.cost and call.family == "compiled" and call.op.output and fastest_s[kind] < floor.memory_s:
            floors[kind] = floor_of(call, call.cost.bytes - call.op.output.nbytes)  # it didn't work in place after all
    return floors, doubted


def _fewer_bytes(call: Call, *, too_fast: bool) -> int | None:
    """A trace has no addresses, so operands that look alike may be one. An old one's may each be a broadcast."""
    is_likely = call.name in REPEATS_AN_OPERAND and call.phase != "backward"  # there, one factor is a gradient
    if not (call.cost and (is_likely or (too_fast and ON_SINGLE_TENSORS.match(call.name)))):
        return None
    reads = {t for t in call.cost.reads if t.strides or not too_fast}
    return least if (least := sum(t.nbytes for t in (*reads, *call.cost.writes))) < call.cost.bytes else None


def score(
    ledger: Ledger, steps: Steps, floors: Sequence[Floor | None], origins: Origins
) -> tuple[list[Scored], dict[LayerKey, Samples]]:
    """Elementwise calls stay in order behind the call that they follow, so that findings can see their chains."""
    entries, places = ledger.entries, ledger.places
    module, phase = pick(places.module, ledger.like, -1), pick(places.phase, ledger.like, 0)
    follows = flags(call.family in (*FUSABLE, "norm", "view") for call in ledger.calls)[entries.kind]
    position = np.arange(len(follows))
    since = position - np.maximum.accumulate(np.where(follows, 0, position))
    runs = Runs.of(since % MAX_CHAIN_CALLS == 0, mix(entries.kind, module, phase, origins.of_entries))
    counts = np.bincount(runs.slot)
    example = np.zeros(len(counts), int)
    example[runs.slot] = position

    columns = (entries.kind, module, phase, origins.of_entries)
    identities = list(zip(*(column[example].tolist() for column in columns), strict=True))
    placed: dict[tuple[int, ...], tuple[Call, LayerKey]] = {}
    for kind, at, stage, origin in dict.fromkeys(identities):
        path, site = places.modules[at] if at >= 0 else None, origins.site(origin)
        call = ledger.calls[kind]
        call = replace(
            call, module=call.module or path, phase=call.phase if call.inferred else PHASES[stage], site=site
        )
        placed[kind, at, stage, origin] = call, layer_key(call)
    step = entry_steps(ledger, steps)
    parts = entries.time, (entries.time - ledger.counted).clip(0), ledger.counted * (step >= 0)
    sums_s = ((np.bincount(runs.slot, part) * US).tolist() for part in parts)
    scored = [
        Scored(*placed[identity], floors[identity[0]], time_s, count, overlapped_s, in_steps_s)
        for identity, count, time_s, overlapped_s, in_steps_s in zip(identities, counts.tolist(), *sums_s, strict=True)
    ]
    return scored, _samples(ledger, steps, scored, runs.slot, step)


def _samples(ledger: Ledger, steps: Steps, scored: Sequence[Scored], slot: Ints, step: Ints) -> dict[LayerKey, Samples]:
    """Each layer's time in each step, or in some evenly spread ones. With no steps, the trace is the one sample."""
    entries, count = ledger.entries, len(steps.names)
    kept = sampled_steps(max(1, count))
    column = np.full(max(1, count), -1)
    column[kept] = np.arange(len(kept))
    step = pick(column, step, -1)
    layers: dict[LayerKey, int] = {}
    layer = np.array([layers.setdefault(item.key, len(layers)) for item in scored], int)[slot]
    cells = np.bincount((layer * len(kept) + step)[step >= 0], entries.time[step >= 0], len(layers) * len(kept))
    table = (cells.reshape(-1, len(kept)).round(3) * US).round(9)
    return dict(zip(layers, map(Samples, table.tolist()), strict=True))
