"""Max pooling over square windows that don't overlap."""

import numpy as np
import torch
from torch import Tensor

from ridgeline.errors import InputError
from ridgeline.kernels import checks, rungs
from ridgeline.kernels.dispatch import Kernel


def reference(x: Tensor, size: int) -> Tensor:
    return torch.nn.functional.max_pool2d(x, size)


def _run(x: Tensor, size: int, out: Tensor) -> None:
    x, (N, C, H, W) = checks.dense(x), x.shape
    pool = rungs.function("maxpool/streaming.c", "maxpool")
    pool(out.data_ptr(), x.data_ptr(), N * C, H, W, size, torch.get_num_threads())


_KERNEL = Kernel("maxpool2d", "Tensor x, int size", _run, reference)


def maxpool2d(x: Tensor, size: int, *, out: Tensor | None = None) -> Tensor:
    """[N, C, H, W] in windows of `size` by `size`. Rows and columns that don't fill one are left out."""
    checks.floats("maxpool2d", "x", x, ("N", "C", "H", "W"))
    if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 1:
        raise InputError(f"maxpool2d: size must be a positive integer, not {size!r:.40}.")
    (N, C, H, W), size = x.shape, int(size)
    if 0 < min(H, W) < size:
        raise InputError(f"maxpool2d: a window of size {size} doesn't fit in the shape {[N, C, H, W]}.")
    return _KERNEL((N, C, H // size, W // size), out, (x,), size)
