"""Where a value lies while a plan runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ridgeline.inference.graphs.sizes import Dim, Shape, equal, is_same, now, product


@dataclass(eq=False)
class Buffer:
    """In the arena, unless it has a home: ("address", a fixed one), ("input", a number) or ("output", a number)."""

    nbytes: Dim = 0
    home: tuple[str, int] | None = None
    is_early: bool = False  # it depends on no input, and is small
    written: int = -1  # the last phase that writes it
    first: int = -1
    last: int = -1
    slot: int = -1


class View(NamedTuple):
    buffer: Buffer | None  # None if it counts, and its offset is its first value
    offset: Dim  # in elements, as the strides are
    shape: Shape
    strides: Shape
    dtype: torch.dtype

    def permute(self, order: Sequence[int]) -> "View":
        return self._replace(shape=tuple(self.shape[a] for a in order), strides=tuple(self.strides[a] for a in order))

    def expand(self, shape: Shape) -> "View":
        strides = (0 if is_same(size, 1) else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + tuple(strides))

    def slice(self, dim: int, start: Dim, length: Dim, step: Dim = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[dim], strides[dim] = length, strides[dim] * step
        return View(self.buffer, self.offset + start * self.strides[dim], tuple(shape), tuple(strides), self.dtype)

    def reshape(self, shape: Shape) -> "View | None":
        """None if that needs a copy."""
        runs = [(size, stride) for size, (stride,) in merged(self.shape, [self.strides])]
        strides: list[Dim] = []
        taken: Dim = 1
        for size in reversed(shape):
            if is_same(size, 1):
                strides.append(0)
                continue
            strides.append(runs[-1][1] * taken)
            taken = taken * size
            if now(taken) > now(runs[-1][0]):
                return None
            if now(taken) == now(runs[-1][0]):
                equal(taken, runs.pop()[0])
                taken = 1
        return self._replace(shape=shape, strides=tuple(reversed(strides)))

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        view = self if order is None else self.permute(order)
        runs = merged(view.shape, [view.strides])
        return not runs or (len(runs) == 1 and is_same(runs[0][1][0], 1))

    def runs_along(self, axis: int) -> bool:
        return is_same(self.shape[axis], 1) or is_same(self.strides[axis], 1)

    def order(self) -> tuple[int, ...]:
        """Its axes, outermost first. Those that don't move in memory stay where they are."""
        moving = [a for a, size in enumerate(self.shape) if not is_same(size, 1) and not is_same(self.strides[a], 0)]
        ranked = iter(sorted(moving, key=lambda axis: -abs(now(self.strides[axis]))))
        return tuple(next(ranked) if axis in moving else axis for axis in range(len(self.shape)))


def _follows(outer: Dim, size: Dim, stride: Dim) -> bool:
    """One formula may hide in another, so equal values count, on condition that they stay equal."""
    return bool(now(outer) == now(size) * now(stride) and outer == size * stride)


def merged(shape: Shape, all_strides: Sequence[Shape]) -> list[tuple[Dim, Shape]]:
    """The fewest axes that walk several arrays as `shape` does: each one's size, and its stride in every array."""
    axes: list[tuple[Dim, Shape]] = []
    for size, strides in zip(shape, zip(*all_strides, strict=True), strict=True):
        if is_same(size, 1):
            continue
        if axes and all(_follows(outer, size, inner) for outer, inner in zip(axes[-1][1], strides, strict=True)):
            size = axes.pop()[0] * size
        axes.append((size, strides))
    return axes


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    strides, step = [1] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def fresh(shape: Shape, dtype: torch.dtype = torch.float32, order: Sequence[int] | None = None) -> View:
    return View(Buffer(product(shape) * dtype.itemsize), 0, shape, dense_strides(shape, order), dtype)
