"""The operator ridgeline::rotary."""

import torch
from torch import Tensor

from ridgeline.errors import InputError
from ridgeline.kernels import checks, rungs
from ridgeline.kernels.dispatch import Kernel

FUSED = "rotary/fused.c", "rotary"


def reference(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos[:, :, None] + torch.cat((-second, first), -1) * sin[:, :, None]


def _run(x: Tensor, cos: Tensor, sin: Tensor, out: Tensor) -> None:
    (B, T, H, D), dense = x.shape, [checks.dense(t) for t in (x, cos, sin)]
    pointers = (t.data_ptr() for t in (out, *dense))
    rungs.function(*FUSED)(*pointers, B * T, len(cos) * T, H, D, torch.get_num_threads())


_KERNEL = Kernel("rotary", "Tensor x, Tensor cos, Tensor sin", _run, reference)


def rotary(x: Tensor, cos: Tensor, sin: Tensor, *, out: Tensor | None = None) -> Tensor:
    """x is [B, T, H, D], with D even. The tables are [B, T, D] or [1, T, D]."""
    checks.floats("rotary", "x", x, ("B", "T", "H", "D"))
    checks.floats("rotary", "cos", cos, ("B", "T", "D"))
    B, T, _, D = x.shape
    if D % 2:
        raise InputError(f"rotary: x has the shape {list(x.shape)}, whose last axis can't be halved.")
    for name, table in (("cos", cos), ("sin", sin)):
        checks.shaped("rotary", name, table, (1 if len(cos) == 1 else B, T, D))
    return _KERNEL(x.shape, out, (x, cos, sin))
