"""The operator ridgeline::layernorm, and its peers."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ridgeline.kernels import checks, rungs
from ridgeline.kernels.contenders import Array, Contenders, top_rung
from ridgeline.kernels.dispatch import Kernel

FUSED = "layernorm/fused.c", "layernorm"


def reference(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float = 1e-5) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def _run(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, out: Tensor) -> None:
    x, C = checks.dense(x), x.shape[-1]
    weight = x.new_ones(C) if weight is None else checks.dense(weight)
    bias = None if bias is None else checks.dense(bias)
    pointers = out.data_ptr(), x.data_ptr(), weight.data_ptr(), None if bias is None else bias.data_ptr()
    rungs.function(*FUSED)(*pointers, x.numel() // C, C, eps, torch.get_num_threads())


_KERNEL = Kernel("layernorm", "Tensor x, Tensor? weight, Tensor? bias, float eps", _run, reference)


def layernorm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float = 1e-5, *, out: Tensor | None = None
) -> Tensor:
    """Over the last axis. Either of `weight` and `bias` may be None."""
    checks.rows("layernorm", x)
    for name, vector in (("weight", weight), ("bias", bias)):
        if vector is not None:
            checks.shaped("layernorm", name, vector, (x.shape[-1],))
    return _KERNEL(x.shape, out, (x, weight, bias), checks.number("layernorm", "eps", eps, minimum=0))


def _numpy(out: Array, x: Array, weight: Array, bias: Array) -> Array:
    np.subtract(x, x.mean(-1, keepdims=True), out=out)
    squares = np.vecdot(out, out)[:, None] if hasattr(np, "vecdot") else (out[:, None] @ out[..., None])[:, 0]
    out *= 1 / np.sqrt(squares / x.shape[-1] + 1e-5)
    out *= weight
    return np.add(out, bias, out=out)


LAYERNORM = Contenders(
    reference=reference,
    torch=lambda out, x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
    numpy=_numpy,
    top=top_rung("fused", "mean and variance in one pass", layernorm),
)
