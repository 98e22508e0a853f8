"""What a warp's lanes do together: shuffles, votes and reductions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ridgeline.emulator.decoding import Op, decodes
from ridgeline.emulator.flow import Run
from ridgeline.emulator.instructions.atomics import UFUNCS
from ridgeline.emulator.instructions.barriers import meeting
from ridgeline.emulator.lanes import Lanes, bits
from ridgeline.emulator.numbers import Array
from ridgeline.records.emulation import WARP

LANES = np.arange(WARP, dtype=np.uint32)
# The lane that a shuffle reads, from its own, the operand, and the bits that number the segment.
SOURCES: dict[str, Callable[[Array, Array, Array], Array]] = {
    "up": lambda lane, b, segment: lane - b,
    "down": lambda lane, b, segment: lane + b,
    "bfly": lambda lane, b, segment: lane ^ b,
    "idx": lambda lane, b, segment: lane & segment | b & ~segment,
}
VOTES: dict[str, Callable[[Array, Array], Array]] = {
    "ballot": lambda ayes, voters: ayes,
    "any": lambda ayes, voters: ayes != 0,
    "all": lambda ayes, voters: ayes == voters,
    "uni": lambda ayes, voters: (ayes == 0) | (ayes == voters),
}


@decodes("shfl")
def _shuffle(op: Op) -> Run:
    """A lane that reads from one that isn't there gets 0."""
    op.type(("sync",))
    mode, (target, _, flag) = op.type(SOURCES), op.operands[0].partition("|")
    value, meet = op.source(op.operands[1], op.type(("b32",))), meeting(op, op.operands[4])
    distance, control = (op.source(text, "s32") for text in op.operands[2:4])
    write, write_flag = op.destination(target), op.destination(flag or "_")
    op.step.unit = "shared"

    def run(lanes: Lanes) -> None:
        meet(lanes)
        lane, b, c = lanes.lane.view(np.int32), distance(lanes) & 31, control(lanes)
        segment = c >> 8 & 31
        edge = lane & segment | c & 31 & ~segment
        source = SOURCES[mode](lane, b, segment)
        inside = source >= edge if mode == "up" else source <= edge
        write(lanes, lanes.by_warp(value(lanes)).take(lanes.row * WARP + np.where(inside, source, lane)))
        write_flag(lanes, inside)

    return run


@decodes("vote")
def _vote(op: Op) -> Run:
    op.type(("sync",))
    mode, _ = op.type(VOTES), op.type(("pred", "b32"))
    flag, meet, write = op.source(op.operands[1], "pred"), meeting(op, op.operands[2]), op.destination(op.operands[0])

    def run(lanes: Lanes) -> None:
        voters = meet(lanes) & lanes.present
        write(lanes, VOTES[mode](lanes.ballot(flag(lanes)) & voters, voters))

    return run


@decodes("activemask")
def _active_mask(op: Op) -> Run:
    op.type(("b32",))
    write = op.destination(op.operands[0])
    return lambda lanes: write(lanes, lanes.present)


@decodes("match")
def _match(op: Op) -> Run:
    op.type(("sync",))
    mode, (target, _, flag) = op.type(("any", "all")), op.operands[0].partition("|")
    value, meet = op.source(op.operands[1], op.type(("b32", "b64"))), meeting(op, op.operands[2])
    write, write_flag = op.destination(target), op.destination(flag or "_")

    def run(lanes: Lanes) -> None:
        members, values = meet(lanes) & lanes.present, value(lanes)
        alike = bits(lanes.by_warp(values)[lanes.row] == values[:, None]) & members
        write(lanes, alike if mode == "any" else members * (alike == members))
        write_flag(lanes, alike == members)

    return run


@decodes("redux")
def _reduce(op: Op) -> Run:
    op.type(("sync",))
    combine: Any = UFUNCS[op.type(UFUNCS)]
    value, meet = op.source(op.operands[1], op.type(("b32", "u32", "s32"))), meeting(op, op.operands[2])
    write = op.destination(op.operands[0])
    op.step.unit = "shared"

    def run(lanes: Lanes) -> None:
        members, values = (meet(lanes) & lanes.present)[:, None] >> LANES & 1 == 1, value(lanes)
        # A lane's own value changes nothing in a minimum, a maximum, an `and` or an `or`.
        neutral = np.zeros(1, values.dtype) if combine in (np.add, np.bitwise_xor) else values[:, None]
        terms = np.where(members, lanes.by_warp(values)[lanes.row], neutral)
        write(lanes, combine.reduce(terms, axis=1, dtype=values.dtype))

    return run
