"""The operator ridgeline::maxpool2d, and its peers."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ridgeline.errors import InputError
from ridgeline.kernels import checks, rungs
from ridgeline.kernels.contenders import Array, Contenders, top_rung
from ridgeline.kernels.dispatch import Kernel


def _run(x: Tensor, size: int, out: Tensor) -> None:
    x, (N, C, H, W) = checks.dense(x), x.shape
    pool = rungs.function("maxpool/streaming.c", "maxpool")
    pool(out.data_ptr(), x.data_ptr(), N * C, H, W, size, torch.get_num_threads())


_KERNEL = Kernel("maxpool2d", "Tensor x, int size", _run, F.max_pool2d)


def maxpool2d(x: Tensor, size: int, *, out: Tensor | None = None) -> Tensor:
    """[N, C, H, W] in windows of `size` by `size`. Rows and columns that don't fill one are left out."""
    checks.floats("maxpool2d", "x", x, ("N", "C", "H", "W"))
    if isinstance(size, bool) or not isinstance(size, (int, np.integer)) or size < 1:
        raise InputError(f"maxpool2d: size must be a positive integer, not {size!r:.40}.")
    (N, C, H, W), size = x.shape, int(size)
    if H * W > 0 and (size > H or size > W):  # under torch 2.6, min() would make a graph depend on the smaller
        raise InputError(f"maxpool2d: a window of size {size} doesn't fit in the shape {[N, C, H, W]}.")
    return _KERNEL((N, C, H // size, W // size), out, (x,), size)


def _numpy(out: Array, x: Array, size: int) -> Array:
    rows, columns = out.shape[-2:]
    tall = x[0, 0, : rows * size].reshape(rows, size, -1).max(1)
    out[0, 0] = tall[:, : columns * size : size]
    for across in range(1, size):
        np.maximum(out, tall[:, across : columns * size : size], out=out)
    return out


MAXPOOL = Contenders(
    reference=F.max_pool2d,
    torch=lambda out, x, size: F.max_pool2d(x, size),
    numpy=_numpy,
    onednn=lambda x, size: partial(F.max_pool2d, x.to_mkldnn(), size),
    top=top_rung("streaming", "one vector pass; threads", maxpool2d),
)
