"""The vocabulary in which the built-in rules are written."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ridgeline.records import Arg, Tensor, Work
from ridgeline.records.contractions import Contraction
from ridgeline.records.ops import ITEM_BYTES

PROMOTION = {dtype: rank for rank, dtype in enumerate(ITEM_BYTES)}
REAL_PARTS = {"complex32": "fp16", "complex64": "fp32", "complex128": "fp64"}
# Python numbers arrive as 0-d tensors of these dtypes.
WRAPPED = ("fp64", "int64", "bool", "complex128")
# c10::ScalarType, which is how a dtype argument is recorded.
SCALAR_TYPES = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "fp16",
    6: "fp32",
    7: "fp64",
    8: "complex32",
    9: "complex64",
    10: "complex128",
    11: "bool",
    15: "bf16",
    **dict.fromkeys((23, 24, 25, 26), "fp8"),
}


@dataclass(frozen=True)
class Cost(Work):
    """Work that remembers which tensors its bytes belong to, so each can be placed in a cache or in DRAM."""

    reads: tuple[Tensor, ...] = ()
    writes: tuple[Tensor, ...] = ()
    dtype: str | None = None  # that of the arithmetic
    contractions: tuple[Contraction, ...] = ()
    spread_bytes: int | None = None  # for experts, whose `bytes` are the least: those if tokens choose at random

    @staticmethod
    def of_bytes(read: int, written: int) -> "Cost":
        return moves((Tensor((read,), "uint8"),), (Tensor((written,), "uint8"),))


FREE = Cost()


class Unknown(Exception):
    """Raised by a rule that lacks an argument which the profiler didn't record."""


def moves(
    reads: Iterable[Arg] = (),
    writes: Iterable[Arg] = (),
    *,
    flops: int = 0,
    matmul_flops: int = 0,
    dtype: str | None = None,
    contractions: Iterable[Contraction] = (),
) -> Cost:
    """Each distinct input read once and each output written once. `flops` is on top of `matmul_flops`.

    Whatever isn't a tensor is skipped, so optional arguments can be passed as they are.
    """
    tensors = (arg for arg in reads if isinstance(arg, Tensor))
    inputs = tuple({t if t.identity else i: t for i, t in enumerate(tensors)}.values())
    outputs = tuple(arg for arg in writes if isinstance(arg, Tensor))
    both = inputs + outputs
    dtype = dtype or (max(both, key=Tensor.numel).dtype if both else None)
    sizes = tuple(contractions) if matmul_flops else ()
    return Cost(flops + matmul_flops, matmul_flops, sum(t.nbytes for t in both), (), inputs, outputs, dtype, sizes)


def same_arithmetic(cost: Cost, reads: Iterable[Arg], writes: Iterable[Arg]) -> Cost:
    others = cost.flops - cost.matmul_flops
    return moves(reads, writes, matmul_flops=cost.matmul_flops, flops=others, contractions=cost.contractions)


def total(costs: Sequence[Cost]) -> Cost:
    """Separate passes that one op makes, one after another."""
    work = sum(costs, Work())
    reads = tuple(t for cost in costs for t in cost.reads)
    writes = tuple(t for cost in costs for t in cost.writes)
    return Cost(work.flops, work.matmul_flops, work.bytes, (), reads, writes, costs[0].dtype if costs else None)


def broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(0 if 0 in lengths else max(lengths) for lengths in zip(*padded, strict=True))


def promote(tensors: Sequence[Tensor]) -> str:
    """torch's result dtype: a 0-d tensor or a number decides only if it is a float among integers, or complex."""
    sized = [t for t in tensors if t.ndim] or [t for t in tensors if not is_number(t)] or tensors
    dtype = max((t.dtype for t in sized), key=PROMOTION.__getitem__)
    if any(t.is_float for t in tensors) and not any(t.is_float for t in sized):
        dtype = next((t.dtype for t in tensors if t.is_float and not is_number(t)), "fp32")
    if any(t.dtype in REAL_PARTS for t in tensors):
        return "complex128" if any(t.dtype == "fp64" for t in sized) else complex_of(dtype)
    return dtype


def is_number(t: Tensor) -> bool:
    """A Python number lives in a register, and is no traffic."""
    return not t.ndim and t.dtype in WRAPPED


def dtype_from(code: Arg, default: str) -> str:
    return SCALAR_TYPES.get(code, default) if type(code) is int else default


def real_of(dtype: str) -> str:
    return REAL_PARTS.get(dtype, dtype)


def complex_of(dtype: str) -> str:
    return next((whole for whole, part in REAL_PARTS.items() if dtype in (whole, part)), "complex64")


def per_axis(values: int | Sequence[int] | None, axes: int) -> list[int]:
    """A stride, padding or window, which torch lets the caller give once for all axes."""
    if values is None:
        raise Unknown
    listed = [values] if isinstance(values, int) else list(values)
    return listed * axes if len(listed) == 1 else listed


def leading(t: Tensor, trailing_axes: int = 1) -> int:
    """The product of all but the last axes: how many rows or matrices."""
    return math.prod(t.shape[: t.ndim - trailing_axes])
