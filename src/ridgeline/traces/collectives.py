"""Tells communication from compute, and finds each collective's kind, size and ranks."""

import re
from typing import NamedTuple

import numpy as np

from ridgeline.arrays import Ints, flags, nearest, pick
from ridgeline.cost.calls import FUSED_KERNEL
from ridgeline.cost.kernel_names import function_of
from ridgeline.records import Tensor
from ridgeline.records.ops import ITEM_BYTES
from ridgeline.traces.arguments import Arguments, dtype_name
from ridgeline.traces.table import KERNEL, Job, Message, Signature
from ridgeline.traces.tree import Tree

COMMUNICATES = re.compile(
    r"(?i:[nr]ccl|msccl|nvshmem|deep_ep|cross_device_reduce|quickreduce|reduce_?scatter)"
    r"|(?:(?<![A-Za-z])all|All)_?(?i:reduce|gather|to_?all)"
)
BACKEND_SCOPE = re.compile(r"(?:nccl|gloo|xccl|ucc|mpi):(?!:)")
CPU_SCOPES = ("gloo:", "mpi:", "ucc:")  # NCCL's scope lasts only as long as it takes to queue a kernel
# The more specific first. NCCL runs an all-to-all as SendRecv, so its kernel's name is the last thing to go by.
KINDS = {
    "all_reduce": "allreduce|crossdevicereduce|quickreduce",
    "all_gather": "allgather",
    "reduce_scatter": "reducescatter",
    "all_to_all": "alltoall|all2all",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "send_recv": "send|recv",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}
UNKNOWN = "collective"


class Exchange(NamedTuple):
    op: str
    bytes: int | None  # the larger of its input and output
    ranks: int | None
    assumed: bool  # the group wasn't recorded, so it is taken to be every rank
    members: tuple[int, ...] = ()  # their numbers in the job, if all were recorded


def is_collective(job: Job) -> bool:
    """By the function's own name. Its template arguments can mention anything, and a fused kernel's what fed it."""
    is_named = COMMUNICATES.search(function_of(job.name)) and not FUSED_KERNEL.fullmatch(job.name)
    return job.category == KERNEL and bool(job.message or is_named)


def kind_of(name: str) -> str | None:
    letters = re.sub(r"[^a-z2]", "", name.lower())
    return next((kind for kind, pattern in KINDS.items() if re.search(pattern, letters)), None)


def _from_message(message: Message, kernel: str, world: int | None) -> Exchange:
    dtype = dtype_name(message.dtype.decode(errors="replace").strip('"'))
    count = max(message.in_count or 0, message.out_count or 0)
    nbytes = int(count) * ITEM_BYTES[dtype] if dtype and count > 0 else None
    ranks = int(message.ranks or 0)
    members = tuple(map(int, re.findall(rb"\d{1,9}", message.group[:2000])))  # a long list has its middle left out
    op = kind_of(message.name) or kind_of(kernel) or UNKNOWN
    return Exchange(op, nbytes, ranks if ranks > 0 else world, ranks <= 0, members if len(members) == ranks else ())


def _from_operands(scopes: list[Signature], kernel: str, world: int | None) -> Exchange:
    op = next(filter(None, map(kind_of, (*(scope.name for scope in scopes), kernel))), UNKNOWN)
    operands = [[t.nbytes for t in Arguments(scope.fields) if isinstance(t, Tensor) and t.ndim] for scope in scopes]
    return of_sizes(op, max(operands, key=len, default=[])[:2], world)


def of_sizes(op: str, sizes: list[int], world: int | None) -> Exchange:
    """`sizes` are its input's and its output's, as far as they were recorded."""
    if op in ("all_gather", "reduce_scatter") and len(sizes) == 2 and 0 < min(sizes) < max(sizes):
        return Exchange(op, max(sizes), max(sizes) // min(sizes), False)
    if op == "all_gather" and len(sizes) == 1:  # only this rank's part is shown
        return Exchange(op, sizes[0] * world if world else None, world, True)
    return Exchange(op, max(sizes, default=None), world if sizes else None, True)


def describe(tree: Tree, events: Ints, jobs: Ints) -> tuple[list[Exchange], Ints]:
    """The distinct exchanges, and which of them is each call. A call is a host event and a job, or either alone."""
    table = tree.table
    world = table.header.distributed.world_size if table.header.distributed else None
    tests = (
        lambda s: s.message and kind_of(s.message.name),
        lambda s: BACKEND_SCOPE.match(s.name),
        lambda s: "::" in s.name and " " not in s.name and not s.name.startswith("aten::") and kind_of(s.name),
    )
    scoping = (nearest(tree.parent, flags(map(test, table.signatures))[tree.host.kind]) for test in tests)
    around = [pick(tree.host.kind, pick(each, events, -1), -1) for each in (scoping if len(events) else ())]
    distinct, which = np.unique(np.stack([jobs, *around], axis=1), axis=0, return_inverse=True)
    exchanges = []
    for job, *kinds in distinct.tolist():
        kernel, scopes = table.jobs[job].name if job >= 0 else "", [table.signatures[k] for k in kinds if k >= 0]
        messages = (table.jobs[job].message if job >= 0 else None, *(scope.message for scope in scopes))
        message = next(filter(None, messages), None)
        exchanges.append(_from_message(message, kernel, world) if message else _from_operands(scopes, kernel, world))
    return exchanges, which.reshape(-1)
