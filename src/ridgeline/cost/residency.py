"""Where each call's data can come from, judged by what the whole step touches in between.

A tensor's reuse distance is the number of distinct bytes touched since it last was, its own included.
Weights come round once a step, so theirs is the step's working set. An activation made by the
previous op is still close.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ridgeline.cost.calls import Call
from ridgeline.records import Tensor


class Access(NamedTuple):
    bytes: int
    distance_bytes: int
    is_read: bool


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
