"""The operator ridgeline::gelu, and its peers."""

import math
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ridgeline.errors import InputError
from ridgeline.kernels import checks, rungs
from ridgeline.kernels.contenders import Array, Contenders, top_rung
from ridgeline.kernels.dispatch import Kernel

FUSED = "gelu/fused.c", "gelu"


def reference(x: Tensor, tanh: bool = False) -> Tensor:
    return F.gelu(x, approximate="tanh" if tanh else "none")


def _run(x: Tensor, tanh: bool, out: Tensor) -> None:
    x = checks.dense(x)
    rungs.function(*FUSED)(out.data_ptr(), x.data_ptr(), x.numel(), tanh, torch.get_num_threads())


_KERNEL = Kernel("gelu", "Tensor x, bool tanh", _run, reference)


def gelu(x: Tensor, approximate: str = "none", *, out: Tensor | None = None) -> Tensor:
    """`approximate` is "none", for the form with erf, or "tanh"."""
    checks.floats("gelu", "x", x)
    if approximate not in ("none", "tanh"):
        raise InputError(f'gelu: approximate must be "none" or "tanh", not {approximate!r:.40}.')
    return _KERNEL(x.shape, out, (x,), approximate == "tanh")


def _numpy_erf(out: Array, x: Array) -> Array:
    from scipy.special import ndtr

    return np.multiply(ndtr(x, out=out), x, out=out)


def _numpy_tanh(out: Array, x: Array) -> Array:
    np.multiply(x, x, out=out)
    out *= 0.044715 * math.sqrt(2 / math.pi)
    out += math.sqrt(2 / math.pi)
    np.tanh(np.multiply(out, x, out=out), out=out)
    out += 1
    out *= 0.5
    return np.multiply(out, x, out=out)


GELU = Contenders(
    reference=reference,
    torch=lambda out, x: F.gelu(x, out=out),  # type: ignore[call-arg]
    numpy=_numpy_erf if find_spec("scipy") else None,  # NumPy has no erf of its own
    onednn=lambda x: partial(F.gelu, x.to_mkldnn()),
    top=top_rung("fused", "one pass, in registers", gelu),
)
GELU_TANH = Contenders(
    reference=partial(reference, tanh=True),
    torch=lambda out, x: F.gelu(x, approximate="tanh", out=out),  # type: ignore[call-arg]
    numpy=_numpy_tanh,
    top=top_rung("fused", "one pass, in registers", partial(gelu, approximate="tanh")),
)
