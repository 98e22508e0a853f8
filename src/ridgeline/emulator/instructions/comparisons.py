"""Comparing and selecting."""

from collections.abc import Callable

import numpy as np

from ridgeline.emulator import numbers
from ridgeline.emulator.decoding import Op, decodes
from ridgeline.emulator.flow import Run
from ridgeline.emulator.instructions import accesses, floats
from ridgeline.emulator.instructions.bitwise import LOGIC
from ridgeline.emulator.lanes import Lanes
from ridgeline.emulator.numbers import DTYPES, Array

Test = Callable[[Array, Array], Array]
# Those that end in u are also true where an operand is NaN.
TESTS: dict[str, Test] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
CLASSES: dict[str, Callable[[Array], Array]] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & ((np.abs(a) >= np.finfo(a.dtype).tiny) | (a == 0)),
    "subnormal": lambda a: (a != 0) & (np.abs(a) < np.finfo(a.dtype).tiny),
}


def _test(op: Op, type_name: str) -> Test:
    """On a packed type, the result has a last axis of two."""
    name, item, flush = op.type(TESTS), type_name.removesuffix("x2"), op.take("ftz")
    if type_name not in floats.TYPES:
        return np.not_equal if name == "ne" else TESTS[name]

    def values(stored: Array) -> Array:
        wide = numbers.widened(stored if item == type_name else numbers.halves(stored, item), item)
        return numbers.flushed(wide, item) if flush else wide

    return TESTS[name] if type_name in ("f32", "f64") and not flush else lambda a, b: TESTS[name](values(a), values(b))


@decodes("setp")
def _set_predicate(op: Op) -> Run:
    type_name, joining = op.type(), op.take("and", "or", "xor")
    test, names = _test(op, type_name), op.operands[0].split("|")
    if len(names) == 1 and not joining and not type_name.endswith("x2"):
        return op.apply(test, type_name, type_name)
    a, b = (op.source(text, type_name) for text in op.operands[1:3])
    c, writes = op.source(op.operands[3], "pred") if joining else None, [op.destination(name) for name in names]

    def run(lanes: Lanes) -> None:
        found = test(a(lanes), b(lanes))
        results = list(found.T) if found.ndim > 1 else [found, ~found]
        if c:
            results = [LOGIC[joining](each, c(lanes)) for each in results]
        for write, result in zip(writes, results, strict=False):
            write(lanes, result)

    return run


@decodes("set")
def _set(op: Op) -> Run:
    """True is 1.0 in a floating-point result, and all ones in an integer."""
    result, type_name, joining = op.type(), op.type(), op.take("and", "or", "xor")
    test, packed = _test(op, type_name), type_name.endswith("x2")
    if result in floats.TYPES:
        true = numbers.rounded((np.ones(1), None), result.removesuffix("x2"))
    else:
        true = np.full(1, -1).astype(np.uint16 if packed else DTYPES[result])

    def choose(a: Array, b: Array, c: Array | None = None) -> Array:
        found = test(a, b) if c is None else LOGIC[joining](test(a, b), c[:, None] if packed else c)
        values = np.where(found, true, np.zeros_like(true))
        return numbers.paired(values) if packed else values

    return op.apply(choose, type_name, type_name, *["pred"] * bool(joining))


def _chosen(a: Array, b: Array, first: Array) -> Array:
    return np.where(first, a, b)


@decodes("selp")
def _select(op: Op) -> Run:
    select = op.apply(_chosen, *[op.type()] * 2, "pred")
    hoisted = op.routine.uses.hoisted.get(op.position, [])
    checks = [accesses.late_check(op, each, op.source(op.operands[3], "pred")) for each in hoisted]
    return (lambda lanes: [run(lanes) for run in (*checks, select)]) if checks else select


@decodes("slct")
def _select_by_sign(op: Op) -> Run:
    return op.apply(lambda a, b, c: _chosen(a, b, c >= 0), *[op.type()] * 2, op.type(("s32", "f32")))


@decodes("testp")
def _classify(op: Op) -> Run:
    return op.apply(CLASSES[op.type(CLASSES)], op.type(("f32", "f64")))
