"""The operator ridgeline::rmsnorm."""

import torch
from torch import Tensor

from ridgeline.kernels import checks, rungs
from ridgeline.kernels.dispatch import Kernel

FUSED = "rmsnorm/fused.c", "rmsnorm"


def reference(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)


def _run(x: Tensor, weight: Tensor, eps: float, out: Tensor) -> None:
    x, weight, C = checks.dense(x), checks.dense(weight), x.shape[-1]
    pointers = out.data_ptr(), x.data_ptr(), weight.data_ptr()
    rungs.function(*FUSED)(*pointers, x.numel() // C, C, eps, torch.get_num_threads())


_KERNEL = Kernel("rmsnorm", "Tensor x, Tensor weight, float eps", _run, reference)


def rmsnorm(x: Tensor, weight: Tensor, eps: float, *, out: Tensor | None = None) -> Tensor:
    checks.rows("rmsnorm", x)
    checks.shaped("rmsnorm", "weight", weight, (x.shape[-1],))
    return _KERNEL(x.shape, out, (x, weight), checks.number("rmsnorm", "eps", eps, minimum=0))
