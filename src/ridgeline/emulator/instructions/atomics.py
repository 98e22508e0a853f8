"""Atomic operations. Those on one address take effect in the order of their threads."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from ridgeline.emulator import memory, numbers
from ridgeline.emulator.decoding import Op, Unsupported, decodes
from ridgeline.emulator.flow import Run
from ridgeline.emulator.instructions import accesses, floats
from ridgeline.emulator.lanes import Lanes
from ridgeline.emulator.numbers import DTYPES, Array

UFUNCS: dict[str, Callable[..., Any]] = {"add": np.add, "min": np.minimum, "max": np.maximum}
UFUNCS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
# Written to work on arrays and on Python's integers alike.
OTHERS: dict[str, Callable[..., Any]] = {
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: (old == expected) * new + (old != expected) * old,
    "inc": lambda old, limit: (old < limit) * (old + 1),
    "dec": lambda old, limit: ((old == 0) | (old > limit)) * limit + ((old > 0) & (old <= limit)) * (old - 1),
}
LONG_QUEUE = 32


def _half_sum(type_name: str) -> Callable[[Array, Array], Array]:
    item = type_name.removesuffix("x2")

    def add(a: Array, b: Array) -> Array:
        return numbers.rounded(numbers.total(numbers.widened(a, item), numbers.widened(b, item)), item)

    return add if item == type_name else numbers.in_pairs(add, item)


def _update(combine: Callable[..., Any], dtype: np.dtype[Any], scans: bool) -> memory.Update:
    """The first lane at every address goes, then the second, and so on. A long queue is one scan instead."""

    def update(stored: Array, elements: Array, operands: list[Array]) -> Array:
        values, order = stored.view(dtype), np.argsort(elements, kind="stable")
        ordered, old = elements[order], np.empty(len(order), dtype)
        edges = np.flatnonzero(np.concatenate(([True], ordered[1:] != ordered[:-1], [True])))
        starts, lengths = edges[:-1], edges[1:] - edges[:-1]
        long = (lengths > min(LONG_QUEUE, 2 * len(starts))) & scans
        for start, length in zip(starts[long], lengths[long], strict=True):
            queue = order[start : start + length]
            states = _scan(combine, values[elements[queue[:1]]], [each[queue] for each in operands])
            old[queue], values[elements[queue[0]]] = states[:-1], states[-1]
        starts, lengths = starts[~long], lengths[~long]
        for turn in range(lengths.max(initial=0)):
            going = order[starts[lengths > turn] + turn]
            old[going] = before = values[elements[going]]
            values[elements[going]] = combine(before, *(each[going] for each in operands))
        return old

    return update


def _scan(combine: Callable[..., Any], first: Array, operands: list[Array]) -> Array:
    if isinstance(combine, np.ufunc):
        return combine.accumulate(np.concatenate((first, operands[0])), dtype=first.dtype)
    rows = zip(*(each.tolist() for each in operands), strict=True)
    return np.array(list(accumulate(rows, lambda old, row: combine(old, *row), initial=first.item())), first.dtype)


@decodes("atom", "red")
def _atomic(op: Op) -> Run:
    name, type_name = op.type([*UFUNCS, *OTHERS]), op.type(accesses.STORED)
    op.take("noftz")
    if type_name in floats.TYPES and name != "add":
        raise Unsupported
    dtype, encoded = DTYPES[type_name], type_name in ("bf16", "f16x2", "bf16x2")
    update = _update(_half_sum(type_name) if encoded else (UFUNCS | OTHERS)[name], dtype, scans=not encoded)
    target, where, *values = op.operands if op.name == "atom" else ["_", *op.operands]
    if len(values) != 1 + (name == "cas"):
        raise Unsupported
    asked, address = accesses.request(op, "atomic", dtype.itemsize), op.address(where)
    reads, write = [op.source(text, type_name) for text in values], op.destination(target)
    op.step.flops = (type_name in floats.TYPES) + type_name.endswith("x2")

    def run(lanes: Lanes) -> None:
        write(lanes, memory.atomic(lanes, asked, address(lanes), [read(lanes) for read in reads], update))

    return run
