"""Arithmetic on the bytes or the halves of a word."""

from collections.abc import Callable

import numpy as np

from ridgeline.emulator.decoding import Op, decodes
from ridgeline.emulator.flow import Run
from ridgeline.emulator.numbers import Array

PAIRS, WORDS = ("s16x2", "u16x2"), ("s32", "u32")
OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "min": np.minimum,
    "max": np.maximum,
    "absdiff": lambda a, b: np.abs(a - b),
    "avrg": lambda a, b: a + b + (a + b >= 0) >> 1,
}


def _fields(words: Array, count: int) -> Array:
    """Lowest first, along a new last axis, and wide enough not to overflow."""
    return np.ascontiguousarray(words).view(f"{words.dtype.kind}{4 // count}").reshape(-1, count).astype(np.int32)


def _word(fields: Array) -> Array:
    return fields.astype(f"u{4 // fields.shape[1]}").view(np.uint32)[:, 0]


def decode_pairs(op: Op) -> Run:
    word, operation, rectifies = f"{op.type(PAIRS)[0]}32", OPERATIONS[op.name], op.take("relu")

    def run(a: Array, b: Array) -> Array:
        fields = operation(_fields(a, 2), _fields(b, 2))
        return _word(np.maximum(fields, 0) if rectifies else fields)

    return op.apply(run, word, word)


@decodes(*(f"v{name}{count}" for name in OPERATIONS for count in (2, 4)))
def _video(op: Op) -> Run:
    operation, count = OPERATIONS[op.name[1:-1]], int(op.name[-1])
    result, a_type, b_type = (op.type(WORDS) for _ in range(3))
    ending, limits = op.take("sat", "add"), np.iinfo(f"{'i' if result == 's32' else 'u'}{4 // count}")

    def run(a: Array, b: Array, c: Array) -> Array:
        fields = operation(_fields(a, count), _fields(b, count))
        if ending == "add":
            return np.asarray(fields.sum(axis=1, dtype=np.int32) + c)
        return _word(fields.clip(limits.min, limits.max) if ending == "sat" else fields)

    return op.apply(run, a_type, b_type, "s32")


@decodes("dp4a", "dp2a")
def _dot_product(op: Op) -> Run:
    a_type, b_type, terms = op.type(WORDS), op.type(WORDS), int(op.name[2])
    first = 0 if terms == 4 or op.type(("lo", "hi")) == "lo" else 2

    def dot(a: Array, b: Array, c: Array) -> Array:
        products = _fields(a, terms) * _fields(b, 4)[:, first : first + terms]
        return np.asarray(products.sum(axis=1, dtype=np.int32) + c)

    return op.apply(dot, a_type, b_type, "s32")
