"""Gives each node a place in memory. Views cost nothing, and formulas of elements wait until something needs them."""

import ctypes
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ridgeline.inference.graphs.nodes import BOOL, FLOAT, INTEGER, Graph, Node
from ridgeline.inference.graphs.sizes import now, product, same_shape
from ridgeline.inference.packed_weight import PackedWeight
from ridgeline.inference.plans.program import Kernel, Program
from ridgeline.inference.plans.views import Buffer, View, dense_strides, fresh, merged
from ridgeline.kernels import steps
from ridgeline.kernels.ops.linear import in_place

MAP = "pointwise/map.c", "map_step"
TYPES = in_place.TYPES | {INTEGER: "INT64", torch.int32: "INT32", torch.int8: "INT8", BOOL: "BOOL"}
LAZY = ("map", "constant", "counter", "permute", "expand", "slice", "reshape", "whole", "input", "held")
LOWERINGS: dict[str, Callable[["Lowering", Node], View]] = {}
NARROW_ROW = 8  # elements: a row this short costs more to start than to compute


def lowers(*ops: str) -> Callable[[Any], Any]:
    return lambda function: LOWERINGS.update(dict.fromkeys(ops, function)) or function


def type_of(view: View) -> int:
    return steps.names(MAP[0], "type")[TYPES[view.dtype] if view.buffer else "COUNTER"]


def wide(dtype: torch.dtype) -> torch.dtype:
    return FLOAT if dtype.is_floating_point else BOOL if dtype is BOOL else INTEGER


def held(t: torch.Tensor) -> View:
    return View(Buffer(home=("address", t.data_ptr()), is_early=True), 0, tuple(t.shape), t.stride(), t.dtype)


class Formula:
    """A program for pointwise/map.c."""

    def __init__(self) -> None:
        self.code: list[int] = []
        self.operands: list[View] = []

    def push(self, instruction: str, *arguments: int, constant: int = 0) -> int:
        arguments = (*arguments, *arguments[:1] * 2)[:3] if instruction != "LOAD" else arguments
        word = steps.names(MAP[0], "instruction")[instruction] | sum(
            each << 8 * (at + 1) for at, each in enumerate(arguments)
        )
        self.code.append(word | constant << 32)
        return len(self.code) - 1

    def load(self, view: View) -> int:
        self.operands.append(view)
        return self.push("LOAD", len(self.operands))

    def number(self, value: Any) -> int:
        if type(value) is not float:
            return self.push("INTEGER_CONSTANT", constant=int(value))
        return self.push("CONSTANT", constant=int.from_bytes(ctypes.c_float(value), sys.byteorder, signed=True))

    def fits(self) -> bool:
        return len(self.code) <= steps.constant(MAP[0], "INSTRUCTIONS") and len(self.operands) < steps.constant(
            MAP[0], "OPERANDS"
        )


class Lowering:
    def __init__(self, graph: Graph, outputs: Sequence[Node]) -> None:
        self.graph, self.program = graph, Program()
        self.views: dict[Node, View] = {}
        self.instead: dict[Node, Callable[[], View] | None] = {}  # None if it is a part of a later node's step
        self.read_inputs: set[int] = set()
        self.users: dict[Node, list[Node | None]] = defaultdict(list)  # None is the caller
        for node in (*outputs, *graph.effects):
            self.users[node].append(None)
        for node in reversed(graph.nodes.values()):
            for each in dict.fromkeys(node.inputs) if node in self.users else ():
                self.users[each].append(node)
        self.nodes = [node for node in graph.nodes.values() if node in self.users]
        self._copies: dict[Any, View] = {}

    def lower(self) -> None:
        for node in self.nodes:
            if self.instead.get(node, node.op not in LAZY):
                self.view(node)

    def only_user(self, node: Node) -> Node | None:
        return users[0] if len(users := self.users[node]) == 1 else None

    def view(self, node: Node) -> View:
        if (found := self.views.get(node)) is None:
            make = self.instead.get(node)
            found = self.views[node] = make() if make else LOWERINGS[node.op](self, node)
        return found

    def add(self, kernel: Kernel, out: View | None, *, work: Any = 0, apart: bool = False, **arguments: Any) -> None:
        """An argument's name has __ for the dot into a struct. Every view among them but `out` is read."""
        given = (each for value in arguments.values() for each in (value if type(value) is list else [value]))
        reads = [each for each in given if type(each) is View and each is not out]
        self.program.work += work
        named = {name.replace("__", "."): value for name, value in arguments.items()}
        self.program.add(kernel, named, reads, [out] if out else [], apart=apart)

    # ---- Copies ----

    def dense(self, node: Node, order: Sequence[int] | None = None, dtype: torch.dtype | None = None) -> View:
        """Dense in that order of its axes, and wide unless a dtype is given."""
        dtype, order = dtype or wide(node.dtype), tuple(range(node.ndim) if order is None else order)
        if not self.is_pending(node):
            view = self.view(node)
            if view.buffer and view.dtype is dtype and view.is_dense(order):
                return view._replace(strides=dense_strides(node.shape, order))
        if (key := (node, order, dtype)) not in self._copies:
            self._copies[key] = self.write(fresh(node.shape, dtype, order), node)
        return self._copies[key]

    def rows(self, node: Node, *, as_stored: bool = False) -> View:
        """With its last axis dense, and in float32 unless `as_stored`."""
        view = self.view(node)
        return view if view.runs_along(-1) and (as_stored or view.dtype is FLOAT) else self.dense(node)

    def copy(self, to: View, source: View, *, apart: bool = False) -> View:
        (formula := Formula()).load(source)
        return self._run(formula, to, apart)

    def write(self, to: View, node: Node, *, apart: bool = False) -> View:
        if self.is_pending(node) or node.op == "constant":
            return self._run(self._formula(node), to, apart)
        return self.copy(to, self.view(node), apart=apart)

    # ---- Formulas ----

    def is_pending(self, node: Node) -> bool:
        """Whether it can be computed wherever its one user wants it."""
        return node.op == "map" and node not in self.views and node not in self.instead and len(self.users[node]) == 1

    def _formula(self, root: Node) -> Formula:
        def place(node: Node, is_root: bool = False) -> int:
            while node.op == "expand" and not is_root:
                node = node.inputs[0]
            if node not in places:
                if node.op == "constant":
                    places[node] = formula.number(node.number)
                elif is_root or (inline and self.is_pending(node) and same_shape(node.shape, root.shape)):
                    places[node] = formula.push(node.facts[0], *[place(each) for each in node.inputs])
                else:
                    places[node] = formula.load(self.view(node))
            return places[node]

        for inline in (True, False):  # noqa: B007
            formula, places = Formula(), dict[Node, int]()
            place(root, True)
            if formula.fits():
                break
        return formula

    def compute(self, node: Node) -> View:
        """Laid out as its first whole operand is, so that channels stay last, and heads within their positions."""
        formula = self._formula(node)
        like = (each.order() for each in formula.operands if each.buffer and same_shape(each.shape, node.shape))
        return self._run(formula, fresh(node.shape, wide(node.dtype), next(like, None)), False)

    def _run(self, formula: Formula, to: View, apart: bool) -> View:
        order = to.order()
        views = [to.permute(order), *(each.expand(to.shape).permute(order) for each in formula.operands)]
        axes, limit = merged(views[0].shape, [view.strides for view in views]), steps.constant(MAP[0], "AXES")
        if axes and now(axes[-1][0]) < NARROW_ROW:
            axes.append(axes.pop(max(range(len(axes)), key=lambda axis: now(axes[axis][0]))))
        axes = [(1, (0,) * len(views))] * (limit - len(axes)) + axes
        (sizes, strides), starts = zip(*axes[-limit:], strict=True), [views]
        for size, apart_by in axes[:-limit]:  # a step for each index of the axes that are too many
            starts = [
                [view._replace(offset=view.offset + at * step) for view, step in zip(each, apart_by, strict=True)]
                for each in starts
                for at in range(size)
            ]
        for each in starts:
            self.add(
                MAP, each[0], work=4 * product(to.shape), apart=apart, sizes=sizes, length=len(formula.code), at=each,
                types=[type_of(view) for view in views], code=formula.code,
                strides=[axis[operand] for operand in range(len(views)) for axis in strides],
            )  # fmt: skip
        return to


@lowers("map", "constant")
def _computed(lowering: Lowering, node: Node) -> View:
    return lowering.compute(node)


@lowers("counter")
def _counter(lowering: Lowering, node: Node) -> View:
    return View(None, node.facts[0], node.shape, node.facts[1:][: node.ndim], INTEGER)


@lowers("input")
def _input(lowering: Lowering, node: Node) -> View:
    lowering.read_inputs.add(node.facts[0])
    return View(Buffer(home=("input", node.facts[0])), 0, node.shape, dense_strides(node.shape), node.dtype)


@lowers("held")
def _held(lowering: Lowering, node: Node) -> View:
    if isinstance(tensor := lowering.graph.held[node.facts[0]], PackedWeight):
        raise NotImplementedError("it reads a packed weight itself")
    return held(tensor)


@lowers("permute", "expand", "slice")
def _viewed(lowering: Lowering, node: Node) -> View:
    view = lowering.view(node.inputs[0])
    if node.op == "slice":
        dim, start, step = node.facts
        return view.slice(dim, start, node.shape[dim], step)
    return view.permute(node.facts) if node.op == "permute" else view.expand(node.shape)


@lowers("reshape", "whole")
def _reshaped(lowering: Lowering, node: Node) -> View:
    source = node.inputs[0]
    view = lowering.view(source)
    if found := view.reshape(node.shape):
        return found
    return lowering.dense(source, dtype=view.dtype)._replace(shape=node.shape, strides=dense_strides(node.shape))
