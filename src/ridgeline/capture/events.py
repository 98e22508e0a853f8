"""Converts the profiler's live event tree into our own records."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.autograd import DeviceType

from ridgeline import garbage
from ridgeline.capture.arguments import LiveArgs
from ridgeline.capture.hints import SIGHTING, TICKET, Hints
from ridgeline.capture.internals import dispatch_events, overloads, profiling
from ridgeline.capture.internals.profiling import ALLOCATION, TORCH_OP
from ridgeline.errors import InputError
from ridgeline.records import Allocation, Kernel, Op, Sparse, Tensor

ANCHOR = "ridgeline.anchor"
LAUNCHES = ("cudaLaunchKernel", "cuLaunchKernel", "cudaGraphLaunch", "hipLaunchKernel", "hipGraphLaunch")
TOO_MANY = (
    "The step runs too many ops for their records to fit in memory: each takes up to 50 KB, however small. "
    "Give Ridgeline a shorter step, such as one iteration of a loop or fewer generated tokens."
)


@contextmanager
def in_bulk() -> Iterator[None]:
    """For work on all of a capture's events."""
    try:
        with garbage.uncollected():
            yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or "bad_alloc" in str(error):
            raise InputError(TOO_MANY) from None
        raise


class Node(NamedTuple):
    event: Any
    children: list["Node"]


class Events:
    """One profiler session's results. Without `hints`, it has only names and times.

    Times count from the session's start, or are on the clock that read `anchors_s` as each ANCHOR event began.
    """

    def __init__(self, results: Any, hints: Hints | None, *, cuda: bool, anchors_s: Sequence[float] = ()) -> None:
        self._cuda, self._hints = cuda, hints
        self._roots = results.experimental_event_tree()
        self._origin_ns, self._origin_s, self._tick_s = results.trace_start_ns(), 0.0, 1e-9
        self._flat: dict[tuple[int, str], Any] = {}  # the CUDA runtime's calls number themselves from 1 too
        self._kernels: dict[int, list[Kernel]] = defaultdict(list)
        self._sightings: list[Tensor | Sparse] = []
        self.native_ids: dict[int, int] = {}  # by the profiler's own number for the thread
        on_device, launches, anchors_ns = [], {}, []
        for event in results.events():
            if event.device_type() == DeviceType.CPU:
                name = event.name()
                if hints or cuda:
                    self._flat.setdefault((event.correlation_id(), name), event)
                if name == ANCHOR:
                    anchors_ns.append(event.start_ns())
                elif name.startswith(LAUNCHES):
                    launches[event.correlation_id()] = event
                elif "::" in name and (thread := event.start_thread_id()) not in self.native_ids:
                    self.native_ids[thread] = event.device_resource_id()
            elif event.device_type() == DeviceType.CUDA and not event.is_user_annotation():
                on_device.append(event)
        if len(anchors_ns) > 1:
            self._origin_ns, self._origin_s = min(anchors_ns), anchors_s[0]
            self._tick_s = (anchors_s[len(anchors_ns) - 1] - self._origin_s) / (max(anchors_ns) - self._origin_ns)
        busy_ns: dict[str, int] = defaultdict(int)
        for event in on_device:
            replayed = (launch := launches.get(event.correlation_id())) is not None and "Graph" in launch.name()
            kernel = Kernel(event.name(), self._seconds(event.start_ns()), event.duration_ns() / 1e9, replayed)
            self._kernels[event.linked_correlation_id()].append(kernel)
            busy_ns[f"cuda:{event.device_index()}"] += event.duration_ns()
        self.devices = sorted(busy_ns, key=busy_ns.__getitem__, reverse=True) or ["cpu"]  # the busiest first
        unanswered = launches.keys() - {event.correlation_id() for event in on_device}
        self._lost_ns = [launches[number].start_ns() for number in unanswered]
        if torch.backends.mps.is_available() and any(map(_uses_mps, self._roots)):
            self.devices = ["mps"]

    def lost_kernels(self, since: str) -> int:
        """Launches whose kernels weren't recorded, from the first event of that name on."""
        if not self._lost_ns:
            return 0
        first_ns = min((event.start_ns() for (_, name), event in self._flat.items() if name == since), default=0)
        return sum(at_ns >= first_ns for at_ns in self._lost_ns)

    def left_open(self, stopped_ns: int) -> tuple[set[int | None], bool]:
        """The threads that were in an op when the session ended, and whether any was in a scope."""
        in_ops, in_scopes, events = set(), False, list(self._roots)
        while events:
            event = events.pop()
            if event.tag == TORCH_OP and not event.start_time_ns <= event.end_time_ns < stopped_ns:
                if event.extra_fields.scope == profiling.USER_SCOPE:
                    in_scopes = True
                else:
                    in_ops.add(self.native_ids.get(event.start_tid))
                events += event.children
        return in_ops, in_scopes

    def _seconds(self, time_ns: int) -> float:
        return self._origin_s + float(time_ns - self._origin_ns) * self._tick_s

    def tree(self, modules: Mapping[str, str]) -> list[Op]:
        """The outermost events of all threads, in the order in which they started."""
        ops = []
        for node in by_thread_and_time(self._roots) if self._cuda else _as_given(self._roots):
            if node.event.tag == TORCH_OP:
                ops.append(self._convert(node, modules))
                ops[-1].thread = node.event.start_tid
        return sorted(ops, key=lambda op: op.start_s)

    def _convert(self, node: Node, modules: Mapping[str, str]) -> Op:
        event, seen = node.event, len(self._sightings)
        ticket, start_s = event.name, self._seconds(event.start_time_ns)
        # A scope that was still open has no end.
        op = Op(sys.intern(ticket.partition(TICKET)[0]), start_s, max(start_s, self._seconds(event.end_time_ns)))
        if self._kernels:
            op.kernels = self._kernels.get(event.correlation_id, ())
        allocations = []
        for below in node.children:
            if (tag := (child := below.event).tag) == TORCH_OP:
                if self._hints and (name := child.name).startswith(SIGHTING):
                    self._sightings += self._hints.arguments(name) or ()  # type: ignore[arg-type]
                else:
                    op.children.append(self._convert(below, modules))
            elif tag == ALLOCATION and self.devices[0].startswith((block := child.extra_fields).device.type):
                allocations.append(Allocation(block.ptr, block.alloc_size, self._seconds(child.start_time_ns)))
        op.allocations = allocations or ()
        if self._hints and ticket != op.name:
            op.args = self._hints.arguments(ticket)
            op.sequence = next((below.sequence for below in op.walk() if below.sequence), None)
        elif self._hints:
            fields, flat = event.extra_fields, self._flat.get((event.correlation_id, op.name))
            is_function = fields.scope == profiling.FUNCTION
            arity, composite = overloads.facts(op.name, event) if is_function and "::" in op.name else (None, False)
            op.args = LiveArgs(fields, flat, arity, self._sightings[seen:] or ())
            op.composite = composite or not is_function
            op.module = modules.get(op.name)
            if fields.sequence_number >= 0:
                op.sequence = ((flat and flat.fwd_thread_id()) or event.start_tid, fields.sequence_number)
        if not dispatch_events.ARE_RECORDED:
            dispatch_events.fold(op)
        return op


def _as_given(events: Iterable[Any]) -> list[Node]:
    return [Node(event, _as_given(event.children)) for event in events]


def _of_torch(events: Iterable[Any]) -> Iterator[Any]:
    for event in events:
        if event.tag in (TORCH_OP, ALLOCATION):
            yield event
        yield from _of_torch(event.children)


def by_thread_and_time(roots: Iterable[Any]) -> list[Node]:
    """Nests torch's own events afresh.

    With a GPU, the profiler's tree can't be trusted: an op can hang below an event of CUDA's that merely overlaps
    it, and what autograd's thread does can hang below another step.
    """
    outermost: list[Node] = []
    stacks: dict[int, list[Node]] = defaultdict(list)
    for event in sorted(_of_torch(roots), key=lambda event: event.start_time_ns):
        node, stack = Node(event, []), stacks[event.start_tid]
        while stack and stack[-1].event.end_time_ns <= event.start_time_ns:
            stack.pop()
        if event.tag == TORCH_OP:
            (stack[-1].children if stack else outermost).append(node)
            stack.append(node)
        elif holders := stack or outermost:  # autograd's thread frees tensors between its ops too
            holders[-1].children.append(node)
    return outermost


def _uses_mps(event: Any) -> bool:
    inputs = event.extra_fields.inputs if event.tag == TORCH_OP else ()
    here = any(isinstance(value, profiling.TensorMetadata) and value.device.type == "mps" for value in inputs)
    return here or any(map(_uses_mps, event.children))
