"""Reductions, scans, sorts and searches."""

import math

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules.pointwise import elementwise
from ridgeline.cost.traffic import Cost, moves
from ridgeline.records import Arg, Tensor


def _reduced(x: Tensor, dims: Arg, dtype: str | None = None) -> Tensor:
    """`x` without these axes. None and the empty list both mean all of them."""
    axes = [dims] if type(dims) is int else dims if isinstance(dims, list) else []
    gone = {axis % max(1, x.ndim) for axis in axes if isinstance(axis, int)} or set(range(x.ndim))
    return x.like([length for axis, length in enumerate(x.shape) if axis not in gone], dtype)


@builtin("reduction", "sum nansum mean amax amin")
def reduce(x: Tensor, dims: Arg) -> Cost:
    # An integer here is the dtype of the overload that reduces everything.
    return moves((x,), (_reduced(x, dims if isinstance(dims, list) else None),), flops=x.numel())


@builtin("reduction", "prod any all count_nonzero median")
def reduce_along(x: Tensor, dim: Arg) -> Cost:
    return moves((x,), (_reduced(x, dim),), flops=x.numel())


@builtin("reduction", "argmax argmin")
def argmax(x: Tensor, dim: Arg) -> Cost:
    return moves((x,), (_reduced(x, dim, "int64"),), flops=x.numel(), dtype=x.dtype)


@builtin("reduction", "max min aminmax")
def extreme(x: Tensor, other: Arg) -> Cost:
    if isinstance(other, Tensor) and other.ndim:
        return elementwise((x, other), 1)
    indices = _reduced(x, other, "int64") if isinstance(other, int) else None
    return moves((x,), (_reduced(x, other), indices), flops=x.numel(), dtype=x.dtype)


@builtin("reduction", "var std var_mean std_mean logsumexp")
def moments(x: Tensor, dims: Arg) -> Cost:
    return moves((x,), (_reduced(x, dims),), flops=3 * x.numel())


@builtin("reduction", "linalg_vector_norm norm")
def vector_norm(x: Tensor, order: Arg, dims: Arg) -> Cost:
    return moves((x,), (_reduced(x, dims),), flops=2 * x.numel())


@builtin("reduction", "cumsum cumsum_ cumprod cummax cummin logcumsumexp")
def scan(x: Tensor) -> Cost:
    return moves((x,), (x.like(),), flops=x.numel())


@builtin("reduction", "sort")
def sort(x: Tensor) -> Cost:
    return moves((x,), (x.like(), x.like(dtype="int64")), dtype=x.dtype)


@builtin("reduction", "topk")
def topk(x: Tensor, k: int, dim: int) -> Cost:
    values = x.like((_reduced(x, dim).numel(), k))
    return moves((x,), (values, values.like(dtype="int64")), flops=x.numel(), dtype=x.dtype)


@builtin(
    "reduction",
    "nonzero unique_consecutive _unique2 unique_dim bincount histc multinomial isin masked_select "
    "_is_all_true _is_any_true",
)
def sized_by_data(x: Tensor, other: Arg) -> Cost:
    """The output's size depends on the values, so only reading the input is certain."""
    return moves((x, other), flops=x.numel())


@builtin("reduction", "bucketize")
def bucketize(x: Tensor, boundaries: Tensor) -> Cost:
    steps = math.ceil(math.log2(boundaries.shape[-1] + 1))
    reads = (x, boundaries.part(steps * x.numel()))
    return moves(reads, (x.like(dtype="int64"),), flops=steps * x.numel(), dtype=x.dtype)


@builtin("reduction", "searchsorted")
def searchsorted(boundaries: Tensor, x: Tensor) -> Cost:
    return bucketize(x, boundaries)


@builtin("scalar", "item _local_scalar_dense is_nonzero equal")
def scalar(x: Tensor) -> Cost:
    """`equal` stops at the first difference, so it too may read just one element."""
    return moves((x.part(1),))
