"""Large buffers. On small pages, a stream or a matmul's strided rows stall on the page tables every 4 KB."""

import math
import mmap
from contextlib import suppress

import torch

HUGE_PAGE = 2 * 2**20


def zeros(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """On huge pages if it fills one, and this is Linux."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return torch.zeros(shape, dtype=dtype, device="cpu")
    memory = mmap.mmap(-1, nbytes + HUGE_PAGE, flags=mmap.MAP_PRIVATE)  # what isn't touched costs nothing
    start = -torch.frombuffer(memory, dtype=torch.uint8).data_ptr() % HUGE_PAGE
    with suppress(OSError):  # a kernel built without them
        memory.madvise(mmap.MADV_HUGEPAGE, start, nbytes // HUGE_PAGE * HUGE_PAGE)
    return torch.frombuffer(memory, dtype=dtype, count=nbytes // dtype.itemsize, offset=start).view(shape)
