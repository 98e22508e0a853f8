"""Gathers and scatters, which cost the rows that they touch and not the whole table.

Indices are data that the profiler doesn't record, so each is taken to name a different row.
"""

import math

from ridgeline.cost.registry import builtin
from ridgeline.cost.traffic import Cost, Unknown, broadcast, moves
from ridgeline.records import Arg, Op, Tensor


def _gather(table: Tensor, indices: Arg, elements: int) -> Cost:
    return moves((table.part(elements), indices), (table.like((elements,)),), dtype=table.dtype)


@builtin("gather", "embedding")
def embedding(table: Tensor, indices: Tensor) -> Cost:
    return _gather(table, indices, indices.numel() * table.shape[1])


@builtin("gather", "_embedding_bag _embedding_bag_forward_only")
def embedding_bag(table: Tensor, indices: Tensor, offsets: Tensor) -> Cost:
    touched = indices.numel() * table.shape[1]
    out = table.like((offsets.numel(), table.shape[1]))
    return moves((table.part(touched), indices, offsets), (out,), flops=touched, dtype=table.dtype)


@builtin("gather", "embedding_dense_backward")
def embedding_backward(grad: Tensor, indices: Tensor, rows: int) -> Cost:
    """The gradient is dense: the whole table is written, mostly with zeros."""
    return moves((grad, indices), (grad.like((int(rows), grad.shape[-1])),), flops=grad.numel())


@builtin("gather", "_embedding_bag_dense_backward")
def embedding_bag_backward(grad: Tensor, indices: Tensor, bags: Arg, sizes: Arg, winners: Arg, rows: int) -> Cost:
    return embedding_backward(grad, indices, rows)


def _in_slices(x: Tensor, dim: int, indices: Tensor) -> int:
    return x.numel() // max(1, x.shape[dim] if x.ndim else 1) * indices.numel()


@builtin("gather", "index_select")
def index_select(x: Tensor, dim: int, indices: Tensor) -> Cost:
    return _gather(x, indices, _in_slices(x, dim, indices))


@builtin("gather", "gather take")
def gather(*, op: Op) -> Cost:
    x, indices = op.tensors()[:2]
    return _gather(x, indices, indices.numel())


def _indexed_elements(x: Tensor, indices: Arg, op: Op) -> int:
    """How many elements `x[indices]` names."""
    if isinstance(indices, list) and all(isinstance(i, Tensor) and i.dtype != "bool" for i in indices):
        shapes = [i.shape for i in indices if isinstance(i, Tensor)]
        return math.prod(broadcast(*shapes)) * math.prod(x.shape[len(shapes) :])
    # The profiler doesn't record a list of optional tensors. But the op first restrides `x` to the
    # shape of the result, with stride 0 along the indexed axes.
    # A dispatch mode calls the op again, within itself.
    for child in (child for call in op.walk() if call.name == op.name for child in call.children):
        if child.name == "aten::as_strided" and child.args and isinstance(child.args[1], list):
            return math.prod(length for length in child.args[1] if isinstance(length, int))
    # A fake or meta tensor's op does no work, but allocates its result.
    for child in reversed(list(op.walk())):
        if child.name in ("aten::empty", "aten::empty_strided") and child.args:
            return math.prod(child.args[0])  # type: ignore[arg-type]
    raise Unknown


@builtin("gather", "index _unsafe_index")
def index(x: Tensor, indices: Arg, *, op: Op) -> Cost:
    return _gather(x, None, _indexed_elements(x, indices, op))


def _scatter(x: Tensor, source: Arg, indices: Arg, elements: int, op: Op) -> Cost:
    adds = "add" in op.name or "reduce" in op.name
    flops = elements if adds else 0
    if isinstance(source, Tensor):
        source = source.part(elements)
    if not op.name.endswith("_"):  # copies `x` first
        return moves((x, source, indices), (x.like(),), flops=flops, dtype=x.dtype)
    # Sums may all land on a few rows, so only a plain write is sure to touch as much as it is given.
    return moves((source, indices), () if adds else (x.part(elements),), flops=flops, dtype=x.dtype)


@builtin("gather", "index_put index_put_ _index_put_impl_ _unsafe_index_put")
def index_put(x: Tensor, indices: Arg, values: Tensor, *, op: Op) -> Cost:
    return _scatter(x, values, None, values.numel(), op)


@builtin("gather", "scatter scatter_ scatter_add scatter_add_ scatter_reduce scatter_reduce_")
def scatter(x: Tensor, dim: int, indices: Tensor, source: Arg, *, op: Op) -> Cost:
    return _scatter(x, source, indices, indices.numel(), op)


@builtin("gather", "index_add index_add_ index_copy index_copy_ index_fill index_fill_ index_reduce index_reduce_")
def index_write(x: Tensor, dim: int, indices: Tensor, source: Arg, *, op: Op) -> Cost:
    return _scatter(x, source, indices, _in_slices(x, dim, indices), op)


@builtin("gather", "put put_")
def put(x: Tensor, indices: Tensor, source: Tensor, *, op: Op) -> Cost:
    return _scatter(x, source, indices, indices.numel(), op)


@builtin("gather", "masked_scatter masked_scatter_")
def masked_scatter(x: Tensor, mask: Tensor, *, op: Op) -> Cost:
    return _scatter(x, None, mask, 0, op)
