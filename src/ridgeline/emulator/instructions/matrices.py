"""The tensor cores' `wmma` at 16x16x16, `mma` at 16x8x16 and 16x8x8, and the loads and stores that go with them.

CUDA leaves a `wmma` fragment's layout unspecified. This one follows `mma.m16n8k16`, twice over. In memory a tile is
counted as 16 bytes a lane, as `ldmatrix` reads it.
"""

import numpy as np

from ridgeline.emulator import memory, numbers
from ridgeline.emulator.decoding import Op, Unsupported, decodes
from ridgeline.emulator.flow import Run
from ridgeline.emulator.instructions import accesses, barriers
from ridgeline.emulator.lanes import Lanes, pick
from ridgeline.emulator.numbers import DTYPES, Array
from ridgeline.emulator.uses import listed
from ridgeline.records.emulation import WARP

SIDE, HELD, CHUNK_BYTES = 16, 8, 16  # a lane holds eight distinct elements
_LANE, _ITEM = np.arange(WARP)[:, None], np.arange(HELD)
_ROW, _COLUMN = _LANE // 4 + 8 * (_ITEM >> 1 & 1), _LANE % 4 * 2 + (_ITEM & 1) + 8 * (_ITEM >> 2)
_DEPTH, _ACROSS = _LANE % 4 * 2 + (_ITEM & 1) + 8 * (_ITEM >> 1 & 1), _LANE // 4 + 8 * (_ITEM >> 2)
TYPES = ("f16", "bf16", "f32")
Shape = tuple[int, int]


class _Fragment:
    """A matrix for each warp, in its lanes' registers."""

    def __init__(
        self, op: Op, text: str, role: str, type_name: str, *, written: bool, shape: Shape = (SIDE, SIDE)
    ) -> None:
        names, self._dtype, self._shape = listed(text), DTYPES[type_name], shape
        held = shape[0] * shape[1] // WARP
        rows, columns = (_DEPTH, _ACROSS) if role == "b" else (_ROW, _COLUMN)
        self._where = rows[:, :held], columns[:, :held]
        self._words = held * self._dtype.itemsize // 4
        repeats = op.name == "wmma" and len(names) == 2 * self._words  # an f16 operand has each element twice
        if len(names) != self._words and not repeats:
            raise Unsupported
        self._reads = [] if written else [op.source(name, "b32") for name in names[: self._words]]
        self._writes = [op.destination(name) for name in names] if written else []

    def read(self, lanes: Lanes) -> Array:
        held = np.stack([lanes.by_warp(read(lanes)) for read in self._reads], axis=-1).view(self._dtype)
        matrices = np.empty((lanes.warps, *self._shape), self._dtype)
        matrices[:, *self._where] = held
        return matrices

    def write(self, lanes: Lanes, matrices: Array) -> None:
        words = np.ascontiguousarray(matrices[:, *self._where]).view(np.uint32)[lanes.row, lanes.lane]
        for at, write in enumerate(self._writes):
            write(lanes, words[:, at % self._words].copy())


def _by_whole_warps(op: Op, run: Run) -> Run:
    op.ignore("sync|aligned")
    meet = barriers.meeting(op, "-1", fences=True)

    def checked(lanes: Lanes) -> None:
        meet(lanes)
        if lanes.count != lanes.warps * WARP:
            who = lanes.batch.name(lanes.threads[(lanes.present != 2**WARP - 1).argmax()])
            message = f"{who} runs {op.name} without all 32 lanes of its warp"
            lanes.batch.tally.hazard("divergent-barrier", op.step.place, message)
        run(lanes)
        meet(lanes)

    return checked


@decodes("wmma")
def _wmma(op: Op) -> Run:
    op.type(("m16n16k16",))
    action = op.type(("load", "store", "mma"))
    return _by_whole_warps(op, _multiply(op, SIDE, SIDE) if action == "mma" else _transfer(op, action))


@decodes("mma")
def _mma(op: Op) -> Run:
    depth = int(op.type(("m16n8k16", "m16n8k8")).partition("k")[2])
    return _by_whole_warps(op, _multiply(op, 8, depth))


@decodes("ldmatrix", "stmatrix")
def _move_matrices(op: Op) -> Run:
    """Each of the first lanes names a row of an 8x8 matrix, and every lane holds two elements of each matrix."""
    loads, _, _ = op.name == "ldmatrix", op.type(("m8n8",)), op.type(("b16",))
    count, transposes = int(op.type(("x1", "x2", "x4"))[1]), op.take("trans")
    registers, where = op.operands if loads else op.operands[::-1]
    if len(names := listed(registers)) != count:
        raise Unsupported
    asked, address = accesses.request(op, "load" if loads else "store", 4, CHUNK_BYTES // 4), op.address(where)
    reads = [] if loads else [op.source(name, "b32") for name in names]
    writes = [op.destination(name) for name in names] if loads else []

    def turned(words: Array) -> Array:
        """[warps, matrices, 32]."""
        matrices = np.ascontiguousarray(words).view(np.uint16).reshape(-1, 8, 8)
        result = np.ascontiguousarray(matrices.swapaxes(1, 2) if transposes else matrices)
        return result.view(np.uint32).reshape(-1, count, WARP)

    def run(lanes: Lanes) -> None:
        if lanes.count != lanes.warps * WARP:
            return
        chosen = np.flatnonzero(lanes.lane < 8 * count)
        naming, addresses = lanes.subset(chosen), pick(address(lanes), chosen)
        if loads:
            rows = np.stack([naming.spread(each) for each in memory.load(naming, asked, addresses)], -1)
            for write, words in zip(writes, turned(rows).swapaxes(0, 1), strict=True):
                write(lanes, words.ravel())
        else:
            rows = turned(np.stack([lanes.by_warp(read(lanes)) for read in reads], 1)).reshape(-1, 4)
            memory.store(naming, asked, addresses, list(rows.T))

    return _by_whole_warps(op, run)


def _multiply(op: Op, columns: int, depth: int) -> Run:
    op.ignore("sync|aligned|row|col")  # the last two only say how the fragments were loaded
    types = [op.type(TYPES) for _ in list(op.modifiers)]
    d_type, a_type, b_type, c_type = types if len(types) == 4 else (types[0], "f16", "f16", types[1])
    d = _Fragment(op, op.operands[0], "d", d_type, written=True, shape=(SIDE, columns))
    shapes = (SIDE, depth), (depth, columns), (SIDE, columns)
    roles = zip(op.operands[1:], "abc", (a_type, b_type, c_type), shapes, strict=True)
    sources = [(_Fragment(op, text, role, name, written=False, shape=shape), name) for text, role, name, shape in roles]
    op.step.flops, op.step.unit = 2 * SIDE * columns * depth // WARP, "tensor"

    def run(lanes: Lanes) -> None:
        a, b, c = (numbers.widened(fragment.read(lanes), name) for fragment, name in sources)
        d.write(lanes, numbers.rounded((a @ b + c, None), d_type))

    return run


def _transfer(op: Op, action: str) -> Run:
    role, by_columns, type_name = op.type(("a", "b", "c", "d")), op.type(("row", "col")) == "col", op.type(TYPES)
    registers, where = op.operands[:2] if action == "load" else op.operands[1::-1]
    fragment, address = _Fragment(op, registers, role, type_name, written=action == "load"), op.address(where)
    stride, dtype = op.source(op.operands[2] if op.operands[2:] else str(SIDE), "s32"), DTYPES[type_name]
    asked, per_chunk = accesses.request(op, action, 4, CHUNK_BYTES // 4), CHUNK_BYTES // dtype.itemsize

    def run(lanes: Lanes) -> None:
        line, lane = lanes.lane.astype(np.int64) % SIDE, lanes.lane.astype(np.int64)
        matrices = np.zeros((lanes.warps, SIDE, SIDE), dtype) if action == "load" else fragment.read(lanes)
        stored = matrices.swapaxes(1, 2) if by_columns else matrices
        for first in range(0, SIDE, 2 * per_chunk):
            start = first + lane // SIDE * per_chunk
            addresses = address(lanes) + (line * stride(lanes) + start) * dtype.itemsize
            chunk = lanes.row[:, None], line[:, None], start[:, None] + np.arange(per_chunk)
            if action == "load":
                words = [lanes.spread(each) for each in memory.load(lanes, asked, addresses)]
                stored[chunk] = np.stack(words, -1).view(dtype)
            else:
                memory.store(lanes, asked, addresses, list(stored[chunk].view(np.uint32).T))
        if action == "load":
            fragment.write(lanes, matrices)

    return run
