"""Walks an event tree and picks out the calls to cost: the outermost op that has a rule, else its parts."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ridgeline.cost import Cost, Rule, lookup
from ridgeline.cost.rules.attention import MATH_BACKWARD
from ridgeline.cost.traffic import FREE
from ridgeline.records import BETWEEN_OPS, Op, Phase

COMPILED_KERNELS = "(compiled kernels)"
CONTRACTIONS = ("matmul", "convolution", "attention", "recurrent")
BACKWARD_SCOPE = "autograd::engine::evaluate_function"
MATH_ATTENTION = "aten::_scaled_dot_product_attention_math"
COMPILED_GRAPH = "## Call CompiledFxGraph"
FUSED_KERNEL = re.compile(r"(?:graph_\d+_)?((?:cpp|triton)_\w*?)(?:_\d+)?")
# What a fake tensor does inside an op is bookkeeping, not the op's work.
PYTHON_DISPATCH = ("PythonDispatchMode", "PythonSubclass")
TF32_KERNEL = re.compile(r"[tx]f32|s1688|s16816|tensorop|fmha_cutlass|_S_MX_", re.IGNORECASE)
SCOPE_NAMESPACES = ("autograd::", "torch::", "nn.Module", "Optimizer.")


@dataclass(slots=True)
class Call:
    name: str
    module: str | None
    phase: Phase
    family: str | None
    cost: Cost | None  # None is unknown
    op: Op  # whose arguments describe the call
    whole: list[Op] = field(default_factory=list)  # events that belong to it with all below them
    own: list[Op] = field(default_factory=list)  # events that belong to it without their children
    timed: bool = True  # False for an op in a GPU's trace that launched no kernel

    def events(self) -> list[Op]:
        return [*self.own, *(event for op in self.whole for event in op.walk())]

    @property
    def host_s(self) -> float:
        own_s = sum(max(0, op.time_s - sum(child.time_s for child in op.children)) for op in self.own)
        return own_s + sum(op.time_s for op in self.whole)

    def timed_by(self, twins: Mapping[Op, Op]) -> "Call":
        """The same call, with its times and kernels taken from another run of the step."""
        return replace(self, whole=[twins[op] for op in self.whole], own=[twins[op] for op in self.own])


class Place(NamedTuple):
    module: str | None = None
    phase: Phase = "forward"
    compiled: bool = False
    attention: Op | None = None  # the unfused attention call whose backward pass this is


def find_calls(step: Op, owners: Mapping[int, str] | None = None) -> list[Call]:
    """Every event of the step belongs to exactly one call, so their times add up to the step's.

    `owners` names the module that owns each storage, which places the ops of a compiled graph.
    """
    walk = _Walk(owners or {})
    walk.visit(step, Place())
    return walk.calls


def is_operator(name: str) -> bool:
    return "::" in name and " " not in name and not name.startswith(SCOPE_NAMESPACES)


def on_tensor_cores(call: Call, kernels: Iterable[str]) -> Call:
    """An fp32 contraction is scored as tf32 only where a kernel's name shows that it ran so."""
    if call.cost and call.cost.matmul_flops and call.cost.dtype == "fp32" and any(map(TF32_KERNEL.search, kernels)):
        return replace(call, cost=replace(call.cost, dtype="tf32"))
    return call


def shows_contraction(op: Op) -> bool:
    for child in op.children:
        rule = lookup(child.name)
        if rule and rule.family in CONTRACTIONS and not rule.last_resort:
            return True
        if child.name not in PYTHON_DISPATCH and shows_contraction(child):
            return True
    return False


def is_autocast(op: Op) -> bool:
    """Autocast converts the arguments and calls the same op again, with the dtype that really runs."""
    inner = next((child for child in op.children if child.name == op.name), None)
    if inner is None:
        return False
    pairs = zip(op.tensors(), inner.tensors(), strict=False)
    return any(a.dtype != b.dtype and a.is_float and a.shape == b.shape for a, b in pairs)


class _Walk:
    def __init__(self, owners: Mapping[int, str]) -> None:
        self.calls: list[Call] = []
        self._owners = owners
        self._gaps: dict[tuple[str | None, Phase], Call] = {}
        self._attention_backward: dict[Op, Call] = {}
        # By thread: the autograd number at which each forward event began, and where it was.
        self._numbers: dict[int, list[int]] = defaultdict(list)
        self._origins: dict[int, list[tuple[str | None, Op | None]]] = defaultdict(list)

    def visit(self, op: Op, place: Place) -> None:
        place = self._enter(op, place)
        rule = lookup(op.name)
        if place.attention and op.sequence is None and is_operator(op.name):
            self._add_attention_backward(op, place.attention, place)
        elif rule and not (rule.last_resort and shows_contraction(op)) and not is_autocast(op):
            self._add_ruled(op, rule, place)
        elif rule or op.composite or not is_operator(op.name):
            self._add_scope(op, place)
        else:
            self._add_unknown(op, op.name, None, place)

    def _enter(self, op: Op, place: Place) -> Place:
        if op.name.startswith(BACKWARD_SCOPE):
            module, attention = self._origin(op)
            return Place(module, "backward", attention=attention)
        if op.module is not None:
            place = place._replace(module=op.module)
        elif op.name.startswith("Optimizer."):
            place = Place(op.name.partition("#")[2] or op.name, "optimizer")
        elif op.name.startswith(COMPILED_GRAPH):
            place = place._replace(compiled=True)
        if op.sequence:
            thread, number = op.sequence
            numbers = self._numbers[thread]
            if not numbers or number >= numbers[-1]:  # a backward node repeats an earlier number
                unfused = op.name.endswith(("attention", "attention_math")) and (
                    op.name == MATH_ATTENTION or op.find(MATH_ATTENTION)
                )
                if place.phase != "backward" or is_operator(op.name):
                    numbers.append(number)
                    self._origins[thread].append((place.module, op if unfused else None))
        return place

    def _origin(self, op: Op) -> tuple[str | None, Op | None]:
        """An op records the number of the next autograd node, so the last one at or below it made it."""
        if op.sequence is None:
            return self._owner(op.children[0]) if op.children else None, None
        thread, number = op.sequence
        if thread not in self._numbers and self._numbers:
            thread = next(iter(self._numbers))
        at = bisect_right(self._numbers.get(thread, []), number)
        return self._origins[thread][at - 1] if at else (None, None)

    def _owner(self, op: Op) -> str | None:
        storages = (t.storage for t in op.tensors() if t.storage) if self._owners else ()
        return next((self._owners[storage] for storage in storages if storage in self._owners), None)

    def _add_ruled(self, op: Op, rule: Rule, place: Place) -> None:
        cost = rule.cost(op)
        if cost is None:
            self._add_unknown(op, op.name, rule.family, place)
            return
        module = (place.compiled and self._owner(op)) or place.module
        family = "view" if cost is FREE else rule.family
        self.calls.append(Call(op.name, module, place.phase, family, cost, op, whole=[op]))

    def _add_unknown(self, op: Op, name: str, family: str | None, place: Place) -> None:
        call = Call(name, place.module, place.phase, family, None, op)
        self.calls.append(call)
        if shows_contraction(op):  # count what can be seen, and leave only the rest unknown
            call.own.append(op)
            self._visit_children(op, place)
        else:
            call.whole.append(op)

    def _add_scope(self, op: Op, place: Place) -> None:
        if fused := FUSED_KERNEL.fullmatch(op.name):
            self._add_unknown(op, fused[1], "compiled", place)
            return
        if op.name.startswith(COMPILED_GRAPH) and not any(FUSED_KERNEL.fullmatch(c.name) for c in op.children):
            # Unless told to, Inductor gives its CPU kernels no events: they are the graph's own time.
            self.calls.append(Call(COMPILED_KERNELS, place.module, place.phase, "compiled", None, op, own=[op]))
        else:
            if (gap := self._gaps.get((place.module, place.phase))) is None:
                gap = Call(BETWEEN_OPS, place.module, place.phase, None, FREE, op)
                self._gaps[place.module, place.phase] = gap
                self.calls.append(gap)
            gap.own.append(op)
        self._visit_children(op, place)

    def _visit_children(self, op: Op, place: Place) -> None:
        for child in op.children:
            self.visit(child, place)

    def _add_attention_backward(self, op: Op, forward: Op, place: Place) -> None:
        """Unfused attention's backward pass is a dozen autograd nodes. Together they are one call."""
        if forward not in self._attention_backward:
            rule = lookup(MATH_BACKWARD)
            cost = rule.cost(forward) if rule else None
            call = Call(MATH_BACKWARD, place.module, "backward", "attention", cost, forward)
            self._attention_backward[forward] = call
            self.calls.append(call)
        self._attention_backward[forward].whole.append(op)
