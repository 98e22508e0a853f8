"""Lines two profiles up, a layer at a time."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ridgeline.arrays import Flags, Floats, Ints
from ridgeline.cost.rows import INDEX
from ridgeline.records import BETWEEN_OPS, Layer, Profile, Row, Samples
from ridgeline.records.samples import sampled_steps

GROUPS = 5  # of steps. How their bests differ shows how far a best can be trusted.
ENGINES = ("vllm::", "_vllm_", "sglang::")
IDLE = "(GPU idle)"
# Rows that lean on the same part of the machine drift together.
KINDS = ("compute", "cache", "memory", "overhead")


class Key(NamedTuple):
    row: tuple[object, ...]
    module: str | None


Layers = dict[Key, tuple[Row, Layer]]


@dataclass
class Side:
    """One profile's layers, in the pair's order. A layer that it lacks has no time."""

    present: Flags
    calls: Floats
    time_s: Floats
    samples_s: Floats  # a layer by a sample
    totals_s: Floats  # the step's time in each sample
    step_s: float


@dataclass
class Pair:
    keys: list[Key]
    rows: list[Row]  # for each key, the row that it is in
    kind: Ints
    on_gpu: bool
    old: Side
    new: Side


def is_gpu(profile: Profile) -> bool:
    return profile.timelines[0].device is not None if profile.timelines else bool(profile.kernel_s)


def has_one_step(*profiles: Profile) -> bool:
    return any(len(profile.samples.times_s) == 1 for profile in profiles)


def _idle_row(profile: Profile) -> Row:
    """A trace's rows are only GPU work, and a slowdown can as well lie between them."""
    spans = [timeline.steps if profile.steps and timeline.steps else [timeline.total] for timeline in profile.timelines]
    idle_s = np.array([np.mean([span.idle_s for span in alike]) for alike in zip(*spans, strict=False)])
    layer = Layer(None, 1, 0.0, Samples(idle_s[sampled_steps(len(idle_s))].tolist()))
    unknown: Any = dict.fromkeys(("module", "shapes", "floor_s", "recoverable_s", "flops", "matmul_flops", "bytes"))
    return Row(op=IDLE, calls=1, time_s=0.0, bound="overhead", layers=[layer], **unknown)


def _naming(profile: Profile) -> str | None:
    """A live run names modules by attribute. A trace names them by class, if at all."""
    if not profile.is_trace:
        return "attribute"
    return "class" if profile.has_modules else None


def _rows(profile: Profile) -> list[Row]:
    return [*profile.rows, *([_idle_row(profile)] if profile.is_trace and is_gpu(profile) else [])]


def _identity(row: Row) -> tuple[object, ...]:
    # tf32 is how an fp32 op ran, not what was asked for.
    dtype = "fp32" if row.dtype == "tf32" else row.dtype
    # An engine's op has the dtype of its operands, or with --model of its arithmetic.
    return row.op, row.phase, tuple(map(tuple, row.shapes or ())), None if row.op.startswith(ENGINES) else dtype


def _layers_of(row: Row) -> list[Layer]:
    return row.layers or [Layer(row.module, row.calls, row.time_s, Samples([]))]


def _layers(profile: Profile) -> Layers:
    found: Layers = {}
    for row in _rows(profile):
        identity = (*_identity(row), row.module and INDEX.sub("*", row.module))
        for layer in _layers_of(row):
            if layer.time_s or row.op == IDLE:
                key = Key(identity, layer.module)
                if key in found and (row.flops is None) != (found[key][0].flops is None):
                    key = Key((*identity, row.flops is None), layer.module)
                # The calls of an op that were inferred, and those that were recorded, are one layer.
                found[key] = (
                    (found[key][0], _joined(layer.module, [found[key][1], layer])) if key in found else (row, layer)
                )
    return found


def _joined(module: str | None, parts: list[Layer]) -> Layer:
    times_s = [sum(alike) for alike in zip(*(part.samples.times_s for part in parts), strict=False)]
    return Layer(module, sum(part.calls for part in parts), sum(part.time_s for part in parts), Samples(times_s))


def _across_modules(old: Profile, new: Profile) -> list[Layers]:
    """Where the two name modules differently, each op's calls on one set of shapes are taken together."""
    # A trace may lack an uncosted op's shapes or dtype.
    vague = {(row.op, row.phase) for each in (old, new) if each.is_trace for row in each.rows if row.is_uncosted}
    groups: dict[tuple[object, ...], tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, profile in enumerate((old, new)):
        for row in _rows(profile):
            op = (BETWEEN_OPS if row.op == IDLE else row.op, row.phase)
            groups[op if op in vague or op[0] == BETWEEN_OPS else _identity(row)][side].append(row)
    found: list[Layers] = [{}, {}]
    for identity, sides in groups.items():
        named = sides[old.is_trace and _naming(new) is not None]
        key = Key(identity, named[0].module if len(named) == 1 else None)
        for layers, rows in zip(found, sides, strict=True):
            if parts := [layer for row in rows for layer in _layers_of(row)]:
                layers[key] = rows[0], _joined(key.module, parts)
    return found


def _side(profile: Profile, layers: Layers, keys: list[Key]) -> Side:
    count = max((len(layer.samples.times_s) for _, layer in layers.values()), default=0) or 1
    calls, time_s, samples_s = np.zeros(len(keys)), np.zeros(len(keys)), np.zeros((len(keys), count))
    steps = (profile.steps or 1) * len(profile.timelines) if profile.is_trace else 1
    for at, key in enumerate(keys):
        if key in layers:
            layer = layers[key][1]
            calls[at], time_s[at] = layer.calls / steps, layer.time_s / steps
            samples_s[at] = np.resize(layer.samples.times_s or time_s[at], count)  # some steps may lack it
    present = np.array([key in layers for key in keys], bool)
    if is_gpu(profile) and profile.is_trace:  # streams overlap, so the rows don't add up to the step
        walls_s = np.array(profile.samples.times_s)[sampled_steps(len(profile.samples.times_s))]
        totals_s = walls_s if len(walls_s) == count else samples_s.sum(axis=0)
        return Side(present, calls, np.median(samples_s, axis=1), samples_s, totals_s, profile.samples.median_s)
    # Neighbours and page faults come and go, and only ever add time. A layer's best is what its code decides.
    bests_s = np.stack([samples_s[:, first::GROUPS].min(axis=1) for first in range(min(count, GROUPS))], axis=1)
    time_s = bests_s.min(axis=1)
    return Side(present, calls, time_s, bests_s, bests_s.sum(axis=0), float(time_s.sum()) or profile.samples.median_s)


def _kind(row: Row, on_gpu: bool) -> str:
    if row.op in (BETWEEN_OPS, IDLE):
        return "overhead"
    if row.bound == "overhead" and on_gpu:
        return "cache"  # a tiny kernel's own time is still the GPU's, and doesn't follow the host's speed
    if row.bound == "memory" and row.level in ("L1", "L2"):
        return "cache"
    return row.bound or ("compute" if row.matmul_flops else "memory")


def pair(old: Profile, new: Profile) -> Pair:
    before, after = map(_layers, (old, new)) if _naming(old) == _naming(new) else _across_modules(old, new)
    keys = list(before | after)
    rows = [(before.get(key) or after[key])[0] for key in keys]
    kinds = [KINDS.index(_kind(row, is_gpu(old))) for row in rows]
    return Pair(keys, rows, np.array(kinds, int), is_gpu(old), _side(old, before, keys), _side(new, after, keys))
