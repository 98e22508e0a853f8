"""Tensors that share memory. A graph's values never change, so a write makes a new value, which every view follows."""

from collections.abc import Callable
from dataclasses import dataclass

from ridgeline.inference.graphs.nodes import FLOAT, Node
from ridgeline.inference.graphs.structures import Uncapturable

Viewing = Callable[[Node], Node]
UNFOLLOWED = "it writes to a tensor through a view that can't be followed"


@dataclass
class Memory:
    node: Node
    is_outside: bool = False  # an argument's, a parameter's or a buffer's
    writes: int = 0


@dataclass
class Alias:
    memory: Memory
    viewing: Viewing | None  # from the memory's value to this tensor's. None if torch made the view
    _node: Node
    _writes: int = 0

    @classmethod
    def fresh(cls, node: Node, *, is_outside: bool = False) -> "Alias":
        return cls(Memory(node, is_outside), lambda whole: whole, node)

    def view(self, node: Node, further: Viewing | None) -> "Alias":
        so_far = self.viewing
        viewing = (lambda whole: further(so_far(whole))) if so_far and further else None
        return Alias(self.memory, viewing, node, self.memory.writes)

    @property
    def node(self) -> Node:
        if self._writes != self.memory.writes:
            if not self.viewing:
                raise Uncapturable(UNFOLLOWED)
            self._node, self._writes = self.viewing(self.memory.node), self.memory.writes
        return self._node

    def write(self, value: Node) -> None:
        if not self.viewing:
            raise Uncapturable(UNFOLLOWED)
        whole = self.memory.node.then("whole", self.memory.node.shape)  # so that no view is merged with an earlier one
        self.memory.node, self.memory.writes = _written(self.viewing(whole), value), self.memory.writes + 1
        self._node, self._writes = value, self.memory.writes


def _written(view: Node, value: Node) -> Node:
    """The whole, once that view of it holds the value."""
    if view.op == "whole":
        return value
    [source] = view.inputs
    if view.op == "permute":
        return _written(source, value.permute(*map(view.facts.index, range(view.ndim))))
    if view.op == "reshape":
        return _written(source, value.reshape(*source.shape))
    if view.op != "slice":
        raise Uncapturable(UNFOLLOWED)
    dim, start, step = view.facts
    spans = [(start, view.shape[dim], step) if axis == dim else (0, size, 1) for axis, size in enumerate(source.shape)]
    dtype = FLOAT if source.is_float else source.dtype
    return _written(source, source.then("overwrite", source.shape, *spans, more=[value], dtype=dtype))
