"""Where threads wait for each other, and the hazard when some never come.

Threads that have returned count as arrived, as on a GPU, and so do those that are about to.
"""

import numpy as np

from ridgeline.emulator import flow
from ridgeline.emulator.decoding import Op, Unsupported, decodes
from ridgeline.emulator.flow import Read, Run
from ridgeline.emulator.lanes import Lanes, bits
from ridgeline.emulator.numbers import Array
from ridgeline.records.emulation import WARP


def _expected(lanes: Lanes, code: flow.Code, *meets: str) -> Array:
    """Marks the batch's threads that aren't done. Those with a meeting of these kinds ahead aren't."""
    expected = lanes.batch.alive.copy()
    kernel = lanes.frame
    while kernel.caller:
        kernel = kernel.caller
    for at, threads in kernel.waiting.items():
        expected[threads] = not flow.is_returning(code[kernel.routine], at, kernel.at, meets)
    return expected


def _missing_lanes(lanes: Lanes, mask: Array, expected: Array) -> Array:
    """For each thread, those in its mask that are expected and aren't here."""
    batch = lanes.batch
    if lanes.count in (lanes.warps * WARP, batch.size) or not (absent := mask & ~lanes.present).any():
        return np.zeros(lanes.count, np.uint32)
    by_warp = np.zeros((batch.warp[-1] + 1, WARP), bool)
    by_warp[batch.warp, batch.lane] = expected
    return np.asarray(absent & bits(by_warp)[batch.warp[lanes.threads]])


def meeting(op: Op, mask_text: str, *, fences: bool = False) -> Read:
    """Has the lanes in a mask meet, and returns that mask."""
    read, place, name = op.source(mask_text, "b32"), op.step.place, "__syncwarp()" if op.name == "bar" else op.name
    op.step.meets, op.step.awaits = "warp", lambda lanes: _missing_lanes(lanes, read(lanes), lanes.batch.alive) != 0

    def meet(lanes: Lanes) -> Array:
        batch, mask = lanes.batch, read(lanes)
        missing = _missing_lanes(lanes, mask, batch.alive)
        if missing.any() and (missing := _missing_lanes(lanes, mask, _expected(lanes, op.code, "warp", "block"))).any():
            at = int((missing != 0).argmax())
            message = f"{batch.name(lanes.threads[at])} waits at a {name} for lanes {missing[at]:#010x} of its mask"
            batch.tally.hazard("divergent-barrier", place, f"{message}, which took another path")
        if len(batch.shared):
            batch.shadow.warp_barrier(lanes.threads, mask, fences=fences)
        return mask

    return meet


def _arrivals(lanes: Lanes) -> Array:
    return np.bincount(lanes.block, minlength=lanes.batch.blocks)


def _by_block(lanes: Lanes, marks: Array) -> Array:
    return np.asarray(marks.reshape(lanes.batch.blocks, -1).sum(axis=1))


def is_early(lanes: Lanes) -> Array:
    """Marks the lanes whose block isn't all here."""
    return np.asarray((_arrivals(lanes) < _by_block(lanes, lanes.batch.alive))[lanes.block])


def _check_arrivals(lanes: Lanes, op: Op) -> None:
    """PTX shows no difference between a return and the end of an `if` that closes the kernel, so the source decides."""
    batch, arrivals, place, site = lanes.batch, _arrivals(lanes), op.step.place, lanes.frame.site or op.outermost
    short = (arrivals > 0) & (arrivals < batch.block_threads)
    first_return = batch.program.first_return
    may_have_returned = not first_return or first_return.file != site.file or first_return.line <= site.line
    if may_have_returned and short.any():
        short &= arrivals < _by_block(lanes, _expected(lanes, op.code, "block"))
    if short.any():
        block = int(short.argmax())
        name = batch.block_name(block * batch.block_threads)
        arrived = f"only {arrivals[block]} of the {batch.block_threads} threads of {name}"
        batch.tally.hazard("divergent-barrier", place, f"{arrived} reach this __syncthreads()", int(short.sum()))


@decodes("bar", "barrier")
def _barrier(op: Op) -> Run:
    op.ignore("cta|aligned")
    reduces = op.type(("sync", "red")) == "red"
    if op.take("warp"):
        return meeting(op, op.operands[0], fences=True)
    if len(op.operands) != (3 if reduces else 1):
        raise Unsupported("a count of threads")
    op.step.meets, op.step.awaits = "block", is_early
    if reduces:
        mode, _ = op.type(("popc", "and", "or")), op.type(("u32", "pred"))
        flag, write = op.source(op.operands[2], "pred"), op.destination(op.operands[0])

    def run(lanes: Lanes) -> None:
        if lanes.count != lanes.batch.size:
            _check_arrivals(lanes, op)
        lanes.batch.shadow.block_barrier(lanes.block)
        if reduces:
            ayes = np.bincount(lanes.block, lanes.spread(flag(lanes)), lanes.batch.blocks).astype(np.uint32)
            write(lanes, {"popc": ayes, "or": ayes > 0, "and": ayes == _arrivals(lanes)}[mode][lanes.block])

    return run
