"""Groups calls into rows: by op, shapes and module, with repeated layers folded together."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ridgeline.records import BETWEEN_OPS, Bound, Layer, Phase, Row, Samples, Work
from ridgeline.roofline.floors import Floor
from ridgeline.trace.calls import Call

# What it costs merely to issue an op. One whose floor is lower is bound by that, whatever it computes.
ISSUE_S = 2e-6
MOST_SHAPES = 8  # an optimizer's op can take a thousand tensors
INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


class RowKey(NamedTuple):
    op: str
    pattern: str | None  # the module's path with its layer numbers starred
    phase: Phase
    shapes: tuple[tuple[int, ...], ...] | None
    dtype: str | None
    costed: bool


class LayerKey(NamedTuple):
    row: RowKey
    module: str | None


@dataclass(slots=True)
class Scored:
    """A call, with its time and its floor."""

    call: Call
    key: LayerKey
    floor: Floor | None
    time_s: float = 0.0


def layer_key(call: Call) -> LayerKey:
    if call.name == BETWEEN_OPS:
        return LayerKey(RowKey(BETWEEN_OPS, None, "forward", (), None, True), call.module)
    tensors = call.op.tensors()
    shapes = None if call.op.args is None else tuple(t.shape for t in tensors[:MOST_SHAPES])
    dtype = (call.cost and call.cost.dtype) or (tensors[0].dtype if tensors else None)
    pattern = call.module and INDEX.sub("*", call.module)
    return LayerKey(RowKey(call.name, pattern, call.phase, shapes, dtype, call.cost is not None), call.module)


def fold(modules: Iterable[str | None]) -> str | None:
    """One name for repeated layers: `*` stands where their paths differ."""
    paths = [module.split(".") for module in modules if module]
    columns = zip(*paths, strict=False)
    return ".".join(parts[0] if len(set(parts)) == 1 else "*" for parts in columns) or None


def build_rows(scored: Sequence[Scored], samples: Mapping[LayerKey, Samples]) -> dict[RowKey, Row]:
    """Rows in order of recoverable time."""
    groups: dict[RowKey, list[Scored]] = defaultdict(list)
    for item in scored:
        groups[item.key.row].append(item)
    rows = {key: _row(key, group, samples) for key, group in groups.items()}
    return dict(sorted(rows.items(), key=lambda pair: _rank(pair[1]), reverse=True))


def _rank(row: Row) -> tuple[float, float]:
    return (row.recoverable_s or 0, row.time_s)


def _row(key: RowKey, group: Sequence[Scored], samples: Mapping[LayerKey, Samples]) -> Row:
    layers: dict[LayerKey, list[float]] = defaultdict(list)
    for item in group:
        layers[item.key].append(item.time_s)
    between = key.op == BETWEEN_OPS
    work = sum((item.call.cost for item in group if item.call.cost), Work()) if key.costed else None
    floors = [item.floor for item in group if item.floor]
    time_s = sum(item.time_s for item in group)
    floor_s = sum(floor.time_s for floor in floors) if len(floors) == len(group) else None
    return Row(
        op=key.op,
        module=None if between else fold(layer.module for layer in layers),
        phase=key.phase,
        family=max(group, key=lambda item: item.time_s).call.family,
        shapes=None if key.shapes is None else [list(shape) for shape in key.shapes],
        dtype=key.dtype,
        calls=1 if between else len(group),
        time_s=time_s,
        floor_s=floor_s,
        recoverable_s=None if floor_s is None else max(0.0, time_s - floor_s),
        flops=work.flops if work else None,
        matmul_flops=work.matmul_flops if work else None,
        bytes=work.bytes if work else None,
        bound=None if floor_s is None else _bound(floors),
        level=max(floors, key=lambda floor: floor.memory_s).level if floors else None,
        layers=[Layer(layer.module, len(times), sum(times), samples[layer]) for layer, times in layers.items()],
    )


def _bound(floors: Sequence[Floor]) -> Bound:
    limits: dict[Bound, float] = {
        "overhead": ISSUE_S * len(floors),
        "compute": sum(floor.compute_s for floor in floors),
        "memory": sum(floor.memory_s for floor in floors),
    }
    return max(limits, key=limits.__getitem__)
