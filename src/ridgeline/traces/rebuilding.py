"""Builds `Op`s from a trace's events. What a live capture records and a trace omits, the events around may show."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ridgeline.arrays import Flags, Ints, flags, latest, mix, nearest, pick
from ridgeline.cost import lookup
from ridgeline.cost.calls import BACKWARD_SCOPE
from ridgeline.cost.forwarding import MODE, REUSED, STOPPED
from ridgeline.cost.rules import sparse
from ridgeline.cost.traffic import is_number
from ridgeline.records import Arg, Kernel, Op, Phase, Tensor
from ridgeline.traces.arguments import Arguments, dtype_name, has_shapes, is_composite, scalars
from ridgeline.traces.table import Signature
from ridgeline.traces.tree import Tree

SCRIPT = re.compile(r"\w+|<\w+ op>")  # the scope of a function in TorchScript
DETACH = "aten::detach"
NEIGHBOURS = 12
TICK_US = 1e-3
KERNEL_DTYPE = re.compile(r"\b(BFloat16|Half|float|double|long|int)\b|OpaqueType<(\d)u>")
BY_SIZE = {"1": "uint8", "2": "bf16", "4": "fp32", "8": "int64"}  # a copy needs only the width
NEVER_BARE = ("aten::mm", "aten::addmm", "aten::convolution")  # when they run, they call an op or launch a kernel


def _lacks_output(signature: Signature) -> bool:
    """A convolution from before strides and padding were recorded."""
    rule = lookup(signature.name)
    return rule is not None and rule.family == "convolution" and b'"[' not in scalars(signature.fields)


class Rebuilder:
    """`marks` is a hash, for each host event, of all that `build` reads about it."""

    def __init__(self, tree: Tree, owned: Flags) -> None:
        self._tree, self._signatures = tree, tree.table.signatures
        has_sparse = any(s.name in sparse.PARTS for s in self._signatures)
        self._arguments = [
            Arguments(s.fields, has_sparse and "mkl" not in s.name) if has_shapes(s.fields) else None
            for s in self._signatures
        ]
        self._composite = [s.is_annotation or is_composite(s.name, s.fields) for s in self._signatures]
        host, launchers, jobs = tree.host, tree.launcher[owned], tree.table.gpu.kind[owned]
        order = np.argsort(launchers, kind="stable")
        self._launchers, self._jobs = launchers[order], jobs[order]
        self._kernels = [Kernel(job.name, 0.0, 0.0) for job in tree.table.jobs]

        self._looks_ahead = flags(b"TensorList" in s.fields or _lacks_output(s) for s in self._signatures)
        # An autograd function's scope looks like a scripted one's, but has a sequence number.
        scripted = flags(SCRIPT.fullmatch(s.name) and Arguments(s.fields) for s in self._signatures)
        self._in_script = pick(scripted[host.kind] & (host.link < 0), tree.parent, False)
        self._in_mode = _recomputed_in_a_mode(tree)
        self._product = _products_before(tree)
        self.marks = mix(host.kind, host.link >= 0, self._in_script, self._in_mode, self._product)
        np.add.at(self.marks, launchers, mix(jobs))
        # An op's output is likely to be among the operands of the next few events.
        self._asking = np.flatnonzero(self._looks_ahead[host.kind])
        inside = np.maximum(host.start, host.end - TICK_US)[self._asking]
        last = latest(host.thread, host.start, host.thread[self._asking], inside)
        self._ahead = host.kind.take(last[:, None] + 1 + np.arange(NEIGHBOURS), mode="clip")
        self.marks[self._asking] += mix(*self._ahead.T)

    def build(self, events: Ints, phase: Phase) -> tuple[Op, list[Op]]:
        """A scope that holds these events, and the op for each."""
        host, step = self._tree.host, Op(BACKWARD_SCOPE if phase == "backward" else phase, 0.0, 0.0)
        launched = (self._launchers.searchsorted(events, side) for side in ("left", "right"))
        columns = (events, host.kind[events], self._tree.parent[events], host.link[events], *launched)
        ops: dict[int, Op] = {}
        for event, kind, parent, number, first, last in zip(*(column.tolist() for column in columns), strict=True):
            name, args, caller = self._signatures[kind].name, self._arguments[kind], ops.get(parent, step)
            if args is not None and (caller.name == name or self._in_script[event]):
                args = replace(args, on_stack_for=name)
            op = ops[event] = Op(name, 0.0, 0.0, args, composite=self._composite[kind])
            op.sequence = (0, number) if number >= 0 else None
            op.kernels = [self._kernels[job] for job in self._jobs[first:last]] if first < last else ()
            caller.children.append(op)
        for event in events[self._looks_ahead[host.kind[events]]].tolist():
            self._complete(ops[event], event)
        for event, op in ops.items():
            if phase == "backward" and (mark := _checkpoint_mark(op, in_mode=self._in_mode[event])):
                op.children.append(Op(mark, 0.0, 0.0))
            elif phase == "optimizer" and "addcmul" in op.name:
                _share_factors(op)
            if self._product[event] >= 0:
                _note_in_place(op, list(self._tensors([self._product[event]])))
        return step, list(ops.values())

    def _tensors(self, kinds: Iterable[int]) -> Iterator[Tensor]:
        return (arg for kind in kinds for arg in self._arguments[kind] or () if isinstance(arg, Tensor))

    def _complete(self, op: Op, event: int) -> None:
        following = list(self._tensors(self._ahead[self._asking.searchsorted(event)].tolist()))
        if isinstance(op.args, Arguments) and (shapes := op.args.listed_shapes()):
            op.args = replace(op.args, list_dtype=self._list_dtype(op, shapes, following))
        elif "conv" in op.name and len(tensors := op.tensors()) > 1:
            x, weight = tensors[:2]
            output = next((t for t in following if t.ndim == x.ndim > 2 and t.shape[0] == x.shape[0]), None)
            # A transposed one's weight has its axes the other way round, and its output is the larger.
            if output and output.shape[1:2] == weight.shape[:1] and output.shape[-1] <= x.shape[-1] + weight.shape[-1]:
                op.output = output

    def _list_dtype(self, op: Op, shapes: list[tuple[int, ...]], following: list[Tensor]) -> str | None:
        """By the ops inside it, its output in the ops after it, its kernels' names, or else the rest of the trace."""
        if own := [tensor for tensor in op.tensors() if tensor.ndim > 1]:  # a recurrent layer's input
            return own[0].dtype
        inside = (tensor for event in op.walk() for tensor in event.tensors() if not is_number(tensor))
        if dtypes := {tensor.dtype for tensor in inside if tensor.shape in shapes}:
            return dtypes.pop() if len(dtypes) == 1 else None
        total, rank = sum(map(math.prod, shapes)), max(map(len, shapes), default=0) + (op.name == "aten::stack")
        if output := next((t for t in following if t.ndim == rank > 0 and t.numel() == total), None):
            return output.dtype
        for kernel in (kernel for event in op.walk() for kernel in event.kernels):
            if match := KERNEL_DTYPE.search(kernel.name):
                return BY_SIZE.get(match[2]) if match[2] else dtype_name(match[1])
        seen = [self._dtypes[shape] for shape in shapes if shape and shape in self._dtypes]
        return dtypes.pop() if seen and len(dtypes := set.intersection(*seen)) == 1 else None

    @cached_property
    def _dtypes(self) -> dict[tuple[int, ...], set[str]]:
        """Those that each shape has anywhere in the trace."""
        found = defaultdict(set)
        for tensor in self._tensors(range(len(self._signatures))):
            found[tensor.shape].add(tensor.dtype)
        return dict(found)


def _products_before(tree: Tree) -> Ints:
    """For each of Inductor's elementwise kernels that directly follows a matmul, that one's signature."""
    host, found = tree.host, np.full(len(tree.host), -1)
    if (is_pointwise := tree.named(lambda name: name.startswith("triton_poi"))).any():
        is_product = tree.named(("aten::mm", "aten::addmm", "aten::bmm").__contains__)
        works = np.flatnonzero(is_product | tree.named(lambda name: name.startswith("triton_")))
        follows = is_pointwise[works[1:]] & is_product[works[:-1]] & (np.diff(tree.parent[works]) == 0)
        found[works[1:][follows]] = host.kind[works[:-1][follows]]
    return found


def _note_in_place(op: Op, product: list[Tensor]) -> None:
    """Inductor lists a kernel's buffers as those updated, read, then written. If the last is an input, none is new."""
    tensors = op.tensors()
    if len(product) > 2 and tensors and [t for t in tensors if t[:2] == product[-1][:2]] == tensors[-1:]:
        op.output = tensors[0]


def _recomputed_in_a_mode(tree: Tree) -> Flags:
    """Before torch 2.10 a mode has no event. It shows in the next tensor that the node saves, by detaching it again."""
    saves = np.flatnonzero(tree.named("detach".__eq__))
    next_save = np.append(saves, -1)[saves.searchsorted(np.arange(len(tree.host)))]
    node = nearest(tree.parent, tree.named(lambda name: name.startswith(BACKWARD_SCOPE)))
    return np.isin(np.where(pick(node, next_save, -2) == node, next_save, -2), tree.parent[tree.named(DETACH.__eq__)])


def _checkpoint_mark(op: Op, *, in_mode: bool) -> str | None:
    """An op that activation checkpointing skipped only saved its inputs, or was answered by a mode."""
    if not op.sequence:  # it recomputes with gradients on
        return None
    modes = [op] if in_mode else [child for child in op.children if child.name == MODE]
    if op.name != DETACH and any(map(_only_saves, modes)):
        return REUSED
    return STOPPED if _only_saves(op) and (op.children or op.name in NEVER_BARE) else None


def _only_saves(op: Op) -> bool:
    return all(child.name == DETACH for child in op.children) and not op.kernels


def _share_factors(op: Op) -> None:
    """An optimizer's running sum of squares is given one tensor as both factors. Only an update subtracts in place."""
    match op.args:
        case [total, first, second, float(scale) | int(scale)] if first == second and (scale > 0 or op.name[-1] != "_"):
            op.args = [total, _identified(first), _identified(first), scale]


def _identified(arg: Arg) -> Arg:
    if isinstance(arg, list):
        return list(map(_identified, arg))
    return arg._replace(identity=1) if isinstance(arg, Tensor) else arg
