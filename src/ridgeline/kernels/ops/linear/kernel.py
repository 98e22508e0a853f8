"""A linear layer on packed weights."""

from functools import cache

import torch
from torch import Tensor

from ridgeline import native
from ridgeline.errors import InputError
from ridgeline.kernels import checks, rungs
from ridgeline.kernels.dispatch import Kernel
from ridgeline.kernels.ops.linear import packing


def reference(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.nn.functional.linear(x, weight, bias)


def _packed_reference(x: Tensor, panels: Tensor, scales: Tensor | None, bias: Tensor | None, N: int) -> Tensor:
    return reference(x, packing.unpack(panels, scales)[:N], bias)


@cache
def function(dtype: torch.dtype, columns: int) -> native.Function:
    if columns != packing.panel_columns(dtype):
        raise InputError("linear: the weight was packed on another kind of CPU. Pack it again here.")
    return rungs.function(packing.source(dtype), "linear")


def _run(x: Tensor, panels: Tensor, scales: Tensor | None, bias: Tensor | None, N: int, out: Tensor) -> None:
    _, K, columns = panels.shape
    if K == 0:
        out.zero_() if bias is None else out.copy_(bias)
        return
    x, panels, bias = checks.dense(x), checks.dense(panels), None if bias is None else checks.dense(bias)
    vectors = None if scales is None else scales.data_ptr(), None if bias is None else bias.data_ptr()
    sizes = x.numel() // K, K, N, torch.get_num_threads()
    multiply = function(panels.dtype, columns)
    rungs.check_status(multiply(out.data_ptr(), x.data_ptr(), panels.data_ptr(), *vectors, *sizes))


_KERNEL = Kernel("linear", "Tensor x, Tensor panels, Tensor? scales, Tensor? bias, SymInt N", _run, _packed_reference)


def linear(x: Tensor, weight: packing.Packed, bias: Tensor | None = None, *, out: Tensor | None = None) -> Tensor:
    """x [..., in] times a weight from `pack`, plus the bias."""
    checks.rows("linear", x)
    if not isinstance(weight, packing.Packed):
        raise InputError(f"linear: weight must come from kernels.pack(weight), and not be a {type(weight).__name__}.")
    (N, K), shape = weight.shape, x.shape
    if shape[-1] != K:
        raise InputError(f"linear: x has the shape {list(shape)}, but a {[N, K]} weight needs {K} in its last axis.")
    if bias is not None:
        checks.shaped("linear", "bias", bias, (N,))
    return _KERNEL((*shape[:-1], N), out, (x, weight._panels, weight._scales, bias), N)
