"""Walks an event tree and picks out the calls to cost: the outermost op that has a rule, else its parts."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

from ridgeline.cost import Cost, Rule, forwarding, lookup
from ridgeline.cost.forwarding import PYTHON_DISPATCH, is_operator
from ridgeline.cost.registry import BY_PARTS, RULES
from ridgeline.cost.rules import attention, sparse
from ridgeline.cost.traffic import FREE
from ridgeline.records import BETWEEN_OPS, Kernel, Op, Phase, Site, Tensor
from ridgeline.records.profile import CONTRACTIONS, Inference

COMPILED_KERNELS = "(compiled kernels)"
FUSABLE = ("pointwise", "reduction")
# These only choose an implementation, after making any copies that it needs.
WRAPPERS = ("aten::linear", "aten::matmul", "aten::scaled_dot_product_attention")
BACKWARD_SCOPE = "autograd::engine::evaluate_function"
MATH_ATTENTION = "aten::_scaled_dot_product_attention_math"
COMPILED_GRAPH = "## Call CompiledFxGraph"
COMPILING = re.compile(r".*compile.* \(dynamo_timed\)")
FUSED_KERNEL = re.compile(r"(?:graph_\d+_)?((?:cpp|triton)_\w*?)(?:_\d+)?")
SCRIPTED_KERNEL = re.compile(r"(fused_\w+?)(?:_\d+)?")  # of TorchScript's fuser


class Group(NamedTuple):
    size: int
    ranks: tuple[int, ...] = ()  # their numbers in the job, where those are known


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
    thread: int = 0  # 0 is the step's own
    site: Site | None = None  # in the backward pass, that of its forward op
    recomputed: bool = False  # a forward op that activation checkpointing runs again
    fused: Cost | None = None  # the FLOPs of a compiled CPU kernel, which only its graph shows
    inferred: Inference | None = None  # how it is known, if the trace doesn't record it
    group: Group | None = None  # of a collective

    def events(self) -> list[Op]:
        return [*self.own, *(event for op in self.whole for event in op.walk())]

    def kernels(self) -> list[Kernel]:
        return [kernel for event in self.events() for kernel in event.kernels]

    @property
    def host_s(self) -> float:
        own_s = sum(max(0, op.time_s - sum(c.time_s for c in op.children if not c.thread)) for op in self.own)
        return own_s + sum(op.time_s for op in self.whole)

    def timed_by(self, twins: Mapping[Op, Op]) -> "Call":
        """The same call, with its times and kernels taken from another run of the step."""
        return replace(self, whole=[twins[op] for op in self.whole], own=[twins[op] for op in self.own])


class Place(NamedTuple):
    module: str | None = None
    phase: Phase = "forward"
    compiled: bool = False
    attention: Op | None = None  # the unfused attention call whose backward pass this is
    unmasked: Fraction | None = None  # within attention that is costed by its parts: the share of them that counts
    thread: int = 0
    site: Site | None = None  # that the backward pass takes from the forward one
    recomputed: bool = False


def find_calls(step: Op, owners: Mapping[int, str] | None = None, *, on_gpu: bool = False) -> list[Call]:
    """Every event of the step belongs to exactly one call, so their times add up to the step's.

    `owners` names the module that owns each storage, which places the ops of a compiled graph.

    With `on_gpu`, kernels time each part of an op, so a wrapper or an op with no cost gives way to its parts.
    """
    walk = _Walk(owners or {}, on_gpu)
    walk.visit(step, Place())
    return walk.calls


def is_call(name: str) -> bool:
    """Whether an event of this name can be a call. The others only hold calls."""
    return bool(lookup(name) or is_operator(name) or FUSED_KERNEL.fullmatch(name) or SCRIPTED_KERNEL.fullmatch(name))


def optimizer_of(scope: str) -> str | None:
    """Optimizer.step#AdamW.step -> AdamW.step"""
    return (scope.partition("#")[2] or scope) if scope.startswith("Optimizer.") else None


def _contractions_in(op: Op) -> Iterator[tuple[Op, Rule]]:
    for child in op.children:
        rule = lookup(child.name)
        if rule and rule.family in CONTRACTIONS and not rule.last_resort:
            yield child, rule
        # What a fake tensor does inside an op is bookkeeping, not the op's work.
        if child.name not in PYTHON_DISPATCH:
            yield from _contractions_in(child)


def _is_autocast(op: Op) -> bool:
    """Autocast converts the arguments and calls the same op again, with the dtype that really runs."""
    inner = next((child for child in op.children if child.name == op.name), None)
    if inner is None:
        return False
    pairs = zip(op.tensors(), inner.tensors(), strict=False)
    return any(a.dtype != b.dtype and a.dtype.startswith(("fp", "bf")) and a.shape == b.shape for a, b in pairs)


def _is_whole_attention(op: Op) -> bool:
    """Attention that is one call going forward, and many autograd nodes going back."""
    unfused = op.name.endswith(("attention", "attention_math")) and (
        op.name == MATH_ATTENTION or op.find(MATH_ATTENTION)
    )
    return bool(unfused) or op.name in attention.HINTED


def _closure_length(step: Op) -> int:
    """How many of an optimizer step's events are the closure's that it was given, as Lightning gives it one."""
    ran_model = (
        any(event.module is not None or event.name.startswith(BACKWARD_SCOPE) for event in child.walk())
        or (child.site is not None and child.site.phase != "optimizer")
        for child in step.children
    )
    return max((at + 1 for at, ran in enumerate(ran_model) if ran), default=0)


class _Walk:
    def __init__(self, owners: Mapping[int, str], on_gpu: bool) -> None:
        self.calls: list[Call] = []
        self._owners, self._on_gpu = owners, on_gpu
        self._gaps: dict[tuple[str | None, Phase], Call] = {}
        self._samples: int | None = None  # while autograd's own vmap runs
        self._attention_backward: dict[Op, Call] = {}
        self._last_nodes: dict[Op, tuple[int, int]] = {}  # for each such attention, the last of its nodes to run
        # By thread: the autograd number at which each forward event began, and where it was.
        self._numbers: dict[int, list[int]] = defaultdict(list)
        self._origins: dict[int, list[Place]] = defaultdict(list)

    def visit(self, op: Op, place: Place) -> None:
        place = self._enter(op, place)
        rule = lookup(op.name)
        if not rule and not is_operator(op.name):
            self._add_scope(op, place)
        elif place.attention and op.sequence is None:
            self._add_attention_backward(op, place.attention, place)
        elif rule and place.phase == "backward" and forwarding.is_skipped(op, rule.family):
            self._add_scope(op, place)
        elif result := forwarding.shortcut_for_zeros(op):
            made = RULES[result.name]  # more lazy zeros, or a copy of the other operand
            self._add(op, op.name, made.family, made.cost(result), place).whole.append(op)
        elif op.name not in attention.HINTED and self._forwards(op):
            self._add_forwarded(op, rule, place)
        elif op.has_sparse() and not (rule and rule.family in ("view", "custom")):
            self._add_sparse(op, place)
        elif rule and not self._gives_way(op, rule):
            self._add_ruled(op, rule, place)
        elif rule or op.composite or op.name in BY_PARTS:
            self._add_scope(op, place)
        else:
            self._add_unknown(op, None, place)

    def _gives_way(self, op: Op, rule: Rule) -> bool:
        has_better_parts = rule.last_resort or (self._on_gpu and op.name in WRAPPERS)
        return (has_better_parts and any(_contractions_in(op))) or _is_autocast(op)

    def _forwards(self, op: Op) -> bool:
        match op.name, op.args:
            case forwarding.ADDS_BATCH, [Tensor() as x, int(axis), *_] if -x.ndim <= axis < x.ndim:
                self._samples = x.shape[axis]
            case forwarding.REMOVES_BATCH, _:
                self._samples = None
        return forwarding.forwards(op) or (self._samples is not None and forwarding.has_batch(op, self._samples))

    def _enter(self, op: Op, place: Place) -> Place:
        if op.thread:
            place = place._replace(thread=op.thread)
        if op.name.startswith(BACKWARD_SCOPE):
            origin = self._origin(op)
            if origin.attention and op.sequence:
                # A backward pass runs its nodes from last to first, so a number that isn't lower starts another.
                if op.sequence >= self._last_nodes.get(origin.attention, op.sequence):
                    self._attention_backward.pop(origin.attention, None)
                self._last_nodes[origin.attention] = op.sequence
            return origin._replace(phase="backward", compiled=False, thread=place.thread)
        if op.module is not None:
            place = place._replace(module=op.module)
            if place.phase == "backward":
                place = place._replace(site=None, recomputed=True)
        elif optimizer := optimizer_of(op.name):
            place = Place(optimizer, "optimizer", thread=place.thread)
        elif op.name.startswith(COMPILED_GRAPH):
            place = place._replace(compiled=True)
        elif op.name == MATH_ATTENTION:
            place = place._replace(unmasked=attention.unmasked_share(op))
        if op.sequence:
            thread, number = op.sequence
            numbers = self._numbers[thread]
            # A backward node repeats an earlier number.
            if (not numbers or number >= numbers[-1]) and (place.phase != "backward" or is_operator(op.name)):
                numbers.append(number)
                self._origins[thread].append(self._as_origin(op, place))
        return place

    @staticmethod
    def _as_origin(op: Op, place: Place) -> Place:
        if op.site or place.recomputed:
            place = place._replace(site=op.site, recomputed=False)
        if not _is_whole_attention(op):
            return place._replace(attention=None) if place.attention else place
        whole = op.name in attention.HINTED or not forwarding.forwards(op)
        return place._replace(attention=op if whole else None, unmasked=attention.unmasked_share(op))

    def _origin(self, op: Op) -> Place:
        """An op records the number of the next autograd node, so the last one at or below it made it."""
        if op.sequence is None:
            return Place(self._owner(op.children[0]) if op.children else None)
        thread, number = op.sequence
        if thread not in self._numbers and self._numbers:
            thread = next(iter(self._numbers))
        at = bisect_right(self._numbers.get(thread, []), number)
        return self._origins[thread][at - 1] if at else Place()

    def _owner(self, op: Op) -> str | None:
        storages = (t.storage for t in op.tensors() if t.storage) if self._owners else ()
        return next((self._owners[storage] for storage in storages if storage in self._owners), None)

    def _add(self, op: Op, name: str, family: str | None, cost: Cost | None, place: Place) -> Call:
        call = Call(name, place.module, place.phase, family, cost, op)
        call.thread, call.site, call.recomputed = place.thread, place.site or op.site, place.recomputed
        self.calls.append(call)
        return call

    def _add_ruled(self, op: Op, rule: Rule, place: Place) -> None:
        cost = rule.cost(op)
        if cost is None:
            self._add_unknown(op, rule.family, place)
            return
        if place.unmasked and cost.matmul_flops and not _is_whole_attention(op):
            masked_flops = int(cost.matmul_flops * (1 - place.unmasked))
            cost = replace(cost, flops=cost.flops - masked_flops, matmul_flops=cost.matmul_flops - masked_flops)
        if place.compiled and (owner := self._owner(op)):
            place = place._replace(module=owner)
        self._hold(self._add(op, op.name, "view" if cost is FREE else rule.family, cost, place), place)

    def _hold(self, call: Call, place: Place) -> None:
        """Gives a call all the events below it, but for those that work out a tangent."""
        if (at := forwarding.tangent_start(call.op)) is None:
            call.whole.append(call.op)
            return
        call.own.append(call.op)
        call.whole += call.op.children[:at]
        for child in call.op.children[at:]:
            self.visit(child, place)

    def _add_forwarded(self, op: Op, rule: Rule | None, place: Place) -> None:
        first = len(self.calls)
        self._add_scope(op, place)
        inner = [call for call in self.calls[first:] if call.name != BETWEEN_OPS]
        if any(map(forwarding.has_data, (op, *(call.op for call in inner)))):
            for call in inner:  # a run without data, beside one with, only works out the result's shape
                on_meta = all(t.device_type == "meta" or not t.ndim for t in call.op.tensors())
                if on_meta and forwarding.lacks_data(call.op):
                    call.family, call.cost = "view", FREE
        by_subclass = any(child.name == forwarding.SUBCLASS for child in op.children)
        does_work = not op.composite and not (rule and rule.family == "view")
        if by_subclass and does_work and all(call.family == "view" and call.name != op.name for call in inner):
            self._add(op, op.name, rule.family if rule else None, None, place)  # it worked where no profiler can see

    def _add_sparse(self, op: Op, place: Place) -> None:
        if rule := lookup(sparse.name_of(op.name)):
            self._add_ruled(op, rule, place)
        elif op.composite or sparse.works_on_values(op):
            self._add_scope(op, place)
        else:
            self._add_unknown(op, None, place)

    def _add_unknown(self, op: Op, family: str | None, place: Place) -> None:
        fused = FUSED_KERNEL.fullmatch(op.name) or SCRIPTED_KERNEL.fullmatch(op.name)  # numbered afresh in each graph
        call = self._add(op, fused[1] if fused else op.name, "compiled" if fused else family, None, place)
        if op.name == attention.FLEX and op.args:  # its parts take in the pairs that its mask leaves out
            call.whole.append(op)
        elif self._on_gpu or any(not part.has_sparse() and rule.cost(part) for part, rule in _contractions_in(op)):
            # Count what can be seen, and leave only the rest unknown.
            call.own.append(op)
            for child in op.children:
                if any(is_call(event.name) for event in child.walk()):
                    self.visit(child, place)
                else:
                    call.whole.append(child)
        else:
            self._hold(call, place)

    def _add_scope(self, op: Op, place: Place) -> None:
        is_fused = FUSED_KERNEL.fullmatch(op.name) or (not op.composite and SCRIPTED_KERNEL.fullmatch(op.name))
        if is_fused or (self._on_gpu and op.kernels and is_operator(op.name)):
            self._add_unknown(op, None, place)
            return
        if op.name.startswith(COMPILED_GRAPH) and not any(FUSED_KERNEL.fullmatch(c.name) for c in op.children):
            # Unless told to, Inductor gives its CPU kernels no events: they are the graph's own time.
            self._add(op, COMPILED_KERNELS, "compiled", None, place).own.append(op)
        else:
            if (gap := self._gaps.get((place.module, place.phase))) is None:
                gap = self._gaps[place.module, place.phase] = self._add(op, BETWEEN_OPS, None, FREE, place)
            if COMPILING.fullmatch(op.name) and not any(event.kernels for event in op.walk()):
                gap.whole.append(op)  # its ops ran on fake tensors
                return
            gap.own.append(op)
        closure = _closure_length(op) if optimizer_of(op.name) else 0
        for at, child in enumerate(op.children):
            self.visit(child, Place(thread=place.thread) if at < closure else place)

    def _add_attention_backward(self, op: Op, forward: Op, place: Place) -> None:
        """Unfused attention's backward pass is a dozen autograd nodes. Together they are one call."""
        if forward not in self._attention_backward:
            name = f"{forward.name}_backward" if forward.name in attention.HINTED else attention.MATH_BACKWARD
            self._attention_backward[forward] = self._add(forward, name, "attention", RULES[name].cost(forward), place)
        self._attention_backward[forward].whole.append(op)
