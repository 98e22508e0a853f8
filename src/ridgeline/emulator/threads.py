"""The threads of some blocks of a grid, and their coordinates."""

import math

import numpy as np

from ridgeline.records.emulation import WARP

Dim3 = tuple[int, int, int]


class Threads:
    """They are numbered from 0, block by block."""

    def __init__(self, grid: Dim3, block: Dim3, first_block: int, blocks: int) -> None:
        self._grid_sizes, self._block_sizes = grid, block
        self.first_block, self.blocks, self.block_threads = first_block, blocks, math.prod(block)
        self.size = blocks * self.block_threads
        self.block, self.in_block = np.divmod(np.arange(self.size), self.block_threads)
        self.lane = (self.in_block % WARP).astype(np.uint32)
        self.warp = self.block * -(-self.block_threads // WARP) + self.in_block // WARP

    def name(self, thread: int, *, block: bool = True) -> str:
        text = f"thread {_coordinates(int(self.in_block[thread]), self._block_sizes)}"
        return f"{text} of {self.block_name(thread)}" if block else text

    def block_name(self, thread: int) -> str:
        return f"block {_coordinates(self.first_block + int(self.block[thread]), self._grid_sizes)}"


def _coordinates(flat: int, sizes: Dim3) -> str:
    axes = 3 if sizes[2] > 1 else 2 if sizes[1] > 1 else 1
    each = tuple(flat // math.prod(sizes[:axis]) % sizes[axis] for axis in range(axes))
    return str(each if axes > 1 else flat)
