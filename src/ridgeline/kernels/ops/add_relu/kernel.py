"""The operator ridgeline::add_relu, and its peers."""

import numpy as np
import torch
from torch import Tensor

from ridgeline.kernels import checks, rungs
from ridgeline.kernels.contenders import Contenders, Run, top_rung
from ridgeline.kernels.dispatch import Kernel


def reference(x: Tensor, y: Tensor) -> Tensor:
    return torch.relu(x + y)


def _run(x: Tensor, y: Tensor, out: Tensor) -> None:
    x, y = checks.dense(x), checks.dense(y)
    add = rungs.function("add_relu/streaming.c", "add_relu")
    add(out.data_ptr(), x.data_ptr(), y.data_ptr(), x.numel(), torch.get_num_threads())


_KERNEL = Kernel("add_relu", "Tensor x, Tensor y", _run, reference)


def add_relu(x: Tensor, y: Tensor, *, out: Tensor | None = None) -> Tensor:
    """relu(x + y) in one pass. The two have the same shape."""
    checks.floats("add_relu", "x", x)
    checks.shaped("add_relu", "y", y, x.shape)
    return _KERNEL(x.shape, out, (x, y))


def _onednn(x: Tensor, y: Tensor) -> Run:
    x, y, out = x.to_mkldnn(), y.to_mkldnn(), x.to_mkldnn()
    return lambda: torch.add(x, y, out=out).relu_()


ADD_RELU = Contenders(
    reference=reference,
    torch=lambda out, x, y: torch.add(x, y, out=out).relu_(),
    numpy=lambda out, x, y: np.maximum(np.add(x, y, out=out), 0, out=out),
    onednn=_onednn,
    top=top_rung("streaming", "one vector pass; threads", add_relu),
)
