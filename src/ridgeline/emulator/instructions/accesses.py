"""Loads and stores."""

import numpy as np

from ridgeline.emulator import layout, memory
from ridgeline.emulator.decoding import Op, Unsupported, decodes
from ridgeline.emulator.flow import Read, Run
from ridgeline.emulator.lanes import Lanes, pick
from ridgeline.emulator.numbers import DTYPES, Array, raw
from ridgeline.emulator.ptx import Variable, bits_of
from ridgeline.emulator.targets import Request
from ridgeline.emulator.uses import Hoisted, listed

SPACES = ("global", "shared", "shared::cta", "local", "const", "param", "param::entry", "param::func")
STORED = DTYPES.keys() - {"pred"}
# Hints to caches, which the emulator doesn't have, and orderings, which it always gives.
HINTS = r"nc|ca|cg|cs|lu|cv|wb|wt|weak|L[12]::\w+|cta|cluster|gpu|sys"
ORDERINGS = ("volatile", "relaxed", "acquire", "release", "acq_rel")


def request(op: Op, kind: str, item_bytes: int, items: int = 1) -> Request:
    space = op.take(*SPACES).partition(":")[0] or "generic"
    op.ignore(HINTS)
    ordering = op.take(*ORDERINGS)
    op.step.polls = kind == "atomic" or (kind == "load" and bool(ordering))
    op.step.unit = {"shared": "shared", "const": "alu", "param": "alu", "local": "shared"}.get(space, "global")
    if space in ("shared", "generic"):
        op.routine.program.cell_bytes = min(op.routine.program.cell_bytes, item_bytes)
    if space == "param" and not op.routine.function.is_kernel:
        space = "local"
    is_atomic = kind == "atomic" or ordering not in ("", "volatile")
    return Request(kind, space, item_bytes, items, op.step.place, tuple(range(items)), is_atomic)


def _named_parameter(op: Op, text: str, size: int) -> tuple[Variable, int] | None:
    """The variable and the offset, which need no check at run time."""
    name, _, after = text.strip("[]").partition("+")
    variable, offset = op.scope.find(name), int(after or "0", 0)
    if not isinstance(variable, Variable) or variable.space != "param":
        return None
    if not 0 <= offset <= variable.nbytes - size:
        raise Unsupported("an offset outside its parameter")
    return variable, offset


def _items(op: Op, text: str) -> list[str]:
    names = listed(text)
    if len(names) != int(op.take("v2", "v4", "v8")[1:] or 1):
        raise Unsupported
    return names


def _parameter_reader(op: Op, variable: Variable, offset: int, type_name: str) -> Read:
    dtype, program = DTYPES[type_name], op.routine.program
    if variable in op.routine.offsets:
        offset += op.routine.offsets[variable]

        def read(lanes: Lanes) -> Array:
            start = lanes.frame.base + offset
            return lanes.batch.local[lanes.threads, start : start + dtype.itemsize].view(dtype)[:, 0]

        return read
    position = (program.address(variable) >> layout.WINDOW_BITS) - layout.FIRST_WINDOW
    return lambda lanes: lanes.batch.launch.regions[position].data[offset : offset + dtype.itemsize].view(dtype)


@decodes("ld", "ldu")
def _load(op: Op) -> Run:
    type_name, names = op.type(STORED), _items(op, op.operands[0])
    dtype = DTYPES[type_name]
    asked = request(op, "load", dtype.itemsize, len(names))
    if named := _named_parameter(op, op.operands[1], asked.size):
        reads = [_parameter_reader(op, named[0], named[1] + at * dtype.itemsize, type_name) for at in range(len(names))]
        address = None
    else:
        address, uses = op.address(op.operands[1]), op.routine.uses
        asked = asked._replace(checked=uses.checked_items(op.position))
        if names[0] in uses.guesses:
            asked = asked._replace(is_atomic=True)
    writes = [op.destination(name) for name in names]

    def run(lanes: Lanes) -> None:
        found = memory.load(lanes, asked, address(lanes)) if address else [read(lanes) for read in reads]
        for write, values in zip(writes, found, strict=True):
            write(lanes, values.view(dtype))

    return run


def late_check(op: Op, hoisted: Hoisted, condition: Read) -> Run:
    """Checks a shared load at the selection that uses it, for the lanes that take its value."""
    size = bits_of(hoisted.load.opcode.rpartition(".")[2]) // 8
    asked, address = Request("load", "shared", size, 1, hoisted.load.place), op.address(hoisted.load.operands[1])

    def run(lanes: Lanes) -> None:
        chosen = np.flatnonzero(lanes.spread(condition(lanes)) == hoisted.taken_if)
        if len(chosen):
            memory.check_read(lanes.subset(chosen), asked, pick(address(lanes), chosen) + hoisted.item * size)

    return run


@decodes("st")
def _store(op: Op) -> Run:
    type_name, names = op.type(STORED), _items(op, op.operands[1])
    size, reads = DTYPES[type_name].itemsize, [op.source(name, type_name) for name in names]
    asked = request(op, "store", size, len(names))
    if not (named := _named_parameter(op, op.operands[0], asked.size)):
        address = op.address(op.operands[0])
        return lambda lanes: memory.store(lanes, asked, address(lanes), [read(lanes) for read in reads])
    offset = op.routine.offsets[named[0]] + named[1]

    def pass_on(lanes: Lanes) -> None:
        for at, read in enumerate(reads):
            start = lanes.frame.base + offset + at * size
            values = raw(read(lanes)).copy()
            lanes.batch.local[lanes.threads, start : start + size] = values.view(np.uint8).reshape(-1, size)

    return pass_on


@decodes("cp")
def _copy(op: Op) -> Run:
    """An asynchronous copy is made at once, so there is never one to wait for."""
    op.type(("async",))
    if op.take("commit_group", "wait_group", "wait_all"):
        return lambda lanes: None
    op.type(("global",))
    target, source, size, *rest = op.operands
    if size not in ("4", "8", "16", "0x4", "0x8", "0x10") or len(rest) > 1:
        raise Unsupported
    storing = request(op, "store", 4, int(size, 0) // 4)
    loading, op.step.unit = storing._replace(kind="load", space="global"), "alu"
    into, address, length = op.address(target), op.address(source), op.source((rest or [size])[0], "u32")

    def run(lanes: Lanes) -> None:
        lengths, copied = lanes.spread(length(lanes)), np.zeros((lanes.count, storing.size), np.uint8)
        for taken in np.unique(lengths[lengths > 0]).tolist():  # the rest is filled with zeros
            chosen = np.flatnonzero(lengths == taken)
            asked = loading if taken >= loading.size else loading._replace(item_bytes=1, items=taken)
            items = memory.load(lanes.subset(chosen), asked, pick(address(lanes), chosen))
            copied[chosen, : asked.size] = np.stack(items, -1).view(np.uint8)
        memory.store(lanes, storing, into(lanes), list(copied.view(np.uint32).T))

    return run


@decodes("prefetch", "prefetchu", "membar", "fence", "nanosleep")
def _without_effect(op: Op) -> Run:
    """Every access is seen by all threads at once, and nothing is cached or timed."""
    op.ignore(rf"{HINTS}|global|local|L[12]|gl|sc|acq_rel|acquire|release|u32")
    return lambda lanes: None
