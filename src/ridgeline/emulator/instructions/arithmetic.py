"""Integer arithmetic. An opcode that also has floating-point forms hands those to `floats`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ridgeline.emulator.decoding import Op, Unsupported, decodes
from ridgeline.emulator.flow import Run
from ridgeline.emulator.instructions import floats, packed
from ridgeline.emulator.lanes import Lanes
from ridgeline.emulator.numbers import DTYPES, INTEGERS, Array, raw

CARRY = "carry"


def _quotient(a: Array, b: Array) -> Array:
    """Toward zero. PTX leaves division by zero undefined, and GPUs give all ones."""
    return np.where(b == 0, ~b, (a - np.fmod(a, b)) // b)


PLAIN: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "div": _quotient,
    "rem": lambda a, b: np.where(b == 0, ~b, np.fmod(a, b)),
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "neg": np.negative,
    "sad": lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c,
}


def _high(a: Array, b: Array) -> Array:
    """The upper half of the product."""
    if a.itemsize < 8:
        wide = f"{a.dtype.kind}{2 * a.itemsize}"
        return np.asarray((a.astype(wide) * b.astype(wide) >> 8 * a.itemsize).astype(a.dtype))
    (a_high, a_low), (b_high, b_low) = np.divmod(raw(a), 2**32), np.divmod(raw(b), 2**32)
    middle = a_high * b_low + (a_low * b_low >> 32)
    high = (a_high * b_high + (middle >> 32) + (a_low * b_high + (middle & 2**32 - 1) >> 32)).view(a.dtype)
    return np.asarray(high - (a < 0) * b - (b < 0) * a)


@decodes(*(floats.EXACT.keys() | PLAIN.keys()), "addc", "subc", "madc")
def _arithmetic(op: Op) -> Run:
    if any(each in floats.TYPES for each in op.modifiers):
        return floats.decode(op)
    if any(each in packed.PAIRS for each in op.modifiers):
        return packed.decode_pairs(op)
    type_name, name = op.type(INTEGERS), op.name.removesuffix("c")
    if name != op.name or "cc" in op.modifiers:
        return _with_carry(op, type_name)
    if name in ("mul", "mad"):
        multiply, result = _multiplier(op, type_name)
        if name == "mul":
            return op.apply(multiply, type_name, type_name)
        return op.apply(lambda a, b, c: multiply(a, b) + c, type_name, type_name, result)
    function = PLAIN[name]
    if type_name == "s32" and name in ("add", "sub") and op.take("sat"):
        least, most = -(2**31), 2**31 - 1
        return op.apply(lambda a, b: function(a.astype(np.int64), b).clip(least, most).astype(np.int32), "s32", "s32")
    if name in ("min", "max") and op.take("relu"):
        return op.apply(lambda a, b: np.maximum(function(a, b), 0), type_name, type_name)
    op.step.unit = "special" if name in ("div", "rem") else "alu"
    return op.apply(function, *[type_name] * {"abs": 1, "neg": 1, "sad": 3}.get(name, 2))


def _multiplier(op: Op, type_name: str) -> tuple[Callable[[Array, Array], Array], str]:
    """With its result's type."""
    half = op.type(("lo", "hi", "wide"))
    if half == "wide":
        wide = f"{type_name[0]}{2 * int(type_name[1:])}"
        return partial(np.multiply, dtype=DTYPES[wide]), wide
    return np.multiply if half == "lo" else _high, type_name


def _with_carry(op: Op, type_name: str) -> Run:
    """The carry flag is one more register. A GPU subtracts by adding the complement, so a borrow leaves it clear."""
    if len(op.operands) != {"add": 3, "sub": 3, "mad": 4}[op.name[:3]] or "wide" in op.modifiers:
        raise Unsupported
    takes, gives, subtracts = op.name.endswith("c"), op.take("cc"), op.name.startswith("sub")
    multiply = _multiplier(op, type_name)[0] if op.name.startswith("mad") else None
    reads, write = [op.source(text, type_name) for text in op.operands[1:]], op.destination(op.operands[0])
    op.routine.widths[CARRY] = 1
    op.step.reads += [CARRY] * takes
    op.step.writes += [CARRY] * bool(gives)

    def run(lanes: Lanes) -> None:
        values = [read(lanes) for read in reads]
        a, b = raw(multiply(*values[:2]) if multiply else values[0]), raw(values[-1])
        carry = lanes[CARRY] if takes else np.full(1, subtracts)
        write(lanes, result := a + (~b if subtracts else b) + carry)
        if gives:
            lanes[CARRY] = (result < a) | (result == a) & carry

    return run


@decodes("mul24", "mad24")
def _narrow_product(op: Op) -> Run:
    type_name, shift = op.type(("s32", "u32")), 16 * (op.type(("lo", "hi")) == "hi")

    def product(a: Array, b: Array, c: Array | int = 0) -> Array:
        return np.asarray(((a << 8 >> 8).astype(np.int64) * (b << 8 >> 8) >> shift).astype(a.dtype) + c)

    return op.apply(product, *[type_name] * (2 if op.name == "mul24" else 3))
