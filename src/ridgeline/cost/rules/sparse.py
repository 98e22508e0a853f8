"""Ops on sparse tensors, which cost what is stored and not what their shapes span.

These rules go under `name_of` the op, so that its rule for dense tensors never meets a sparse one.
"""

import math
from collections.abc import Callable
from typing import Any

from ridgeline.cost.registry import builtin, qualified
from ridgeline.cost.rules.movement import view
from ridgeline.cost.traffic import Cost, Unknown, moves
from ridgeline.records import Arg, Op, Sparse, Tensor

# With one sparse operand and no dense one, these call dense ops on its values and indices.
ON_VALUES = qualified("clone _to_copy copy copy_sparse_to_sparse mul div neg abs sqrt pow relu sin tanh zero isnan")
PARTS = ("aten::_nnz", "aten::_values", "aten::values")  # every sparse kernel calls one of these


def name_of(op_name: str) -> str:
    return "sparse::" + op_name.partition("::")[2]


def works_on_values(op: Op) -> bool:
    operands = [arg for arg in op.args or () if isinstance(arg, Sparse) or (isinstance(arg, Tensor) and arg.ndim)]
    return op.name.removesuffix("_") in ON_VALUES and (len(operands) == 1 or ("copy" in op.name and not op.tensors()))


def _rule(family: str, names: str) -> Callable[[Callable[..., Cost]], Callable[..., Cost]]:
    return builtin(family, " ".join(f"sparse::{name}" for name in names.split()))


def _stored(t: Sparse, op: Op) -> tuple[Tensor, ...]:
    """Its values, then its indices. An op may look only at a transposed or coalesced copy, which stores no more."""
    below = (arg for event in op.walk() for arg in event.args or () if isinstance(arg, Sparse))
    for seen in (t, *below):
        if seen.values is not None and sorted(seen.shape) == sorted(t.shape):
            return seen.values, *seen.indices
    raise Unknown


@_rule("matmul", "mm mv bmm hspmm _sparse_mm_reduce_impl")
def product(a: Tensor | Sparse, b: Tensor | Sparse, *, op: Op, bias: Arg = None) -> Cost:
    """Each stored value meets one row of the dense operand, or one column. Which of them is data."""
    sparse, dense = (a, b) if isinstance(a, Sparse) else (b, a)
    if not (isinstance(sparse, Sparse) and isinstance(dense, Tensor)):
        raise Unknown  # two sparse operands cost as much as their patterns overlap
    values, *indices = _stored(sparse, op)
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    reach = math.prod(columns) if sparse is a else a.shape[-2]
    out = dense.like((*a.shape[:-1], *columns))
    met = dense if values.numel() * reach >= dense.numel() else dense.part(values.numel() * reach)
    added = out.numel() if isinstance(bias, Tensor) else 0
    flops = 2 * values.numel() * reach
    return moves((values, *indices, met, bias), (out,), matmul_flops=flops, flops=added, dtype=dense.dtype)


@_rule("matmul", "addmm addmm_ addmv addmv_ baddbmm _sparse_addmm")
def add_product(bias: Any, a: Tensor | Sparse, b: Tensor | Sparse, beta: Arg = 1, *, op: Op) -> Cost:
    if isinstance(bias, Sparse):
        raise Unknown
    return product(a, b, op=op, bias=None if beta == 0 else bias)


@_rule("matmul", "sparse_sampled_addmm")
def sampled_product(pattern: Sparse, a: Tensor, b: Tensor, *, op: Op) -> Cost:
    """A dot product for each stored value."""
    values, *indices = _stored(pattern, op)
    met = values.numel() * a.shape[-1]
    reads = (values, *indices, a.part(met), b.part(met))
    return moves(reads, (values.like(),), matmul_flops=2 * met, flops=values.numel(), dtype=a.dtype)


@_rule("gather", "add add_ sub sub_")
def add(x: Tensor | Sparse, other: Sparse, *, op: Op) -> Cost:
    """As a sparse gradient is applied, or accumulated."""
    if isinstance(x, Sparse):
        if x.values is None or other.values is None:
            raise Unknown
        parts = [(x.values, *x.indices), (other.values, *other.indices)]
        larger = max(parts, key=lambda part: part[0].numel())  # the sum stores at least as much
        flops = min(x.values.numel(), other.values.numel())
        return moves((*parts[0], *parts[1]), (t.like() for t in larger), flops=flops, dtype=x.dtype)
    values, *indices = _stored(other, op)
    touched = x.part(values.numel()) if op.name.endswith("_") else x
    out = touched if op.name.endswith("_") else x.like()
    return moves((touched, values, *indices), (out,), flops=values.numel(), dtype=x.dtype)


@_rule("gather", "sparse_mask")
def sparse_mask(x: Tensor, mask: Sparse, *, op: Op) -> Cost:
    values, *indices = _stored(mask, op)
    return moves((x.part(values.numel()), *indices), (values.like(dtype=x.dtype),), dtype=x.dtype)


@_rule("reduction", "_coalesce")
def coalesce(x: Sparse, *, op: Op) -> Cost:
    """How much is left depends on the indices, so only reading is certain."""
    parts = _stored(x, op)
    return moves(parts, flops=parts[0].numel(), dtype=x.dtype)


@_rule("copy", "_to_dense")
def to_dense(x: Sparse, *, op: Op) -> Cost:
    return moves(_stored(x, op), (Tensor(x.shape, x.dtype),), dtype=x.dtype)


builtin(
    "view",
    "_nnz _values _indices values indices crow_indices col_indices ccol_indices row_indices sparse_dim dense_dim "
    "is_coalesced _coalesced_ _dimI _dimV _sparse_coo_tensor_with_dims_and_tensors _sparse_coo_tensor_with_dims "
    "resize_as_sparse_ sparse_resize_ sparse_resize_and_clear_",
)(view)
