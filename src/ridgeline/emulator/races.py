"""Finds races and uninitialised reads in shared memory.

Two accesses race if they come from different threads, one writes, they aren't both atomic, and no barrier lies
between them. That doesn't depend on the order in which the emulator ran them, so a race is found on every run. Threads
may write the same value to one place.

Each cell remembers its last writers and its readers since then, as the lowest and highest of their threads.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ridgeline.emulator.numbers import Array
from ridgeline.emulator.ptx import Place
from ridgeline.emulator.tally import Tally
from ridgeline.emulator.threads import Threads
from ridgeline.records.emulation import WARP

ALL_LANES = 2**WARP - 1
BYTES_A_CELL = 25


class _Record(NamedTuple):
    """Accesses of one kind. Time counts the batch's shared accesses from 1, and 0 means never."""

    time: Array
    low: Array
    high: Array

    def at(self, cells: Array) -> _Record:
        return _Record(self.time.take(cells), self.low.take(cells), self.high.take(cells))

    def put(self, cells: Array, time: int, low: Array, high: Array) -> None:
        """Threads come in order, and where cells repeat the last assignment stays."""
        self.time[cells], self.high[cells], self.low[cells[::-1]] = time, high, low[::-1]


class _WarpClock:
    """When each thread last met its whole warp, and each other lane of it."""

    def __init__(self, threads: int) -> None:
        self.whole = np.zeros(threads, np.int32)
        self.pairs: Array | None = None  # [threads, 32], once only some lanes have met
        self.used = False
        self._last: tuple[Array, Array, int] | None = None

    def meet(self, threads: Array, mask: Array, time: int) -> None:
        last, self._last, self.used = self._last, (threads, mask, time), True
        if last and last[0] is threads and last[2] == time and np.array_equal(last[1], mask):
            return
        if (mask == ALL_LANES).all():
            self.whole[threads] = time
            return
        if self.pairs is None:
            self.pairs = np.zeros((len(self.whole), WARP), np.int32)
        named = mask[:, None] >> np.arange(WARP, dtype=np.uint32) & 1 == 1
        self.pairs[threads] = np.where(named, time, self.pairs[threads])

    def met(self, threads: Array, lanes: Array) -> Array:
        whole = self.whole[threads]
        return np.asarray(whole if self.pairs is None else np.maximum(whole, self.pairs[threads, lanes]))


class Access(NamedTuple):
    threads: Array
    blocks: Array
    cells: Array
    place: Place
    name: Callable[[int], str]  # describes the address at a position


class Shadow:
    def __init__(self, batch: Threads, tally: Tally, cells: int) -> None:
        self._batch, self._tally = batch, tally
        self._writes, self._reads = (_Record(*np.zeros((3, cells), np.int32)) for _ in range(2))
        self._atomic = np.zeros(cells, bool)
        self._barrier = np.zeros(batch.blocks, np.int32)
        self._fences, self._meetings = _WarpClock(batch.size), _WarpClock(batch.size)
        self._places = [Place("", 0)]  # by time

    @property
    def _now(self) -> int:
        return len(self._places) - 1

    def block_barrier(self, blocks: Array) -> None:
        self._barrier[blocks] = self._now

    def warp_barrier(self, threads: Array, mask: Array, *, fences: bool) -> None:
        """A shuffle or a vote shows that the other lanes' reads are over, but doesn't publish their writes."""
        self._meetings.meet(threads, mask, self._now)
        if fences:
            self._fences.meet(threads, mask, self._now)

    def _unordered(self, record: _Record, access: Access, clock: _WarpClock) -> Array:
        """Where no barrier separates the recorded accesses from this one."""
        recent: Array = record.time > self._barrier.take(access.blocks)
        if clock.used and recent.any():
            warp, lane, me = self._batch.warp, self._batch.lane, access.threads
            inside = (warp[record.low] == warp[me]) & (warp[record.high] == warp[me])
            met = np.minimum(clock.met(me, lane[record.low]), clock.met(me, lane[record.high]))
            recent &= ~inside | (record.time > met)
        return recent

    def read(self, access: Access, *, is_atomic: bool) -> None:
        self._places.append(access.place)
        me, cells = access.threads, access.cells
        written = self._writes.time.take(cells)
        self._check_initialised(access, written)
        if (written > self._barrier.take(access.blocks)).any():
            writes, atomic = self._writes.at(cells), self._atomic[cells]
            wrote_it = (writes.low <= me) & (me <= writes.high) & ~atomic
            racing = self._unordered(writes, access, self._fences) & _others(writes, me)
            self._report(access, racing & ~wrote_it & ~(atomic & is_atomic), "reads", writes, "wrote")
        if is_atomic:
            return
        reads = self._reads.at(cells)
        self._join(self._reads, reads, access, self._unordered(reads, access, self._meetings))

    def write(self, access: Access, changes: Array, disagrees: Array) -> None:
        """`changes` marks a new value, and `disagrees` a lane whose value another lane of this store replaced."""
        self._places.append(access.place)
        writes = self._writes.at(access.cells)
        unordered = self._unordered(writes, access, self._fences)
        same = ~changes & ~self._atomic[access.cells]
        self._report(access, unordered & _others(writes, access.threads) & ~same, "writes", writes, "wrote")
        self._check_reads(access, "writes")
        self._join(self._writes, writes, access, unordered & same)
        self._atomic[access.cells] = False
        if disagrees.any():
            self._report(access, disagrees, "writes", self._writes.at(access.cells), "wrote")

    def update(self, access: Access, *, reads: bool) -> None:
        """An atomic operation or store."""
        self._places.append(access.place)
        writes, atomic = self._writes.at(access.cells), self._atomic[access.cells]
        if reads:
            self._check_initialised(access, writes.time)
        unordered = self._unordered(writes, access, self._fences)
        self._report(access, unordered & _others(writes, access.threads) & ~atomic, "updates", writes, "wrote")
        self._check_reads(access, "updates")
        self._join(self._writes, writes, access, unordered & atomic)
        self._atomic[access.cells] = True

    def _join(self, record: _Record, before: _Record, access: Access, keeps: Array) -> None:
        low = high = access.threads
        if keeps.any():
            low, high = np.where(keeps, np.minimum(before.low, low), low), np.maximum(before.high * keeps, high)
        record.put(access.cells, self._now, low, high)

    def _check_reads(self, access: Access, verb: str) -> None:
        reads = self._reads.at(access.cells)
        racing = self._unordered(reads, access, self._meetings) & _others(reads, access.threads)
        self._report(access, racing, verb, reads, "read")

    def _check_initialised(self, access: Access, written: Array) -> None:
        if not written.all():
            at = int(written.argmin())
            message = f"{self._batch.name(access.threads[at])} reads {access.name(at)}, which nothing has written"
            self._tally.hazard("uninitialised", access.place, message, int((written == 0).sum()))

    def _report(self, access: Access, racing: Array, verb: str, record: _Record, did: str) -> None:
        if not racing.any():
            return
        batch, at = self._batch, int(racing.argmax())
        me, there = access.threads[at], self._places[record.time[at]]
        other = record.high[at] if record.high[at] != me else record.low[at]
        when = f"on line {there.line}" if there.file == access.place.file else f"at {there}"
        missing = "__syncwarp() or __syncthreads()" if batch.warp[me] == batch.warp[other] else "__syncthreads()"
        ending = f"{when} with no {missing} between"
        if record.time[at] == self._now:
            ending = "in the same store, with another value"
        message = f"{batch.name(me)} {verb} {access.name(at)}, which {batch.name(other, block=False)} {did} {ending}"
        self._tally.hazard("race", access.place, message, int(racing.sum()))


def _others(record: _Record, threads: Array) -> Array:
    return np.asarray((record.low != threads) | (record.high != threads))
