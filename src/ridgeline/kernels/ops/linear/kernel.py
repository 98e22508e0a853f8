"""The operator ridgeline::linear, on packed weights, and its peers."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ridgeline import native
from ridgeline.errors import InputError
from ridgeline.hardware.library import operator
from ridgeline.kernels import checks, rungs
from ridgeline.kernels.contenders import Contender, Contenders, Run
from ridgeline.kernels.dispatch import Kernel
from ridgeline.kernels.ops.linear import packing


def _packed_reference(x: Tensor, panels: Tensor, scales: Tensor | None, bias: Tensor | None, N: int) -> Tensor:
    return F.linear(x, packing.unpack(panels, scales)[:N, : x.shape[-1]], bias)


@cache
def function(dtype: torch.dtype, columns: int) -> native.Function:
    if columns != packing.panel_columns(dtype):
        raise InputError("linear: the weight was packed on another kind of CPU. Pack it again here.")
    return rungs.function(packing.source(dtype), "linear")


def _run(x: Tensor, panels: Tensor, scales: Tensor | None, bias: Tensor | None, N: int, out: Tensor) -> None:
    if (K := x.shape[-1]) == 0:
        out.zero_() if bias is None else out.copy_(bias)
        return
    x, panels, bias = checks.dense(x), checks.dense(panels), None if bias is None else checks.dense(bias)
    vectors = None if scales is None else scales.data_ptr(), None if bias is None else bias.data_ptr()
    sizes = x.numel() // K, K, N, torch.get_num_threads()
    multiply = function(packing.format_of(panels), packing.columns_of(panels))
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


STORED = {"fp32": "packed once; SIMD, threads", "bf16": "half the bytes", "int8": "integer dot products"}
STORED["int4"] = "16 levels, in groups"
TOLERANCES = {"int8": 5e-4, "int4": 5e-3}  # these round x as well


def _packed(out: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Iterator[Contender]:
    for name, idea in STORED.items():
        packed = packing.pack(weight, name)
        rounded = None if name == "fp32" else partial(lambda packed: [x, packed.unpack(), bias], packed)
        yield Contender(name, idea, partial(linear, x, packed, bias, out=out), rounded, TOLERANCES.get(name, 0))


def _onednn(x: Tensor, weight: Tensor, bias: Tensor) -> Run:
    laid_out = operator("mkldnn::_reorder_linear_weight")(weight, len(x))
    return partial(operator("mkldnn::_linear_pointwise").default, x, laid_out, bias, "none", [], "")


LINEAR = Contenders(
    reference=F.linear,
    torch=lambda out, x, weight, bias: F.linear(x, weight, bias),
    numpy=lambda out, x, weight, bias: np.add(np.matmul(x, weight.T, out=out), bias, out=out),
    onednn=_onednn,
    top=_packed,
)
