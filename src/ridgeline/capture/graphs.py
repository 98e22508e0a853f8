"""The FLOPs of torch.compile's fused CPU kernels, which no event shows: those of their graph, less those that show.

Each graph is kept as Dynamo hands it to the compiler. Afterwards it runs again on fake tensors like the real ones.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import wraps
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from ridgeline.capture.events import in_bulk
from ridgeline.capture.internals import profiling
from ridgeline.capture.internals.tensors import FakeTensorMode, uncached_fake_ops
from ridgeline.capture.profiler import Capture
from ridgeline.cost import Cost
from ridgeline.cost.calls import BACKWARD_SCOPE, COMPILED_KERNELS, Call, find_calls
from ridgeline.cost.registry import CPP_KERNEL
from ridgeline.grouping import grouped
from ridgeline.records import Op

MARK = "ridgeline.graph "
# Any other function is one that the user allowed into the graph, and a second call might change their program.
PURE = ("torch", "_operator", "math", "builtins", "einops")
FOR_ALL_THREADS = "_set_deterministic_algorithms"  # the one setting that a graph can leave changed


class _Like(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool


_Argument = _Like | int | float


class _Copy(NamedTuple):
    graph: fx.GraphModule
    held: tuple[_Argument, ...]
    updates: bool  # it is all an optimizer's


class _Entry(NamedTuple):
    """All that the work of one call of a graph depends on."""

    graph: fx.GraphModule
    args: tuple[_Argument, ...]
    has_grad: bool
    autocast: torch.dtype | None
    updates: bool


class Graphs:
    def __init__(self) -> None:
        self.is_marking = False
        self._entries: dict[_Entry, int] = {}
        self._counted: dict[_Entry, list[Call] | None] = {}

    def compiling(self, graph: fx.GraphModule, compile_: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
        kept = _copy(graph)  # the compiler rewrites it
        compiled = compile_()
        if kept is None:
            return compiled

        @wraps(compiled)
        def marked(*args: Any) -> Any:
            if not (self.is_marking and (entry := _entry(kept, args))):
                return compiled(*args)
            with profiling.Mark(f"{MARK}{self._entries.setdefault(entry, len(self._entries))}"):
                return compiled(*args)

        return marked

    def fill_in(self, step: Op, calls: Sequence[Call]) -> None:
        """Gives the fused kernels among the step's calls their FLOPs. No profiler may be running."""
        entries, owners = [*self._entries], {call.op: call for call in calls}
        for number, is_backward, scopes in _passes(step) if entries else ():
            shown = [owners[event] for scope in scopes for event in scope.walk() if event in owners]
            fused = [call for call in shown if call.name == COMPILED_KERNELS or call.name.startswith(CPP_KERNEL)]
            if fused and (eager := self._eager(entries[number])):
                whole = [call for call in eager if (call.phase == "backward") == is_backward]
                _leave_out_masked(whole, shown)
                for call in shown if entries[number].updates else ():
                    call.phase = "optimizer"
                _share_out(_hidden(whole, shown), fused)

    def _eager(self, entry: _Entry) -> list[Call] | None:
        """On a thread of its own, since the script's has its modes, such as autocast, and a graph may change them."""
        if entry not in self._counted:
            self._counted[entry] = None
            with suppress(Exception), ThreadPoolExecutor(1) as pool:  # as where a shape depends on values
                self._counted[entry] = pool.submit(_count, entry).result()
        return self._counted[entry]


def _copy(graph: fx.GraphModule) -> _Copy | None:
    """Tensors that the graph holds, such as an optimizer's state, become further inputs, so that the copy has none."""
    nodes = [node for each in graph.modules() if isinstance(each, fx.GraphModule) for node in each.graph.nodes]
    packages = {(getattr(node.target, "__module__", None) or "torch").partition(".")[0] for node in nodes}
    names = {getattr(node.target, "__name__", None) for node in nodes}
    if not packages.issubset(PURE) or FOR_ALL_THREADS in names or any(node.op == "call_module" for node in nodes):
        return None
    stacks = [node.stack_trace for node in nodes if node.op.startswith("call") and node.stack_trace]
    updates = bool(stacks) and all("torch/optim/" in stack for stack in stacks)
    copy, held = deepcopy(graph.graph), []
    for node in copy.nodes:
        node.meta = {}  # which would keep its tensors alive
        if node.op == "get_attr" and isinstance(value := attrgetter(str(node.target))(graph), Tensor):
            held.append(value)
            node.op, node.target = "placeholder", node.name
    module, likes = fx.GraphModule(graph, copy), _described(held)
    return None if likes is None or [*module.parameters(), *module.buffers()] else _Copy(module, likes, updates)


def _described(args: Iterable[Any]) -> tuple[_Argument, ...] | None:
    described: list[_Argument] = []
    for arg in args:
        if type(arg) in (Tensor, nn.Parameter) and arg.is_cpu and arg.layout == torch.strided and not arg.is_nested:
            described.append(_Like(tuple(arg.shape), arg.stride(), arg.dtype, arg.requires_grad))
        elif isinstance(arg, int | float):
            described.append(arg)
        else:
            return None
    return tuple(described)


def _entry(copy: _Copy, args: Iterable[Any]) -> _Entry | None:
    if (described := _described(args)) is None:
        return None
    autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
    return _Entry(copy.graph, described + copy.held, torch.is_grad_enabled(), autocast, copy.updates)


def _passes(step: Op) -> Iterator[tuple[int, bool, list[Op]]]:
    """Each call of a graph, and then its backward pass: the number of its entry, whether it is that, and its events."""
    events = list(step.walk())
    nodes = grouped((op for op in events if op.name.startswith(BACKWARD_SCOPE)), lambda op: op.sequence)
    for mark in (op for op in events if op.name.startswith(MARK)):
        number = int(mark.name.removeprefix(MARK))
        yield number, False, [mark]
        made = {op.sequence for op in mark.walk() if op.sequence and op.name == "CompiledFunction"}
        for scopes in zip(*(nodes.get(sequence, ()) for sequence in made), strict=False):  # again, with retain_graph
            yield number, True, list(scopes)


def _count(entry: _Entry) -> list[Call] | None:
    """A compiled backward pass works out every output's share, with zeros for those that the loss leaves out."""
    capture = Capture(cuda=False)
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=None), uncached_fake_ops():
        args = [_fake(arg) if isinstance(arg, _Like) else arg for arg in entry.args]
        with capture.running(), capture.step():
            with torch.set_grad_enabled(entry.has_grad), torch.autocast("cpu", entry.autocast, bool(entry.autocast)):
                outputs = entry.graph.forward(*args)
            inputs, outputs = ([t for t in ts if isinstance(t, Tensor) and t.requires_grad] for ts in (args, outputs))
            if inputs and outputs:
                torch.autograd.grad(outputs, inputs, [torch.empty_like(t) for t in outputs], allow_unused=True)
    with in_bulk():
        calls = find_calls(capture.steps()[0])
    return calls if all(call.cost for call in calls) else None


def _fake(like: _Like) -> Tensor:
    return torch.empty_strided(like.shape, like.strides, dtype=like.dtype, requires_grad=like.requires_grad)


def _leave_out_masked(whole: Sequence[Call], shown: Sequence[Call]) -> None:
    """Attention with dropout is compiled into plain products, which take in the pairs that its mask hides."""
    all_, seen = (sum(call.cost.matmul_flops for call in calls if call.cost) for calls in (whole, shown))
    products = [(call, call.cost) for call in shown if call.cost and call.name == "aten::bmm"]
    total = sum(cost.matmul_flops for _, cost in products)
    if any(call.family == "attention" for call in whole) and 0 < seen - all_ < total:
        for call, cost in products:
            masked = cost.matmul_flops * (seen - all_) // total
            call.cost = replace(cost, flops=cost.flops - masked, matmul_flops=cost.matmul_flops - masked)


def _share_out(hidden: Cost, fused: Sequence[Call]) -> None:
    """By their bytes. Only the sum is exact."""
    ends = [0, *accumulate(call.cost.bytes + 1 if call.cost else 1 for call in fused)]
    for call, (start, end) in zip(fused, pairwise(ends), strict=True):
        flops, matmul_flops = (n * end // ends[-1] - n * start // ends[-1] for n in (hidden.flops, hidden.matmul_flops))
        call.fused = Cost(flops, matmul_flops, dtype=hidden.dtype)


def _hidden(whole: Sequence[Call], shown: Sequence[Call]) -> Cost:
    """Contractions are set against contractions, since the compiler may pad one, or drop one that nothing uses."""
    all_, seen = ([call.cost for call in calls if call.cost] for calls in (whole, shown))
    matmul_flops, other_flops = (
        max(0, sum(map(part, all_)) - sum(map(part, seen)))
        for part in (lambda cost: cost.matmul_flops, lambda cost: cost.flops - cost.matmul_flops)
    )
    dtype = next((cost.dtype for cost in all_ if cost.matmul_flops), None)
    return Cost(flops=matmul_flops + other_flops, matmul_flops=matmul_flops, dtype=dtype)
