"""Converts the profiler's live event tree into our own records."""

import ctypes
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import torch
from torch._C._profiler import RecordScope, _EventType, _TensorMetadata
from torch.autograd import DeviceType

from ridgeline.records import Allocation, Arg, Kernel, Op, Tensor
from ridgeline.records.ops import ITEM_BYTES, LazyArgs

RENAMED = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64", "qint32": "int32"}
LAUNCHES = ("cudaLaunchKernel", "cuLaunchKernel", "cudaGraphLaunch", "hipLaunchKernel", "hipGraphLaunch")


@cache
def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name.startswith(("float8", "float4")):
        return "fp8" if name.startswith("float8") else "fp4x2"
    name = RENAMED.get(name, name)
    return name if name in ITEM_BYTES else "int8"  # quantised and sub-byte types


@cache
def _is_composite(name: str) -> bool:
    try:
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd"))
    except RuntimeError:  # it has only named overloads, or isn't an operator at all
        return any(
            torch._C._dispatch_has_kernel_for_dispatch_key(f"{name}.{overload}", "CompositeImplicitAutograd")
            for overload in _overloads(name)
        )


def _overloads(name: str) -> list[str]:
    known = torch._C._dispatch_has_kernel
    try:
        schemas = torch._C._jit_get_schemas_for_operator(name)
    except RuntimeError:
        return []
    return [s.overload_name for s in schemas if s.overload_name and known(f"{name}.{s.overload_name}")]


def _address(found: int | None) -> int | None:
    """For a null pointer, torch hands over a reference to None that it never took. Python 3.11 aborts after enough."""
    if found is None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(None))
    return found


def _argument(value: Any, concrete: Any = None) -> Arg:
    if isinstance(value, _TensorMetadata):
        if value.layout not in (torch.strided, torch._mkldnn):  # type: ignore[attr-defined]
            return None  # a sparse tensor's cost depends on its values
        # A oneDNN tensor hides its buffer, but has it to itself.
        identity = _address(value.impl_ptr)
        storage = _address(value.storage_data_ptr) if value.layout == torch.strided else identity
        strides = tuple(value.strides) or None
        return Tensor(tuple(value.sizes), dtype_name(value.dtype), strides, storage, identity, value.device.type)
    if isinstance(value, list):
        return [_argument(item) for item in value]
    value = concrete if value is None else value
    return value if isinstance(value, bool | int | float | complex | list) else None


class LiveArgs(LazyArgs):
    def __init__(self, fields: Any, flat_event: Any) -> None:
        self._fields, self._flat_event = fields, flat_event

    def _parse(self) -> list[Arg]:
        # The tree has tensors and scalars; only the flat list has lists of numbers, such as a stride.
        concrete = self._flat_event.concrete_inputs() if self._flat_event else []
        return [_argument(value, *concrete[i : i + 1]) for i, value in enumerate(self._fields.inputs)]


class Node(NamedTuple):
    event: Any
    children: list["Node"]


class Events:
    """One profiler session's results."""

    def __init__(self, results: Any, *, cuda: bool) -> None:
        self._cuda = cuda
        self._roots = results.experimental_event_tree()
        self._origin_ns = results.trace_start_ns()
        self._flat: dict[tuple[int, str], Any] = {}  # the CUDA runtime's calls number themselves from 1 too
        self._kernels: dict[int, list[Kernel]] = defaultdict(list)
        self.device = "cpu"
        on_device, launches = [], {}
        for event in results.events():
            if event.device_type() == DeviceType.CPU:
                self._flat.setdefault((event.correlation_id(), name := event.name()), event)
                if name.startswith(LAUNCHES):
                    launches[event.correlation_id()] = event
            elif event.device_type() == DeviceType.CUDA and not event.is_user_annotation():
                on_device.append(event)
        for event in on_device:
            replayed = (launch := launches.get(event.correlation_id())) is not None and "Graph" in launch.name()
            kernel = Kernel(event.name(), self._seconds(event.start_ns()), event.duration_ns() / 1e9, replayed)
            self._kernels[event.linked_correlation_id()].append(kernel)
            self.device = f"cuda:{event.device_index()}"
        unanswered = launches.keys() - {event.correlation_id() for event in on_device}
        self._lost_ns = [launches[number].start_ns() for number in unanswered]
        if torch.backends.mps.is_available() and any(map(_uses_mps, self._roots)):
            self.device = "mps"

    def lost_kernels(self, since: str) -> int:
        """Launches whose kernels weren't recorded, from the first event of that name on."""
        first_ns = min((event.start_ns() for (_, name), event in self._flat.items() if name == since), default=0)
        return sum(at_ns >= first_ns for at_ns in self._lost_ns)

    def _seconds(self, time_ns: int) -> float:
        return float(time_ns - self._origin_ns) / 1e9

    def tree(self, modules: Mapping[str, str]) -> list[Op]:
        """The outermost events of all threads, in the order in which they started."""
        nodes = by_thread_and_time(self._roots) if self._cuda else _as_given(self._roots)
        ops = [self._convert(node, modules) for node in nodes if node.event.tag == _EventType.TorchOp]
        return sorted(ops, key=lambda op: op.start_s)

    def _convert(self, node: Node, modules: Mapping[str, str]) -> Op:
        event = node.event
        name, fields, flat = event.name, event.extra_fields, self._flat.get((event.correlation_id, event.name))
        op = Op(name, self._seconds(event.start_time_ns), self._seconds(event.end_time_ns), LiveArgs(fields, flat))
        op.end_s = max(op.start_s, op.end_s)  # a scope that was still open has no end
        op.composite = fields.scope != RecordScope.FUNCTION or ("::" in name and _is_composite(name))
        op.module = modules.get(name)
        op.kernels = self._kernels.get(event.correlation_id, ())
        if fields.sequence_number >= 0:
            op.sequence = ((flat and flat.fwd_thread_id()) or event.start_tid, fields.sequence_number)
        allocations = []
        for below in node.children:
            if (tag := (child := below.event).tag) == _EventType.TorchOp:
                op.children.append(self._convert(below, modules))
            elif tag == _EventType.Allocation and self.device.startswith((block := child.extra_fields).device.type):
                allocations.append(Allocation(block.ptr, block.alloc_size, self._seconds(child.start_time_ns)))
        op.allocations = allocations
        return op


def _as_given(events: Iterable[Any]) -> list[Node]:
    return [Node(event, _as_given(event.children)) for event in events]


def _of_torch(events: Iterable[Any]) -> Iterator[Any]:
    for event in events:
        if event.tag in (_EventType.TorchOp, _EventType.Allocation):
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
        if event.tag == _EventType.TorchOp:
            (stack[-1].children if stack else outermost).append(node)
            stack.append(node)
        elif holders := stack or outermost:  # autograd's thread frees tensors between its ops too
            holders[-1].children.append(node)
    return outermost


def _uses_mps(event: Any) -> bool:
    inputs = event.extra_fields.inputs if event.tag == _EventType.TorchOp else ()
    here = any(isinstance(value, _TensorMetadata) and value.device.type == "mps" for value in inputs)
    return here or any(map(_uses_mps, event.children))
