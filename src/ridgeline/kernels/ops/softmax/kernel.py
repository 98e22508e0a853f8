"""Softmax over the last axis."""

import torch
from torch import Tensor

from ridgeline.kernels import checks, rungs
from ridgeline.kernels.dispatch import Kernel


def reference(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def _run(x: Tensor, out: Tensor) -> None:
    x, C = checks.dense(x), x.shape[-1]
    normalise = rungs.function("softmax/vectorised.c", "softmax")
    normalise(out.data_ptr(), x.data_ptr(), x.numel() // C, C, torch.get_num_threads())


_KERNEL = Kernel("softmax", "Tensor x", _run, reference)


def softmax(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Over the last axis. As in torch, -inf gives 0, and a row of nothing else gives NaN."""
    checks.rows("softmax", x)
    return _KERNEL(x.shape, out, (x,))
