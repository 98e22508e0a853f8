"""Picks out the calls to cost. A step repeats, so each distinct tree of ops is built and costed only once."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ridgeline.arrays import Flags, Ints, Runs, flags, mix, nearest, pick
from ridgeline.cost import Cost, Rule, lookup
from ridgeline.cost.calls import (
    CONTRACTIONS,
    FUSED_KERNEL,
    Call,
    is_autocast,
    shows_contraction,
)
from ridgeline.cost.device_work import on_tensor_cores
from ridgeline.cost.forwarding import forwards_in_trace, is_operator, is_skipped_in_trace, tangent_start
from ridgeline.cost.traffic import FREE
from ridgeline.records import BETWEEN_OPS, Kernel, Op, Sparse, Tensor
from ridgeline.traces import arguments
from ridgeline.traces.tree import Tree

# These only choose an implementation, after making any copies that it needs, and a trace times each part.
WRAPPERS = ("aten::linear", "aten::matmul", "aten::scaled_dot_product_attention")
NEIGHBOURS = 12
KERNEL_DTYPE = re.compile(r"\b(BFloat16|Half|float|double|long|int)\b|OpaqueType<(\d)u>")
BY_SIZE = {"1": "uint8", "2": "bf16", "4": "fp32", "8": "int64"}  # a copy needs only the width


class Operators(NamedTuple):
    calls: list[Call]  # one of each kind, not yet placed in a module
    head: Ints  # for each host event, the event that starts its call; -1 outside any op
    kind: Ints  # for each such head, a position in `calls`
    root: Ints  # for each host event, the outermost op around it


def find(tree: Tree, owned: Flags) -> Operators:
    """`owned` marks the GPU events whose time goes to the op that launched them."""
    table, host = tree.table, tree.host
    rules = [lookup(signature.name) for signature in table.signatures]
    is_op = flags(
        r or is_operator(s.name) or FUSED_KERNEL.fullmatch(s.name) for r, s in zip(rules, table.signatures, strict=True)
    )[host.kind]
    root = nearest(tree.parent, is_op & (pick(nearest(tree.parent, is_op), tree.parent, -1) < 0))
    launched = np.flatnonzero(owned)
    launched = launched[np.argsort(tree.launcher[launched], kind="stable")]
    launchers = tree.launcher[launched]
    wanted = root >= 0
    if len(table.gpu):  # then an op matters only for its kernels, or for its FLOPs
        matters = flags(rule and rule.family in CONTRACTIONS for rule in rules)[host.kind]
        matters[launchers] = True
        wanted &= np.bincount(root[matters & wanted], minlength=len(host))[root] > 0

    events = np.flatnonzero(wanted)
    kernels = np.zeros(len(host), np.uint64)
    np.add.at(kernels, launchers, mix(table.gpu.kind[launched]))
    is_root = root[events] == events
    shape = np.where(is_root, 0, events - tree.parent[events])
    runs = Runs.of(is_root, mix(host.kind[events], shape, kernels[events]))

    walk = _Walk(tree, rules, launchers, table.gpu.kind[launched])
    for first, length in zip(
        events[runs.starts[runs.examples]].tolist(), runs.lengths[runs.examples].tolist(), strict=True
    ):
        walk.add_tree(first, length)
    head, kind = np.full(len(host), -1), np.full(len(host), -1)
    head[events] = root[events] + np.array(walk.heads, int)[runs.slot]
    kind[events] = np.array(walk.kinds, int)[runs.slot]
    return Operators(walk.calls, head, kind, root)


def _only_dispatches(op: Op) -> bool:
    """Whether one of torch's ops just calls others. Without torch to ask, its parts and their times must tell."""
    if not op.name.startswith("aten::") or op.args is None:
        return False
    return 2 * sum(child.time_s for child in op.children) > op.time_s or any(
        (rule := lookup(child.name)) and rule.family in CONTRACTIONS for child in op.children
    )


def _wraps(op: Op, rule: Rule) -> bool:
    if (rule.last_resort or op.name in WRAPPERS) and shows_contraction(op):
        return True
    # A copy may call itself for real, and a trace has no addresses to tell that from a transform's echo.
    return is_autocast(op) or (rule.family not in ("view", "copy") and forwards_in_trace(op))


def _has_its_kernel(call: Call, kernels: Sequence[str]) -> bool:
    """Where events were dropped, a contraction can be left with only a fill of its workspace, or its bias."""
    if call.name in WRAPPERS and call.cost:
        return bool(call.op.kernels)
    return any(call.family not in CONTRACTIONS or not name.startswith("Memset") for name in kernels)


class _Walk:
    def __init__(self, tree: Tree, rules: Sequence[Rule | None], launchers: Ints, jobs: Ints) -> None:
        self.calls: list[Call] = []
        self.heads: list[int] = []  # for each event of each tree in turn, counted from that tree's root
        self.kinds: list[int] = []
        self._tree, self._rules, self._launchers, self._jobs = tree, rules, launchers, jobs
        self._signatures = tree.table.signatures
        self._arguments = [
            arguments.Arguments(s.fields) if arguments.has_shapes(s.fields) else None for s in self._signatures
        ]
        self._kernels = [Kernel(job.name, 0.0, 0.0) for job in tree.table.jobs]
        self._known: dict[object, int] = {}
        self._first = 0
        self._position: dict[Op, int] = {}
        self._kinds: list[int] = []

    def add_tree(self, first: int, length: int) -> None:
        host, span = self._tree.host, slice(first, first + length)
        self._first, self._kinds = first, host.kind[span].tolist()
        ops = [
            Op(self._signatures[kind].name, 0.0, time, self._arguments[kind])
            for kind, time in zip(self._kinds, host.length[span].tolist(), strict=True)
        ]
        for op, parent in zip(ops[1:], self._tree.parent[span].tolist()[1:], strict=True):
            ops[parent - first].children.append(op)
        own = slice(*self._launchers.searchsorted((first, first + length)).tolist())
        for launcher, job in zip(self._launchers[own].tolist(), self._jobs[own].tolist(), strict=True):
            ops[launcher - first].kernels = (*ops[launcher - first].kernels, self._kernels[job])
        self._position = {op: at for at, op in enumerate(ops)}
        self._visit(ops[0], 0, -1)

    def _visit(self, op: Op, head: int, kind: int) -> None:
        """Appends a head and a kind for this event and each below it, in their order."""
        at = self._position[op]
        rule = self._rules[self._kinds[at]]
        is_wrapper = rule and _wraps(op, rule)
        cost = self._cost(op, rule) if rule and not is_wrapper else None
        if rule and cost:
            cost = FREE if rule.family in CONTRACTIONS and is_skipped_in_trace(op) else cost
            call = Call(op.name, None, "forward", "view" if cost is FREE else rule.family, cost, op, whole=[op])
            if (tangents := tangent_start(op)) is not None:
                call.own, call.whole = [op], op.children[:tangents]
            size, kind = len(call.events()), self._kind(call, at)
            self.heads += [at] * size
            self.kinds += [kind] * size
            for child in op.children[tangents:] if tangents is not None else ():
                self._visit(child, at, kind)
            return
        if fused := FUSED_KERNEL.fullmatch(op.name):
            head, kind = at, self._kind(Call(fused[1], None, "forward", "compiled", None, op, own=[op]), at)
        elif rule or is_operator(op.name):
            on_cpu = not self._tree.table.jobs
            name = BETWEEN_OPS if on_cpu and (is_wrapper or _only_dispatches(op)) else op.name
            cost = FREE if name == BETWEEN_OPS else None
            head, kind = (
                at,
                self._kind(Call(name, None, "forward", rule.family if rule else None, cost, op, own=[op]), at),
            )
        self.heads.append(head)
        self.kinds.append(kind)
        for child in op.children:
            self._visit(child, head, kind)

    def _kind(self, call: Call, at: int) -> int:
        kernels = tuple(kernel.name for event in call.events() for kernel in event.kernels)
        call = on_tensor_cores(call, kernels)
        call.timed = not self._tree.table.jobs or _has_its_kernel(call, kernels)
        kind = self._known.setdefault((self._kinds[at], call.name, call.cost, kernels), len(self.calls))
        if kind == len(self.calls):
            self.calls.append(call)
        return kind

    def _cost(self, op: Op, rule: Rule) -> Cost | None:
        """A trace leaves out some of what a rule needs, but the kernels and the ops that follow can show it."""
        at = self._position[op]
        fields = self._signatures[self._kinds[at]].fields
        if op.args is not None and b"TensorList" in fields:
            op.args = arguments.Arguments(fields, self._list_dtype(op, fields))
        if op.has_sparse() and rule.family not in ("view", "custom"):
            if "mkl" not in op.name:  # a trace doesn't say how much a sparse tensor stores
                return None
            # oneDNN's tensors have no strides either, but are dense.
            op.args = [Tensor(arg.shape, arg.dtype) if isinstance(arg, Sparse) else arg for arg in op.args or ()]
        cost = rule.cost(op)
        if cost is None and rule.family == "convolution" and len(tensors := op.tensors()) > 1:
            x, weight = tensors[:2]
            outputs = (t for t in self._following(op) if t.ndim == x.ndim > 2 and t.shape[0] == x.shape[0])
            output = next(outputs, None)
            # A transposed one's weight has its axes the other way round, and its output is the larger.
            if output and output.shape[1:2] == weight.shape[:1] and output.shape[-1] <= x.shape[-1] + weight.shape[-1]:
                cost = rule.cost(replace(op, output=output))
        return cost

    def _following(self, op: Op) -> list[Tensor]:
        """The operands of the next few events, among which its output is likely to be."""
        start = self._first + self._position[op] + sum(1 for _ in op.walk())
        kinds = self._tree.host.kind[start : start + NEIGHBOURS].tolist()
        return [arg for kind in kinds for arg in self._arguments[kind] or () if isinstance(arg, Tensor)]

    def _list_dtype(self, op: Op, fields: bytes) -> str | None:
        shapes = arguments.listed_shapes(fields)
        sizes = {sum(Tensor(shape, "").numel() for shape in shapes), *(Tensor(shape, "").numel() for shape in shapes)}
        inside = [tensor for child in op.children for event in child.walk() for tensor in event.tensors()]
        if alike := next((t for t in (*inside, *self._following(op)) if t.ndim and t.numel() in sizes), None):
            return alike.dtype
        for kernel in (kernel for event in op.walk() for kernel in event.kernels):
            if match := KERNEL_DTYPE.search(kernel.name):
                return BY_SIZE.get(match[2]) if match[2] else arguments.dtype_name(match[1])
        return None
