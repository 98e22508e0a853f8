"""Layer normalisation over the last axis."""

import torch
from torch import Tensor

from ridgeline.kernels import checks, rungs
from ridgeline.kernels.dispatch import Kernel

FUSED = "layernorm/fused.c", "layernorm"


def reference(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float = 1e-5) -> Tensor:
    return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def _run(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, out: Tensor) -> None:
    x, C = checks.dense(x), x.shape[-1]
    weight = x.new_ones(C) if weight is None else checks.dense(weight)
    bias = None if bias is None else checks.dense(bias)
    normalise = rungs.function(*FUSED)
    pointers = out.data_ptr(), x.data_ptr(), weight.data_ptr(), None if bias is None else bias.data_ptr()
    normalise(*pointers, x.numel() // C, C, eps, torch.get_num_threads())


_KERNEL = Kernel("layernorm", "Tensor x, Tensor? weight, Tensor? bias, float eps", _run, reference)


def layernorm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float = 1e-5, *, out: Tensor | None = None
) -> Tensor:
    """Over the last axis. Either of `weight` and `bias` may be None."""
    checks.rows("layernorm", x)
    for name, vector in (("weight", weight), ("bias", bias)):
        if vector is not None:
            checks.shaped("layernorm", name, vector, (x.shape[-1],))
    return _KERNEL(x.shape, out, (x, weight, bias), checks.number("layernorm", "eps", eps, least=0))
