"""A captured event and its arguments, free of torch so that traces and live runs share them."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from ridgeline.records.source import Site

# Narrowest first within each kind, so that the order is also that of type promotion.
ITEM_BYTES = {
    "bool": 1,
    "uint8": 1,
    "int8": 1,
    "int16": 2,
    "uint16": 2,
    "int32": 4,
    "uint32": 4,
    "int64": 8,
    "uint64": 8,
    "fp4x2": 1,
    "fp8": 1,
    "fp16": 2,
    "bf16": 2,
    "fp32": 4,
    "fp64": 8,
    "complex32": 4,
    "complex64": 8,
    "complex128": 16,
}


class Tensor(NamedTuple):
    """A tensor without its data. It answers the same questions as `torch.Tensor`."""

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...] | None = None
    storage: int | None = None  # equal for views of one buffer; None if unknown or not yet allocated
    identity: int | None = None  # equal when the very same tensor is passed twice
    device_type: str | None = None  # such as "cuda"; None if unknown
    values: tuple[int, ...] | None = None  # kept only for the offsets of packed sequences

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dim(self) -> int:
        return len(self.shape)

    def size(self, dim: int | None = None) -> int | tuple[int, ...]:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        return math.prod(self.shape)

    def element_size(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith(("fp", "bf", "complex"))

    @property
    def nbytes(self) -> int:
        """Bytes of the distinct elements: a broadcast or an overlapping window counts once."""
        elements = self.numel()
        if elements and self.strides:
            elements = span = 1
            for stride, length in sorted(zip(self.strides, self.shape, strict=True)):
                span += (length - 1) * stride
                elements = min(span, elements * length)
        return elements * self.element_size()

    def like(self, shape: Sequence[int] | None = None, dtype: str | None = None) -> Tensor:
        """A new dense tensor: an op's output."""
        return Tensor(self.shape if shape is None else tuple(shape), dtype or self.dtype)

    def part(self, elements: int) -> Tensor:
        """At most that many of this tensor's elements: what a gather or scatter touches."""
        return Tensor((min(elements, self.nbytes // self.element_size()),), self.dtype, None, self.storage)


class Sparse(NamedTuple):
    """A sparse tensor. Its shape says nothing of its cost, and its parts are known only if an op looked at them."""

    shape: tuple[int, ...]
    dtype: str
    identity: int | None = None
    values: Tensor | None = None
    indices: tuple[Tensor, ...] = ()


# None is an absent optional argument, or one that the profiler didn't record.
Arg: TypeAlias = "Tensor | Sparse | bool | int | float | complex | list[Arg] | None"


class LazyArgs(Sequence[Arg]):
    """Most events lie inside an op that has a rule, and their arguments are never looked at."""

    @abstractmethod
    def _parse(self) -> list[Arg]: ...

    @cached_property
    def _values(self) -> list[Arg]:
        return self._parse()

    def __getitem__(self, index: Any) -> Any:
        return self._values[index]

    def __iter__(self) -> Iterator[Arg]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class Allocation(NamedTuple):
    storage: int
    bytes: int  # negative when freed
    at_s: float


class Kernel(NamedTuple):
    """Work that ran on a GPU: a kernel, a copy or a fill."""

    name: str
    start_s: float
    time_s: float
    replayed: bool = False  # from a CUDA graph


@dataclass(eq=False, slots=True)
class Op:
    """One event in a capture: an operator, or a scope that only holds others."""

    name: str
    start_s: float
    end_s: float
    args: Sequence[Arg] | None = ()  # None where shapes weren't recorded
    children: list[Op] = field(default_factory=list)
    composite: bool = False  # known to do nothing but call other ops
    module: str | None = None  # set on the scope of a module's forward
    sequence: tuple[int, int] | None = None  # (thread, autograd number): joins backward to forward
    allocations: Sequence[Allocation] = ()
    kernels: Sequence[Kernel] = ()
    output: Tensor | None = None  # where the ops that follow show it, and the arguments don't
    thread: int = 0  # set on the outermost events of the threads that ran beside a step's own
    site: Site | None = None  # the Python that issued it, where that is known

    @property
    def time_s(self) -> float:
        return self.end_s - self.start_s

    def walk(self) -> Iterator[Op]:
        """This event and all below it, in the order in which they started."""
        stack = [self]
        while stack:
            op = stack.pop()
            yield op
            stack.extend(reversed(op.children))

    def find(self, *names: str) -> Op | None:
        """The first event below this one that has one of these names."""
        return next((op for op in self.walk() if op is not self and op.name in names), None)

    def has_sparse(self) -> bool:
        args = self.args or ()
        return any(isinstance(item, Sparse) for arg in args for item in (arg if isinstance(arg, list) else (arg,)))

    def tensors(self) -> list[Tensor]:
        found = []
        for arg in self.args or ():
            found += [item for item in (arg if isinstance(arg, list) else [arg]) if isinstance(item, Tensor)]
        return found
