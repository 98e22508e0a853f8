"""Logic, shifts and bit fields. NumPy, like PTX, shifts every bit out when the count passes the width."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from ridgeline.emulator.decoding import Op, decodes
from ridgeline.emulator.flow import Run
from ridgeline.emulator.numbers import DTYPES, INTEGERS, Array, raw

LOGIC: dict[str, Callable[..., Array]] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "cnot": lambda a: (a == 0).astype(a.dtype),
}


@decodes(*LOGIC)
def _logic(op: Op) -> Run:
    return op.apply(LOGIC[op.name], *[op.type((*INTEGERS, "pred"))] * (1 if "not" in op.name else 2))


@decodes("lop3")
def _truth_table(op: Op) -> Run:
    type_name, table = op.type(("b32",)), int(op.operands[4], 0)

    def look_up(a: Array, b: Array, c: Array, _: Array) -> Array:
        rows = [(a if i & 4 else ~a) & (b if i & 2 else ~b) & (c if i & 1 else ~c) for i in range(8) if table >> i & 1]
        return reduce(np.bitwise_or, rows, np.zeros(1, np.uint32))

    return op.apply(look_up, *[type_name] * 4)


@decodes("shl", "shr")
def _shift(op: Op) -> Run:
    type_name, shift = op.type(INTEGERS), np.left_shift if op.name == "shl" else np.right_shift
    dtype = DTYPES[type_name]
    return op.apply(lambda a, count: shift(a, np.minimum(count, 64).astype(dtype)), type_name, "u32")


def _joined(low: Array, high: Array) -> Array:
    return np.asarray(high.astype(np.uint64) << 32 | low)


def _count_limit(op: Op) -> Callable[[Array], Array]:
    """What becomes of a count of bits that is past a word's width."""
    clamps = op.type(("clamp", "wrap")) == "clamp"
    return lambda count: np.minimum(count, 32) if clamps else count & 31


@decodes("shf")
def _funnel_shift(op: Op) -> Run:
    left, limited = op.type(("l", "r")) == "l", _count_limit(op)

    def shift(low: Array, high: Array, count: Array) -> Array:
        count = limited(count)
        return (_joined(low, high) << count >> 32 if left else _joined(low, high) >> count).astype(np.uint32)

    return op.apply(shift, *[op.type(("b32",))] * 3)


@decodes("prmt")
def _permute(op: Op) -> Run:
    def permute(a: Array, b: Array, selectors: Array) -> Array:
        result: Array = np.zeros(1, np.uint64)
        for at in range(4):
            selector = selectors >> 4 * at
            byte = _joined(a, b) >> 8 * (selector & 7) & 0xFF
            result = result | np.where(selector & 8, (byte >> 7) * 0xFF, byte) << 8 * at  # or copies of its sign
        return result.astype(np.uint32)

    return op.apply(permute, *[op.type(("b32",))] * 3)


def _population(a: Array) -> Array:
    flags = np.unpackbits(np.ascontiguousarray(a).view(np.uint8))
    return np.asarray(flags.reshape(len(a), -1).sum(axis=1, dtype=np.uint32))


def _length(a: Array) -> Array:
    """Up to the highest bit that is set."""
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | a >> shift
    return _population(a)


def _reversed(a: Array) -> Array:
    return np.packbits(np.unpackbits(a.byteswap().view(np.uint8), bitorder="little")).view(a.dtype)


COUNTS: dict[str, Callable[[Array], Array]] = {
    "popc": _population,
    "clz": lambda a: 8 * a.itemsize - _length(a),
    "brev": _reversed,
}


@decodes(*COUNTS)
def _count(op: Op) -> Run:
    return op.apply(COUNTS[op.name], op.type(("b32", "b64")))


@decodes("bfind")
def _find_highest(op: Op) -> Run:
    as_shift = op.take("shiftamt")

    def find(a: Array) -> Array:
        length = _length(raw(np.where(a < 0, ~a, a)))
        return np.where(length > 0, 8 * a.itemsize - length, length - 1) if as_shift else length - 1

    return op.apply(find, op.type(INTEGERS))


@decodes("fns")
def _find_nth(op: Op) -> Run:
    def find(mask: Array, base: Array, offset: Array) -> Array:
        result, left = np.full(1, -1, np.int32), np.maximum(np.abs(offset), 1)
        for step in range(32):
            at = base + step * np.sign(offset)
            hit = (at >= 0) & (at < 32) & (mask >> at.clip(0, 31) & 1 == 1)
            left = left - hit
            result = np.where(hit & (left == 0), at, result)
        return result

    return op.apply(find, op.type(("b32",)), "s32", "s32")


def _ones(count: Array, dtype: np.dtype[np.unsignedinteger]) -> Array:
    return np.asarray(~(~np.zeros(1, dtype) << count.astype(dtype)))


@decodes("bfe")
def _extract(op: Op) -> Run:
    def extract(a: Array, start: Array, length: Array) -> Array:
        start, length = np.minimum(start & 0xFF, 64), np.minimum(length & 0xFF, 64)
        moved, mask = a >> start.astype(a.dtype), _ones(length, raw(a).dtype)
        negative = (raw(moved) & mask & ~(mask >> 1) != 0) & (a.dtype.kind == "i")
        return np.where(negative, raw(moved) | ~mask, raw(moved) & mask)

    return op.apply(extract, op.type(INTEGERS), "u32", "u32")


@decodes("bfi")
def _insert(op: Op) -> Run:
    def insert(field: Array, into: Array, start: Array, length: Array) -> Array:
        mask = _ones(length & 0xFF, into.dtype) << (start & 0xFF)
        return np.asarray(into & ~mask | field << (start & 0xFF) & mask)

    return op.apply(insert, *[op.type(("b32", "b64"))] * 2, "u32", "u32")


@decodes("bmsk", "szext")
def _mask(op: Op) -> Run:
    limited, type_name = _count_limit(op), op.type(("b32", "u32", "s32"))

    def extend(a: Array, count: Array) -> Array:
        unused = (32 - limited(count)).astype(a.dtype)
        return np.asarray(a << unused >> unused)

    if op.name == "szext":
        return op.apply(extend, type_name, "u32")
    return op.apply(lambda start, length: _ones(limited(length), start.dtype) << limited(start), "u32", "u32")
