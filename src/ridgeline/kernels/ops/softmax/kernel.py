"""The operator ridgeline::softmax, and its peers."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from ridgeline.kernels import checks, rungs
from ridgeline.kernels.contenders import Array, Contenders, top_rung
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


def numpy_softmax(out: Array, x: Array) -> Array:
    np.exp(np.subtract(x, x.max(-1, keepdims=True), out=out), out=out)
    out /= out.sum(-1, keepdims=True)
    return out


SOFTMAX = Contenders(
    reference=reference,
    torch=lambda out, x: torch.softmax(x, -1, out=out),
    numpy=numpy_softmax,
    onednn=lambda x: partial(torch.softmax, x.to_mkldnn(), -1),
    top=top_rung("vectorised", "a polynomial exp, kept; threads", softmax),
)
