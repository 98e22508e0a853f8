"""Groups calls into rows: by op, shapes and module, with repeated layers folded together."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from ridgeline.cost.calls import Call
from ridgeline.cost.floors import Floor
from ridgeline.cost.kernel_names import role_among
from ridgeline.cost.layouts import strided_elements
from ridgeline.cost.registry import CPP_KERNEL
from ridgeline.cost.residency import persistent_bytes
from ridgeline.cost.rules import own
from ridgeline.grouping import grouped
from ridgeline.records import BETWEEN_OPS, COLLECTIVE, Bound, Layer, Phase, Row, Samples, Site
from ridgeline.records.contractions import Contraction
from ridgeline.records.profile import Inference, short_name

# What it costs merely to issue an op. One whose floor is lower is bound by that, whatever it computes.
ISSUE_S = 2e-6
MAX_SHAPES = 8  # an optimizer's op can take a thousand tensors
MAX_KERNELS = 4
INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


class RowKey(NamedTuple):
    op: str
    pattern: str | None  # the module's path with its layer numbers starred
    phase: Phase
    shapes: tuple[tuple[int, ...], ...] | None
    dtype: str | None
    costed: bool
    timed: bool = True
    inferred: Inference | None = None


class LayerKey(NamedTuple):
    row: RowKey
    module: str | None


@dataclass(slots=True)
class Scored:
    """A call with its floor, and the total time of `count` such calls."""

    call: Call
    key: LayerKey
    floor: Floor | None
    time_s: float = 0.0
    count: int = 1
    overlapped_s: float = 0.0  # the part of its time that another stream's or thread's call has too
    in_steps_s: float | None = None  # in a trace, the part of the rest that lies in its steps


def layer_key(call: Call) -> LayerKey:
    if call.name == BETWEEN_OPS:
        return LayerKey(RowKey(BETWEEN_OPS, None, "forward", (), None, True), call.module)
    tensors = own.operands(call.op) if call.name.startswith(own.PREFIX) else call.op.tensors()
    shapes = None if call.op.args is None else tuple(t.shape for t in tensors[:MAX_SHAPES])
    dtype = (call.cost and call.cost.dtype) or (tensors[0].dtype if tensors else None)
    pattern = call.module and INDEX.sub("*", call.module)
    inferred = call.inferred or ("routing" if call.cost and call.cost.spread_bytes else None)
    row = RowKey(call.name, pattern, call.phase, shapes, dtype, call.cost is not None, call.timed, inferred)
    return LayerKey(row, call.module)


def fold(modules: Iterable[str | None]) -> str | None:
    """One name for repeated layers: `*` stands where their paths differ."""
    paths = [module.split(".") for module in modules if module]
    columns = zip(*paths, strict=False)
    return ".".join(parts[0] if len(set(parts)) == 1 else "*" for parts in columns) or None


def build_rows(scored: Sequence[Scored], samples: Mapping[LayerKey, Samples]) -> dict[RowKey, Row]:
    """The costliest first."""
    rows = {key: _row(key, group, samples) for key, group in grouped(scored, lambda item: item.key.row).items()}
    return dict(sorted(rows.items(), key=lambda pair: (pair[1].costliness_s, pair[1].time_s), reverse=True))


def main_site(scored: Iterable[Scored]) -> Site:
    """The user's line that has most of these calls' time."""
    lines = grouped(scored, lambda item: item.call.site and item.call.site.place)
    named = (items for place, items in lines.items() if place)
    most = max(named, key=lambda items: sum(item.time_s for item in items), default=None)
    return (most and most[0].call.site) or Site()


def _row(key: RowKey, group: Sequence[Scored], samples: Mapping[LayerKey, Samples]) -> Row:
    layers = grouped(group, lambda item: item.key)
    between = key.op == BETWEEN_OPS
    costs = [(item.call.cost, item.count) for item in group if item.call.cost]
    fused = [(item.call.fused, item.count) for item in group if item.call.fused]
    sums = fused if key.op.startswith(CPP_KERNEL) else costs or fused
    floors = [item.floor.times(item.count) for item in group if item.floor]
    calls, longest = sum(item.count for item in group), max(group, key=lambda item: item.time_s).call
    time_s, sizes = sum(item.time_s for item in group), Counter[Contraction]()
    for cost, n in costs:
        for size in cost.contractions:
            sizes[size] += n
    kernels = dict.fromkeys(kernel.name for kernel in longest.kernels())
    site = Site() if between else main_site(group)
    floor_s = sum(floor.time_s for floor in floors) if len(floors) == len(group) else None
    # A collective that runs behind compute holds nothing up.
    hidden_s = sum(item.overlapped_s for item in group) if longest.family == COLLECTIVE else 0
    return Row(
        op=key.op,
        module=None if between else fold(layer.module for layer in layers),
        phase=key.phase,
        family=longest.family,
        shapes=None if key.shapes is None else [list(shape) for shape in key.shapes],
        dtype=key.dtype,
        calls=1 if between else calls,
        time_s=time_s,
        floor_s=floor_s,
        recoverable_s=None if floor_s is None else max(0.0, time_s - max(floor_s, hidden_s)),
        in_steps_s=None if group[0].in_steps_s is None else sum(item.in_steps_s or 0 for item in group),
        inferred=key.inferred,
        role=None if key.costed or between else role_among(key.op, kernels),
        flops=sum(cost.flops * n for cost, n in sums) if sums else None,
        matmul_flops=sum(cost.matmul_flops * n for cost, n in sums) if sums else None,
        bytes=sum(cost.bytes * n for cost, n in costs) if costs else None,
        persistent_bytes=sum(persistent_bytes(item.call) * item.count for item in group) if costs else None,
        strided_elements=sum(strided_elements(item.call) * item.count for item in group),
        contractions=[replace(size, per_call=n / calls) for size, n in sizes.items()],
        bound=None if floor_s is None or longest.family == COLLECTIVE else bound_of(floors, calls),
        level=max(floors, key=lambda floor: floor.memory_s).level if floors else None,
        kernels=[short_name(name) for name in islice(kernels, MAX_KERNELS)],
        file=site.file,
        line=site.line,
        layers=[
            Layer(layer.module, sum(item.count for item in items), sum(item.time_s for item in items), samples[layer])
            for layer, items in layers.items()
        ],
    )


def bound_of(floors: Sequence[Floor], calls: int) -> Bound:
    limits: dict[Bound, float] = {
        "overhead": ISSUE_S * calls,
        "compute": sum(floor.compute_s for floor in floors),
        "memory": sum(floor.memory_s for floor in floors),
    }
    return max(limits, key=limits.__getitem__)
