"""Lowers the ops that move elements, and those that go along one axis."""

from collections.abc import Sequence
from typing import Any

from ridgeline.inference.graphs.nodes import BOOL, INTEGER, Node
from ridgeline.inference.graphs.sizes import Dim, product
from ridgeline.inference.plans.lowering import Lowering, lowers, type_of, wide
from ridgeline.inference.plans.views import View, fresh
from ridgeline.kernels import steps

TAKE, PUT, RANK = (("indexing/moves.c", f"{name}_step") for name in ("take", "put", "rank"))
AXIS, BRANCH = ("reduction/axis.c", "axis_step"), ("replay/plan.c", "branch_step")
ROWWISE = {"softmax": "softmax/vectorised.c", "layernorm": "layernorm/fused.c", "rmsnorm": "rmsnorm/fused.c"}


def join(lowering: Lowering, to: View, dim: int, parts: Sequence[Node], start: Dim = 0) -> View:
    for part in parts:
        lowering.write(to.slice(dim, start, part.shape[dim]), part, apart=True)
        start = start + part.shape[dim]
    return to


@lowers("cat")
def _cat(lowering: Lowering, node: Node) -> View:
    placed = [lowering.view(part).order() for part in node.inputs if not lowering.is_pending(part)]
    order = placed[0] if placed and len(set(placed)) == 1 else None
    return join(lowering, fresh(node.shape, wide(node.dtype), order), node.facts[0], node.inputs)


def padded(lowering: Lowering, x: Node, margins: Sequence[tuple[Dim, Dim]], value: Node, order: Sequence[int]) -> View:
    shape = tuple(size + sum(margin) for size, margin in zip(x.shape, margins, strict=True))
    inner = whole = fresh(shape, wide(x.dtype), order)
    for dim, (before, after) in enumerate(margins):
        for start, length in (0, before), (before + x.shape[dim], after):
            if length:
                lowering.write(inner.slice(dim, start, length), value, apart=True)
        inner = inner.slice(dim, before, x.shape[dim])
    lowering.write(inner, x, apart=True)
    return whole


@lowers("pad")
def _pad(lowering: Lowering, node: Node) -> View:
    x, value = node.inputs
    return padded(lowering, x, node.facts[0], value, lowering.view(x).order())


@lowers("overwrite")
def _overwrite(lowering: Lowering, node: Node) -> View:
    part = whole = lowering.write(fresh(node.shape, wide(node.dtype)), node.inputs[0])
    for dim, span in enumerate(node.facts):
        part = part.slice(dim, *span)
    lowering.write(part, node.inputs[1])
    return whole


@lowers("take")
def _take(lowering: Lowering, node: Node) -> View:
    table = lowering.dense(node.inputs[0], dtype=lowering.view(node.inputs[0]).dtype)
    offsets, y = lowering.dense(node.inputs[1]), fresh(node.shape, table.dtype)
    sizes = {"count": product(offsets.shape), "width": node.facts[0], "type": type_of(table)}
    lowering.add(TAKE, y, work=product(y.shape), rows=y, table=table, offsets=offsets, **sizes)
    return y


@lowers("put")
def _put(lowering: Lowering, node: Node) -> View:
    y = lowering.write(fresh(node.shape, wide(node.dtype)), node.inputs[0])
    offsets, rows = map(lowering.dense, node.inputs[1:])
    lowering.add(
        PUT, y, rows=rows, table=y, offsets=offsets, count=product(offsets.shape), width=node.facts[0], type=type_of(y)
    )
    return y


@lowers("rank")
def _rank(lowering: Lowering, node: Node) -> View:
    source = node.inputs[0]
    x, y = lowering.dense(source, dtype=None if source.is_float else INTEGER), fresh(node.shape, INTEGER)
    sizes = {"rows": product(x.shape[:-1]), "width": x.shape[-1], "kept": y.shape[-1]}
    lowering.add(
        RANK, y, work=16 * product(x.shape), places=y, x=x, type=type_of(x), descending=int(node.facts[0]), **sizes
    )
    return y


@lowers("reduce")
def _reduce(lowering: Lowering, node: Node) -> View:
    (source,), (how, dims) = node.inputs, node.facts
    order = lowering.view(source).order()
    first = min(map(order.index, dims))
    if set(order[first : first + len(dims)]) != set(dims):
        order, first = (*(axis for axis in order if axis not in dims), *dims), len(order) - len(dims)
    x, y = lowering.dense(source, order, node.dtype), fresh(node.shape, node.dtype, order)
    outer, length, inner = (
        product(x.shape[axis] for axis in axes) for axes in (order[:first], dims, order[first + len(dims) :])
    )
    kind: dict[str, Any] = {"type": type_of(x), "reduction": steps.names(AXIS[0], "reduction")[how]}
    lowering.add(AXIS, y, work=product(x.shape), y=y, x=x, outer=outer, length=length, inner=inner, **kind)
    return y


@lowers(*ROWWISE)
def _rowwise(lowering: Lowering, node: Node) -> View:
    source, *vectors = node.inputs
    if node.op == "rmsnorm" and not vectors:
        vectors = [lowering.graph.scalar(1.0).expand(node.shape[-1])]
    order = lowering.view(source).order()
    order = (*(axis for axis in order if axis != node.ndim - 1), node.ndim - 1)
    x, y = lowering.dense(source, order), fresh(node.shape, order=order)
    more: dict[str, Any] = dict(zip(("weight", "bias"), map(lowering.dense, vectors), strict=False)) | dict(
        zip(["eps"], node.facts, strict=False)
    )
    sizes = {"R": product(node.shape[:-1]), "C": node.shape[-1]}
    lowering.add((ROWWISE[node.op], f"{node.op}_step"), y, work=8 * product(y.shape), y=y, x=x, **sizes, **more)
    return y


@lowers("branch")
def _branch(lowering: Lowering, node: Node) -> View:
    truth = lowering.dense(node.inputs[0], dtype=BOOL)
    lowering.add(BRANCH, None, truth=truth, taken=int(node.facts[0]))
    return truth
