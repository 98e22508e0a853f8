"""Searches, trees, hashes and intervals over NumPy columns. -1 stands for "no such position"."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Hashes = NDArray[np.uint64]


class Columns:
    """A base for dataclasses whose fields are arrays of one length."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, which: Any) -> Self:
        return type(self)(*(column[which] for column in vars(self).values()))

    @classmethod
    def join(cls, *parts: Self) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def flags(values: Iterable[object]) -> Flags:
    return np.fromiter(map(bool, values), bool)


def pick(values: NDArray[Any], at: Ints, default: object) -> NDArray[Any]:
    """`values[at]`, with `default` wherever `at` is -1."""
    return np.append(values, np.array(default, values.dtype))[at]


def totals(groups: Ints, values: Floats, count: int) -> Floats:
    return np.bincount(groups, values, count).astype(float, copy=False)


def minima(groups: Ints, values: Floats, count: int) -> Floats:
    """Infinite for a group with no values."""
    least = np.full(count, np.inf)
    np.minimum.at(least, groups, values)
    return least


def squared_distances(a: Floats, b: Floats) -> Floats:
    """From each row of `a` to each row of `b`. An axis at a time, so that equal distances stay equal."""
    total, gaps = np.zeros((len(a), len(b))), np.empty((len(a), len(b)))
    for ours, theirs in zip(a.T, b.T, strict=True):
        total += np.square(np.subtract.outer(ours, theirs, out=gaps), out=gaps)
    return total


def latest(keys: NDArray[Any], times: Floats, wanted_keys: NDArray[Any], wanted_times: Floats) -> Ints:
    """For each wanted pair, the last item that has its key and is no later than its time."""
    pairs = keys + 1j * times  # complex numbers sort by their real part, then their imaginary one
    order = np.argsort(pairs, kind="stable")
    found = pick(order, np.searchsorted(pairs[order], wanted_keys + 1j * wanted_times, side="right") - 1, -1)
    return np.where(pick(keys, found, 0) == wanted_keys, found, -1)


def nearest(parent: Ints, marked: Flags) -> Ints:
    """For each node, itself if it is marked, else its nearest marked ancestor."""
    up = np.append(np.where(marked, np.arange(len(parent)), parent), -1)
    while not np.array_equal(further := up[up], up):
        up = further
    return up[:-1]


def path_sums(parent: Ints, values: Hashes) -> Hashes:
    """For each node, its value and all its ancestors' together."""
    up, sums = np.append(parent, -1), np.append(values, np.uint64(0))
    while (up >= 0).any():
        sums, up = sums + sums[up], up[up]
    return sums[:-1]


def mix(*columns: NDArray[Any]) -> Hashes:
    """A well-spread hash of each row, so that sums of them tell collections apart."""
    state = np.full(len(columns[0]), 0x9E3779B97F4A7C15, np.uint64)
    for column in columns:
        state += column.astype(np.uint64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's constants
            state ^= state >> np.uint64(shift)
            state *= np.uint64(factor)
    return state


class Runs(NamedTuple):
    """Consecutive items cut into runs, and the runs sorted into kinds that hash alike."""

    starts: Ints
    lengths: Ints
    kind: Ints  # of each run
    examples: Ints  # for each kind, its last run
    slot: Ints  # for each item, its position once one run of each kind is laid end to end

    @staticmethod
    def of(is_start: Flags, hashes: Hashes) -> "Runs":
        starts = np.flatnonzero(is_start)
        lengths = np.diff(starts, append=len(is_start))
        within = np.arange(len(is_start)) - np.repeat(starts, lengths)
        sums = np.add.reduceat(mix(hashes, within), starts) if len(starts) else np.zeros(0, np.uint64)
        distinct, kind = np.unique(sums, return_inverse=True)
        last = np.zeros(len(distinct), int)
        np.maximum.at(last, kind, np.arange(len(kind)))
        order = np.argsort(last)  # keeps the kinds in an order in which they ran
        kind, examples = np.argsort(order)[kind], last[order]
        offsets = np.cumsum(lengths[examples]) - lengths[examples]
        return Runs(starts, lengths, kind, examples, np.repeat(offsets[kind], lengths) + within)


class Cover(NamedTuple):
    """The union of some intervals."""

    start: Floats
    end: Floats
    opener: Ints  # which of the given intervals opens each of these

    @staticmethod
    def of(start: Floats, end: Floats) -> "Cover":
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        opens = start > np.append(-np.inf, reach)[:-1]
        return Cover(start[opens], reach[np.roll(opens, -1)], order[opens])

    def within(self, start: Floats, end: Floats) -> Floats:
        """How much of each of these spans is covered."""
        return (self._before(end) - self._before(start)).clip(0)

    def holds(self, time: Floats) -> Flags:
        return time < pick(self.end, np.searchsorted(self.start, time, side="right") - 1, -np.inf)

    def _before(self, time: Floats) -> Floats:
        last = np.searchsorted(self.start, time, side="right") - 1
        beyond = (pick(self.end, last, -np.inf) - time).clip(0)
        return np.asarray(pick(np.cumsum(self.end - self.start), last, 0) - beyond)
