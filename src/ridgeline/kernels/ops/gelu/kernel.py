"""GELU, exact or in its tanh form."""

import torch
from torch import Tensor

from ridgeline.errors import InputError
from ridgeline.kernels import checks, rungs
from ridgeline.kernels.dispatch import Kernel

FUSED = "gelu/fused.c", "gelu"


def reference(x: Tensor, tanh: bool = False) -> Tensor:
    return torch.nn.functional.gelu(x, approximate="tanh" if tanh else "none")


def _run(x: Tensor, tanh: bool, out: Tensor) -> None:
    x = checks.dense(x)
    activate = rungs.function(*FUSED)
    activate(out.data_ptr(), x.data_ptr(), x.numel(), tanh, torch.get_num_threads())


_KERNEL = Kernel("gelu", "Tensor x, bool tanh", _run, reference)


def gelu(x: Tensor, approximate: str = "none", *, out: Tensor | None = None) -> Tensor:
    """`approximate` is "none", for the form with erf, or "tanh"."""
    checks.floats("gelu", "x", x)
    if approximate not in ("none", "tanh"):
        raise InputError(f'gelu: approximate must be "none" or "tanh", not {approximate!r:.40}.')
    return _KERNEL(x.shape, out, (x,), approximate == "tanh")
