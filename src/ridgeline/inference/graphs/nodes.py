"""The few ops that torch's many are written in. A node is a value, and nothing ever changes one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ridgeline.inference.graphs.sizes import Conditions, Dim, Shape, Size, equal, is_same, product, same_shape, settled

FLOAT, INTEGER, BOOL = torch.float32, torch.int64, torch.bool
HALVES = (torch.bfloat16, torch.float16)
NATIVE_DTYPES = {FLOAT, INTEGER, BOOL, torch.int32, *HALVES}
COMPARISONS = ("EQ", "LT", "LE")
ONLY_INTEGER = ("AND", "OR", "XOR", "FLOOR_DIVIDE", "INDEX")
EITHER = ("ADD", "SUB", "MUL", "MINIMUM", "MAXIMUM", "ABS", "WHERE", *COMPARISONS)


@dataclass(eq=False, slots=True, repr=False)
class Node:
    graph: "Graph"
    op: str
    inputs: tuple["Node", ...]
    shape: Shape
    dtype: torch.dtype  # 16-bit floats and narrow integers are only stored so. What is computed is wide
    facts: tuple[Any, ...]

    def then(
        self, op: str, shape: Sequence[Dim], *facts: Any, more: Sequence["Node"] = (), dtype: Any = None
    ) -> "Node":
        return self.graph.add(op, (self, *more), shape, dtype or self.dtype, *facts)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    def axis(self, dim: int, spare: int = 0) -> int:
        return range(self.ndim + spare)[dim]

    def resized(self, dim: int, *sizes: Dim) -> Shape:
        return (*self.shape[:dim], *sizes, *self.shape[dim + 1 :])

    def made_by(self, instruction: str) -> tuple["Node", ...]:
        return self.inputs if self.op == "map" and self.facts[0] == instruction else ()

    @property
    def number(self) -> Any:
        return self.facts[0] if self.op == "constant" else None

    # ---- Views ----

    def reshape(self, *shape: Dim) -> "Node":
        source = self.inputs[0] if self.op == "reshape" else self
        return source if same_shape(source.shape, shape) else source.then("reshape", shape)

    def permute(self, *order: int) -> "Node":
        if self.op == "permute":
            return self.inputs[0].permute(*(self.facts[axis] for axis in order))
        return (
            self if list(order) == sorted(order) else self.then("permute", [self.shape[axis] for axis in order], *order)
        )

    def swap(self, a: int, b: int) -> "Node":
        order = list(range(self.ndim))
        order[a], order[b] = order[b], order[a]
        return self.permute(*order)

    def expand(self, *shape: Dim) -> "Node":
        shape = broadcast(self.shape, shape)
        return self if same_shape(self.shape, shape) else self.then("expand", shape)

    def slice(self, dim: int, start: Dim, length: Dim, step: Dim = 1) -> "Node":
        if is_same(start, 0) and is_same(length, self.shape[dim]):
            return self
        return self.then("slice", self.resized(dim, length), dim, start, step)

    # ---- Elements ----

    def to(self, dtype: torch.dtype) -> "Node":
        """Only between floats, integers and truth."""
        if dtype.is_floating_point:
            return self if self.is_float else self._converted("TO_FLOAT", FLOAT, float)
        if dtype is BOOL:
            return self if self.dtype is BOOL else ~apply("EQ", self, 0)
        if self.is_float:
            return self._converted("TO_INTEGER", INTEGER, int)
        return self + 0 if self.dtype is BOOL else self

    def _converted(self, instruction: str, dtype: torch.dtype, kind: type) -> "Node":
        if self.op == "constant":
            return self.graph.scalar(kind(self.number))
        return self.then("map", self.shape, instruction, dtype=dtype)

    def __add__(self, other: Any) -> "Node":
        return apply("ADD", self, other)

    def __sub__(self, other: Any) -> "Node":
        return apply("SUB", self, other)

    def __mul__(self, other: Any) -> "Node":
        return apply("MUL", self, other)

    def __truediv__(self, other: Any) -> "Node":
        return apply("DIV", self, other)

    def __invert__(self) -> "Node":
        return apply("XOR", self, True if self.dtype is BOOL else -1)

    def reduce(self, how: str, *dims: int) -> "Node":
        """It keeps the axes."""
        shape = [1 if axis in dims and how != "RUNNING_SUM" else size for axis, size in enumerate(self.shape)]
        return self.then("reduce", shape, how, tuple(sorted(dims)), dtype=FLOAT if self.is_float else INTEGER)

    def take(self, offsets: "Node", trailing: Shape = ()) -> "Node":
        """Runs of its elements, counted in row-major order."""
        return self.then("take", (*offsets.shape, *trailing), product(trailing), more=[offsets])


@dataclass
class Graph:
    conditions: Conditions = field(default_factory=dict)
    nodes: dict[Any, Node] = field(default_factory=dict)  # each after its inputs, and none twice
    held: list[Tensor] = field(default_factory=list)  # read in place
    effects: list[Node] = field(default_factory=list)  # these run though no output needs them

    def add(self, op: str, inputs: Sequence[Node], shape: Sequence[Dim], dtype: torch.dtype, *facts: Any) -> Node:
        key = op, dtype, _key(shape), _key(facts), *inputs
        if (node := self.nodes.get(key)) is None:
            node = self.nodes[key] = Node(self, op, tuple(inputs), settled(shape), dtype, facts)
        return node

    def hold(self, tensor: Tensor) -> Node:
        self.held.append(tensor)
        return self.add("held", (), tensor.shape, tensor.dtype, len(self.held) - 1)

    def scalar(self, value: Any) -> Node:
        if type(value) is Node:
            return value
        if type(value) is Size or (type(value) is int and abs(value) >= 2**31):
            return self.add("counter", (), (), INTEGER, value, 0)
        if type(value) not in (bool, int, float):
            raise NotImplementedError("no real number")
        return self.add("constant", (), (), {bool: BOOL, int: INTEGER, float: FLOAT}[type(value)], value)

    def count(self, length: Dim, start: Dim = 0, step: Dim = 1) -> Node:
        return self.add("counter", (), (length,), INTEGER, start, step)


def _key(values: Sequence[Any]) -> tuple[Any, ...]:
    """Hashing a size would fix its value, and 0.0 equals -0.0."""
    return tuple(
        [
            v.formula if (t := type(v)) is Size else _key(v) if t is tuple else repr(v) if t is float else v
            for v in values
        ]
    )


def broadcast(*shapes: Sequence[Dim]) -> Shape:
    found: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(found) - len(shape)):
            if not is_same(size, 1):
                found[axis] = size if is_same(found[axis], 1) else equal(found[axis], size)
    return tuple(found)


def apply(instruction: str, *operands: Any) -> Node:
    """One of the instructions in pointwise/map.c, in floats if any operand is one or it has no integer form."""
    graph = next(each.graph for each in operands if type(each) is Node)
    nodes = [graph.scalar(each) for each in operands]
    truth, values = nodes[: instruction == "WHERE"], nodes[instruction == "WHERE" :]
    if any(each.is_float for each in values) or instruction not in (*EITHER, *ONLY_INTEGER):
        if instruction in ONLY_INTEGER:
            raise NotImplementedError("it takes integers")
        name, dtype, values = instruction, FLOAT, [each.to(FLOAT) for each in values]
    else:
        stays_truth = instruction not in ("ADD", "SUB") and all(each.dtype is BOOL for each in values)
        name, dtype = f"INTEGER_{instruction}", BOOL if stays_truth else INTEGER
    shape = broadcast(*(each.shape for each in nodes))
    return graph.add("map", (*truth, *values), shape, BOOL if instruction in COMPARISONS else dtype, name)
