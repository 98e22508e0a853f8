"""A linear layer on a weight as torch keeps it, for `accelerate`."""

import torch
from torch import Tensor

from ridgeline.kernels import checks, rungs, steps
from ridgeline.kernels.dispatch import Kernel
from ridgeline.native import Function

STREAMED = "linear/streamed.c", "linear"  # for few rows, or 16-bit weights
PACKED = "matmul/packed.c", "matmul_plus"  # for many: a block of the weight at a time
TYPES = {torch.float32: "FLOAT32", torch.bfloat16: "BFLOAT16", torch.float16: "FLOAT16"}


def call(weight: Tensor, bias: Tensor | None, M: int, *, streamed: bool) -> tuple[Function, tuple[object, ...]]:
    """The C function, and its arguments between the input's address and the thread count."""
    (N, K), (w_out, w_in), bias_at = weight.shape, weight.stride(), None if bias is None else bias.data_ptr()
    if streamed:
        kind = steps.names(STREAMED[0], "type")[TYPES[weight.dtype]]
        return rungs.function(*STREAMED), (weight.data_ptr(), kind, w_out, w_in, bias_at, M, K, N)
    return rungs.function(*PACKED), (K, 1, weight.data_ptr(), w_in, w_out, bias_at, False, M, K, N)


def _run(x: Tensor, weight: Tensor, bias: Tensor | None, streamed: bool, out: Tensor) -> None:
    x = checks.dense(x)
    multiply, arguments = call(weight, bias, x.numel() // x.shape[-1], streamed=streamed)
    rungs.check_status(multiply(out.data_ptr(), x.data_ptr(), *arguments, torch.get_num_threads()))


def _reference(x: Tensor, weight: Tensor, bias: Tensor | None, streamed: bool) -> Tensor:
    return torch.nn.functional.linear(x, weight.float(), bias)


_KERNEL = Kernel("linear.in_place", "Tensor x, Tensor weight, Tensor? bias, bool streamed", _run, _reference)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, *, streamed: bool) -> Tensor:
    """The caller has checked that the sizes fit and aren't 0, and that the weight and the bias have a stride of 1."""
    return _KERNEL((*x.shape[:-1], len(weight)), None, (x, weight, bias), streamed)
