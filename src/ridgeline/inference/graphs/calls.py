"""A call of one of torch's functions that a plan leaves to torch, and the tensors among a call's arguments."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ridgeline.inference.graphs.nodes import Node


class Layout(NamedTuple):
    """Of a tensor as torch had it."""

    dtype: torch.dtype
    order: tuple[int, ...]  # its axes, outermost first

    @classmethod
    def of(cls, t: Tensor) -> "Layout":
        strides = range(t.ndim, 0, -1) if t.is_contiguous() or 0 in t.stride() else t.stride()
        return cls(t.dtype, tuple(sorted(range(t.ndim), key=lambda axis: -strides[axis])))


class Call:
    """Of a function that has no rule. Its tensors are the node's inputs."""

    def __init__(self, name: str, function: Any, arguments: Any, layouts: list[Layout], writes: bool) -> None:
        self.name, self.function, self.arguments, self.layouts, self.writes = name, function, arguments, layouts, writes
        self.results: list[Node] = []


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    kind = type(value)
    if kind in (tuple, list, torch.Size):
        return (list if kind is list else tuple)([mapped(function, each) for each in value])
    if kind is dict:
        return {name: mapped(function, each) for name, each in value.items()}
    if kind is slice:
        return slice(function(value.start), function(value.stop), function(value.step))
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tuple(value) if isinstance(value, tuple) else value)
    return found
