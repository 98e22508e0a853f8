"""Sorts events by kind into columns. Times are microseconds from the start of the trace."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from ridgeline.arrays import Columns, Flags, Floats, Hashes, Ints, flags
from ridgeline.errors import InputError
from ridgeline.traces import overruns
from ridgeline.traces.reader import Reader
from ridgeline.traces.schema import Args, Event, Header

MODULE, STEP = "nn.Module: ", "ProfilerStep#"
CUSTOM_OP_SHORTCUT = "<built-in function _peek_should_skip_torch_function>"  # all that torch 2.14 shows of such a call
KERNEL, COPY, FILL = "kernel", "copy", "fill"
# Each category under all the names that it has had.
CATEGORIES = {
    **dict.fromkeys(("cpu_op", "operator", "user_annotation"), "host"),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "runtime", "xpu_runtime", "privateuse1_runtime"), "api"),
    **dict.fromkeys(("kernel", "concurrent_kernel"), KERNEL),
    **dict.fromkeys(("gpu_memcpy", "memcpy"), COPY),
    **dict.fromkeys(("gpu_memset", "memset"), FILL),
    **dict.fromkeys(("python_function", "python"), "python"),
    **dict.fromkeys(("cpu_instant_event", ""), "other"),
}
# ROCm 7.1 files its copies and fills as kernels, under the runtime's own names. These are the names that 7.2 gives.
ROCM_COPY = re.compile(r"MEMORY_COPY_(?:(?P<source>[HDP])[A-Z]+_TO_(?P<target>[HDP]))?")
ROCM_BLITS = {
    "__amd_rocclr_copy": ("Memcpy DtoD (Device -> Device)", COPY),
    "__amd_rocclr_fill": ("Memset (Device)", FILL),
}
PLACES = {"H": "Host", "D": "Device", "P": "Peer"}
# Calls that only ask something. They can outnumber the launches five to one.
QUERIES = ("Query", "Get", "Peek", "IsCapturing", "Occupancy", "SetAttribute")


class NoEvents(InputError):
    """A list of events, perhaps, but none of the profiler's."""


class Message(NamedTuple):
    """What a collective's event says of itself."""

    name: str
    in_count: float | None
    out_count: float | None
    dtype: bytes
    ranks: float | None
    group: bytes


class Signature(NamedTuple):
    """What host events of one kind share."""

    name: str
    fields: bytes  # the JSON of dims, types, strides, scalars and module hierarchy, with a NUL between each
    message: Message | None
    is_annotation: bool  # a scope that someone named, whatever the name looks like


class Job(NamedTuple):
    """What GPU events of one kind share."""

    name: str
    category: str
    bytes: float | None
    message: Message | None


@dataclass
class Events(Columns):
    kind: Ints  # a position in the table's list of signatures, API names or jobs
    thread: Ints  # on a GPU, the stream
    start: Floats
    length: Floats
    external: Floats
    link: Floats  # autograd's sequence number on the host, and the correlation id elsewhere
    is_backward: Floats

    @property
    def end(self) -> Floats:
        return self.start + self.length


@dataclass
class PythonCalls(Columns):
    """They can begin before the trace does, and end after it."""

    kind: Ints  # a position in Table.python_names
    thread: Ints
    start: Floats
    length: Floats

    @property
    def end(self) -> Floats:
        return self.start + self.length


@dataclass
class Allocations(Columns):
    device: Ints  # 0 is the host
    thread: Ints
    start: Floats
    address: Floats
    change: Floats  # in bytes; negative when freed
    total: Floats  # by the allocator, afterwards


@dataclass
class Table:
    host: Events
    api: Events
    gpu: Events
    signatures: list[Signature]
    api_names: list[str]
    jobs: list[Job]
    grids: Hashes  # of each GPU event; 0 if it has none
    devices: list[object]
    device_of: Ints  # for each stream
    header: Header
    python: PythonCalls
    python_names: list[tuple[str | bytes, str | None]]  # each with the line that called it, where that is given
    has_op_stacks: bool  # then `python` holds ops, and its names are the JSON of their whole stacks
    allocations: Allocations  # on the GPUs, if there are any
    caveats: list[str]

    @property
    def peak_memory_bytes(self) -> int | None:
        return int(self.allocations.total.max(initial=0)) or None

    def is_kernel(self) -> Flags:
        """For each GPU event, whether it is neither a copy nor a fill."""
        return flags(job.category == KERNEL for job in self.jobs)[self.gpu.kind]


def _numbering() -> dict[Any, int]:
    return defaultdict(count().__next__)


def _message(args: Args) -> Message:
    return Message(
        args.collective or "", args.in_count, args.out_count, bytes(args.dtype), args.group_size, bytes(args.group)
    )


def _signature(event: Event) -> tuple[Any, ...]:
    """A plain tuple, which is quicker to make."""
    args = event.args
    fields = b"\0".join((args.dims or args.dims_2021, args.types, args.strides, args.concrete, args.hierarchy))
    return event.name, fields, _message(args) if args.collective else None, event.cat == "user_annotation"


def _job(name: str, category: str, nbytes: float | None, message: Message | None) -> Job:
    if copy := ROCM_COPY.match(name):
        source, target = copy.groups()
        name = f"Memcpy {source}to{target} ({PLACES[source]} -> {PLACES[target]})" if source else "Memcpy"
        category = COPY
    name, category = next((known for blit, known in ROCM_BLITS.items() if name.startswith(blit)), (name, category))
    return Job(name, category, nbytes, message or None)


class _Routes(dict[str | None, list[Event]]):
    """A category -> the list that its events go to."""

    def __init__(self) -> None:
        self.lists: dict[str | None, list[Event]] = {name: [] for name in (*CATEGORIES.values(), None)}

    def __missing__(self, category: str | None) -> list[Event]:
        return self.setdefault(category, self.lists[CATEGORIES.get((category or "").lower())])


@lru_cache(1024)
def _is_query(name: str) -> bool:
    return any(word in name for word in QUERIES)


class _Batches:
    """One table's events, as they stream in."""

    def __init__(self) -> None:
        self.kinds = _numbering()
        self.parts: list[Events] = []

    def add(self, events: Sequence[Event], kinds: Iterable[object], threads: Iterable[int], *, host: bool) -> None:
        n, args = len(events), [e.args for e in events]
        if n or not self.parts:
            part = Events(
                np.fromiter(map(self.kinds.__getitem__, kinds), int, n),
                np.fromiter(threads, int, n),
                np.fromiter([e.ts for e in events], float, n),
                np.fromiter([e.dur for e in events], float, n).clip(0),
                np.fromiter([a.external or a.external_2021 for a in args], float, n),
                np.fromiter([a.sequence for a in args] if host else [a.correlation for a in args], float, n),
                np.fromiter([a.forward_thread for a in args], float, n) if host else np.zeros(n),
            )
            self.parts.append(part)


class _PythonBatches:
    def __init__(self) -> None:
        self.kinds = _numbering()
        self.parts: list[PythonCalls] = []

    def add(
        self, events: Sequence[Event], kinds: Iterable[object], threads: Mapping[tuple[object, object], int]
    ) -> Ints:
        """Returns their kinds."""
        kind = np.fromiter(map(self.kinds.__getitem__, kinds), int, n := len(events))
        if n or not self.parts:
            thread = np.fromiter([threads[e.pid, e.tid] for e in events], int, n)
            start, length = (
                np.fromiter([e.ts for e in events], float, n),
                np.fromiter([e.dur for e in events], float, n),
            )
            self.parts.append(PythonCalls(kind, thread, start, length))
        return kind


def _allocations(events: Sequence[Event], threads: Mapping[tuple[object, object], int]) -> Allocations:
    args = [e.args for e in events]
    return Allocations(
        np.array([a.device_type != 0 and 1 + min(max(0, a.device_id), 2**20) for a in args], int),
        np.array([threads[e.pid, e.tid] for e in events], int),
        np.array([e.ts for e in events], float),
        np.array([a.address for a in args], float),
        np.array([a.change for a in args], float),
        np.array([a.allocated for a in args], float),
    )


def tabulate(reader: Reader) -> Table:
    routes, threads, streams = _Routes(), _numbering(), _numbering()
    host, api, gpu = _Batches(), _Batches(), _Batches()
    traced, stacked, allocated = _PythonBatches(), _PythonBatches(), [_allocations([], threads)]
    lists, is_scope = routes.lists, np.zeros(0, bool)  # for each kind of Python call, whether it is a host event too
    grids: list[bytes] = []
    for batch in reader.batches():
        for event in batch:
            routes[event.cat].append(event)
        if changes := [e for e in lists["other"] if e.args.change or e.args.allocated]:
            allocated.append(_allocations(changes, threads))
        kind = traced.add(lists["python"], [(e.name, e.args.called_from) for e in lists["python"]], threads)
        if new := list(islice(reversed(traced.kinds), len(traced.kinds) - len(is_scope))):
            is_scope = np.append(
                is_scope, flags(name.startswith((MODULE, CUSTOM_OP_SHORTCUT)) for name, _ in new[::-1])
            )
        ops = [e for e in lists["host"] if e.ph == "X"]
        # A step's marker has the stack of the call that ended the step before.
        with_stack = [e for e in ops if len(e.args.stack) > len('""') and not e.name.startswith(STEP)]
        stacked.add(with_stack, [(bytes(e.args.stack), None) for e in with_stack], threads)
        ops += [lists["python"][at] for at in np.flatnonzero(is_scope[kind]).tolist()]
        ops += [e for e in lists["other"] if e.pid == "CPU functions" and e.ph == "X"]
        host.add(ops, map(_signature, ops), [threads[e.pid, e.tid] for e in ops], host=True)
        calls = [e for e in lists["api"] if not _is_query(e.name)]
        api.add(calls, [e.name for e in calls], [threads[e.pid, e.tid] for e in calls], host=False)
        for category in (KERNEL, COPY, FILL):
            work = [e for e in lists[category] if e.ph == "X"]
            kinds = [(e.name, category, e.args.bytes, e.args.collective and _message(e.args)) for e in work]
            gpu.add(work, kinds, [streams[e.pid, e.tid] for e in work], host=False)
            grids += [bytes(e.args.grid) for e in work]
        for events in lists.values():
            events.clear()

    tables = Events.join(*host.parts), Events.join(*api.parts), Events.join(*gpu.parts)
    if not (len(tables[0]) or len(tables[2])):
        raise NoEvents(
            f"{reader.path} holds no PyTorch ops and no GPU kernels. Export a trace with torch.profiler's "
            "export_chrome_trace."
        )
    devices = _numbering()
    device_of = np.array([devices[pid] for pid, _ in streams], int)
    on_gpu, jobs = tables[2], [_job(*kind) for kind in gpu.kinds]
    lanes = _lanes(on_gpu, jobs, [stream for _, stream in streams])
    on_gpu.length, mended = overruns.mend(lanes, on_gpu.kind, on_gpu.link, on_gpu.start, on_gpu.length)
    python = traced if traced.kinds else stacked
    frames, memory = PythonCalls.join(*python.parts), Allocations.join(*allocated)
    del traced.parts, stacked.parts, allocated
    memory = memory[(memory.device > 0) == (len(on_gpu) > 0)]
    origin = _start_at_zero(tables)
    frames.start, memory.start = frames.start - origin, memory.start - origin
    _unify_threads((*tables[:2], frames, memory), threads)
    return Table(
        *tables,
        [Signature(*kind) for kind in host.kinds],
        list(api.kinds),
        jobs,
        _hashed(grids),
        list(devices),
        device_of,
        reader.header,
        frames,
        list(python.kinds),
        python is stacked,
        memory,
        [*reader.caveats(), *mended],
    )


def _hashed(grids: Sequence[bytes]) -> Hashes:
    """Alike however the JSON is spaced."""
    distinct = {grid: hash(b"".join(grid.split())) if grid else 0 for grid in set(grids)}
    return np.fromiter(map(distinct.__getitem__, grids), np.int64, len(grids)).astype(np.uint64)


def _lanes(gpu: Events, jobs: Sequence[Job], streams: Sequence[object]) -> Ints:
    """Each event's stream, or -1 if that isn't known. ROCm shows a copy whose queue it lost on stream 0."""
    is_copy = flags(job.category == COPY for job in jobs)[gpu.kind]
    unnamed, is_zero = (flags(stream in names for stream in streams)[gpu.thread] for names in ((None, -1), (0, "0")))
    return np.where(unnamed | (is_zero & is_copy), -1, gpu.thread)


def _start_at_zero(tables: Sequence[Events]) -> float:
    starts = np.concatenate([events.start for events in tables])
    # An event whose clock reading was lost has the time 0, which would stretch the trace by the machine's uptime.
    timed, longest = starts[starts > 0], max(events.length.max(initial=0) for events in tables)
    origin = timed.min() if len(timed) and timed.min() > 100 * max(np.ptp(timed), longest, 1e5) else starts.min()
    for events in tables:
        events.start = (events.start - origin).clip(0)
    return float(origin)


def _unify_threads(
    tables: Sequence[Events | PythonCalls | Allocations], threads: Mapping[tuple[object, object], int]
) -> None:
    """Old traces write one thread's id as a number here and as text there."""
    same = _numbering()
    numbers = np.array([same[str(pid), str(tid)] for pid, tid in threads], int)
    for events in tables:
        events.thread = numbers[events.thread]
