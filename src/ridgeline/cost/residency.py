"""Where each call's data can come from, judged by what the whole step touches in between.

A tensor's reuse distance is the number of distinct bytes touched since it last was, its own included.
Weights come round once a step, so theirs is the step's working set. An activation made by the
previous op is still close. `accesses` works that out from the buffers' identities, which a live run has.
`Traffic` does so from sizes alone, for a trace or a forecast.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ridgeline.cost.calls import Call
from ridgeline.records import OpGroup, Tensor
from ridgeline.records.contractions import AttentionSize, MatmulSize

FEW_ROWS = 16  # a batched product with fewer is reading a cache of keys or values


class Access(NamedTuple):
    bytes: float
    distance_bytes: float
    is_read: bool


class Traffic(NamedTuple):
    """The bytes of one call, where buffers have no identities.

    Ops stream through their tensors in the same order. So between an element's last use and this one lie the rest of
    the op before and the start of this one: together, about this op's own distinct bytes.
    """

    persistent: float
    fresh: float  # written just before, or by this call
    working_set: float  # the persistent bytes of the whole step
    in_place: bool = False  # then as few as half of its bytes are distinct

    @staticmethod
    def of(op: str, family: str | None, nbytes: float, persistent: float, working_set: float) -> "Traffic":
        return Traffic(persistent, nbytes - persistent, working_set, family == "pointwise" and op.endswith("_"))

    def accesses(self) -> list[Access]:
        near = (self.persistent + self.fresh) / (2 if self.in_place else 1)
        # An op that has nothing but persistent data updates it. Any other only reads it.
        return [Access(self.persistent, max(near, self.working_set), self.fresh > 0), Access(self.fresh, near, False)]


def persistent_bytes(call: Call) -> int:
    """Those that come round only once a step: weights, optimizer state and a KV cache."""
    if not (cost := call.cost):
        return 0
    if "optimizer" in (call.family, call.phase):
        return cost.bytes
    match call.family, cost.contractions:
        case "convolution", _:
            kept = cost.reads[1:2]
        case "matmul", [MatmulSize(batch, m), *_] if batch == 1 or m < FEW_ROWS or "grouped_mm" in call.name:
            kept = cost.reads[1:]
        case _, [AttentionSize(queries=queries, keys=keys)] if queries < keys:
            kept = cost.reads[1:]
        case _:
            kept = cost.reads[1:] if call.family == "recurrent" else ()
    return sum(t.nbytes for t in kept)


def traffic_of_step(groups: Sequence[OpGroup]) -> Iterator[Traffic]:
    """For one call of each group."""
    working_set = sum((ops.persistent_bytes or 0) / ops.calls * ops.weight_sets for ops in groups)
    for ops in groups:
        nbytes, persistent = (ops.bytes or 0) / ops.calls, (ops.persistent_bytes or 0) / ops.calls
        yield Traffic.of(ops.op, ops.family, nbytes, persistent, working_set)


class _Recency:
    """Buffers in order of last use, with a Fenwick tree over their sizes for the sums."""

    def __init__(self, touches: int) -> None:
        self._tree = [0] * (touches + 1)
        self._last: dict[int, tuple[int, int]] = {}  # storage -> (position, bytes)
        self._now = self._total = 0

    def _add(self, position: int, nbytes: int) -> None:
        self._total += nbytes
        while position < len(self._tree):
            self._tree[position] += nbytes
            position += position & -position

    def _up_to(self, position: int) -> int:
        nbytes = 0
        while position:
            nbytes += self._tree[position]
            position &= position - 1
        return nbytes

    def touch(self, storage: int, nbytes: int) -> int:
        """Returns the reuse distance."""
        between = 0
        if last := self._last.get(storage):
            between = self._total - self._up_to(last[0])
            self._add(last[0], -last[1])
        self._now += 1
        self._add(self._now, nbytes)
        self._last[storage] = (self._now, nbytes)
        return between + nbytes


def accesses(calls: Sequence[Call]) -> list[list[Access]]:
    """For each call, its reads and writes in the steady state, where the step repeats."""
    allocated = [[a for event in call.events() for a in event.allocations if a.bytes > 0] for call in calls]
    operands = sum(len(call.cost.reads) + len(call.cost.writes) for call in calls if call.cost)
    recency = _Recency(2 * (operands + sum(map(len, allocated))))

    def access(tensor: Tensor, is_read: bool) -> Access:
        # A new output may get the very block that was just freed, so only its own size counts.
        distance = recency.touch(tensor.storage, tensor.nbytes) if tensor.storage else tensor.nbytes
        return Access(tensor.nbytes, distance, is_read)

    found: list[list[Access]] = []
    for _lap in range(2):  # the first only leaves the caches as the previous step would
        found = []
        for call, blocks in zip(calls, allocated, strict=True):
            reads, writes = (call.cost.reads, call.cost.writes) if call.cost else ((), ())
            found.append([access(t, True) for t in reads] + [access(t, False) for t in writes])
            for block in blocks:
                recency.touch(block.storage, block.bytes if writes else 0)
    return found
