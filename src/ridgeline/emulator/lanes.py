"""The threads that are running together, and their registers.

A value has one element for each of those threads, or a single element where all agree.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ridgeline.emulator.batch import Batch
from ridgeline.emulator.numbers import RAW, Array, raw
from ridgeline.emulator.program import Routine
from ridgeline.emulator.ptx import Place
from ridgeline.records.emulation import WARP


class RegisterFile:
    """A function's registers for all the threads of a batch, for when a group of them is set aside."""

    def __init__(self, widths: Mapping[str, int], threads: int) -> None:
        self._widths, self._size = widths, threads
        self._values: dict[str, Array] = {}
        self._private: set[str] = set()  # no other register shares the array, so it can change in place

    def read(self, key: str, threads: Array) -> Array:
        values = self._values.get(key)
        if values is None:
            return np.zeros(1, RAW[self._widths[key]])
        if len(values) == 1 or len(threads) == self._size:
            self._private.discard(key)
            return values
        return values.take(threads)

    def write(self, key: str, threads: Array, values: Array) -> None:
        if len(threads) == self._size or (len(values) == 1 and key not in self._values):
            self._values[key] = values
            self._private.discard(key)
            return
        if key not in self._private:
            before = self._values.get(key, np.zeros(1, values.dtype))
            self._values[key] = np.array(np.broadcast_to(raw(before), self._size))
            self._private.add(key)
        self._values[key][threads] = raw(values)


class Frame:
    """One call of a function, by some of a batch's threads."""

    def __init__(self, routine: Routine, batch: Batch, caller: Frame | None = None, site: Place | None = None) -> None:
        self.routine, self.batch, self.caller = routine, batch, caller
        self.site: Place | None = (caller and caller.site) or site  # the kernel's line that led here
        self.depth: int = caller.depth + 1 if caller else 0
        self.base: int = caller.top if caller else 0  # of its local memory
        self.top: int = self.base + routine.frame_bytes
        if (lacking := self.top - batch.local.shape[1]) > 0:
            batch.local = np.pad(batch.local, ((0, 0), (0, lacking)))
        self.registers = RegisterFile(routine.widths, batch.size)
        self.at = 0  # the node that is running
        self.waiting: dict[int, Array] = {}  # threads, by the node that they will run next


class Lanes(dict[str, Array]):
    """Maps a register to its values, which are gathered when first read and put back by `set_aside`."""

    def __init__(self, frame: Frame, threads: Array, within: tuple[Lanes, Array] | None = None) -> None:
        self.frame, self.batch, self.threads, self.count = frame, frame.batch, threads, len(threads)
        self.changed: set[str] = set()
        self.planned: dict[object, Any] = {}  # accesses that a loop may repeat
        self._within, self.is_subset = within, within is not None

    def __missing__(self, key: str) -> Array:
        if self._within:
            outer, chosen = self._within
            self[key] = values = pick(outer[key], chosen)
        else:
            self[key] = values = self.frame.registers.read(key, self.threads)
        return values

    def set_aside(self) -> None:
        for key in self.changed:
            self.frame.registers.write(key, self.threads, self[key])

    def subset(self, chosen: Array) -> Lanes:
        """`chosen` holds positions among these lanes."""
        return Lanes(self.frame, self.threads[chosen], (self, chosen))

    def of(self, by_thread: Array) -> Array:
        return by_thread if len(by_thread) in (1, self.count) else by_thread.take(self.threads)

    def spread(self, values: Array) -> Array:
        return values if len(values) == self.count else np.repeat(values, self.count)

    @cached_property
    def block(self) -> Array:
        """Counted within the batch."""
        return self.spread(self.of(self.batch.block))

    @cached_property
    def lane(self) -> Array:
        return self.spread(self.of(self.batch.lane))

    @cached_property
    def row(self) -> Array:
        """Each thread's warp, counted among the warps that are here."""
        warp = self.spread(self.of(self.batch.warp))
        return np.concatenate(([0], np.cumsum(warp[1:] != warp[:-1])))

    @cached_property
    def warps(self) -> int:
        return int(self.row[-1]) + 1

    @cached_property
    def _cell(self) -> Array:
        return np.asarray(self.row * WARP + self.lane)

    def by_warp(self, values: Array, absent: object = 0) -> Array:
        """[warps, 32]."""
        if self.count == self.warps * WARP:
            return self.spread(values).reshape(-1, WARP)
        grid = np.full(self.warps * WARP, absent, values.dtype)
        grid[self._cell] = values
        return grid.reshape(-1, WARP)

    def ballot(self, flags: Array) -> Array:
        """For each thread, a bit for every lane of its warp that is here and has the flag."""
        return np.asarray(bits(self.by_warp(flags, False))[self.row])

    @cached_property
    def present(self) -> Array:
        return self.ballot(np.ones(1, bool))


def pick(values: Array, chosen: Array) -> Array:
    return values if len(values) == 1 else values.take(chosen)


def bits(flags: Array) -> Array:
    """[n, 32] flags as n words."""
    return np.packbits(flags, axis=1, bitorder="little").view("<u4")[:, 0]
