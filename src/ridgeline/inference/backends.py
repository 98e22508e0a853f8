"""The ways to run each kind of layer, other than torch's own.

A backend copies nothing. `run` takes any input that fits. `plan` binds all but the input for one shape, so that a call
costs little more than the kernel. A plan holds addresses and no tensors, so it serves only while those stay in place.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ridgeline import kernels, native
from ridgeline.inference.packed_weight import PackedWeight
from ridgeline.kernels import rungs
from ridgeline.kernels.ops.gelu import kernel as gelu
from ridgeline.kernels.ops.layernorm import kernel as layernorm
from ridgeline.kernels.ops.linear import in_place
from ridgeline.kernels.ops.linear import kernel as linear
from ridgeline.kernels.ops.rmsnorm import kernel as rmsnorm

TORCH = "torch"
Plan = Callable[[Tensor, int], Tensor]  # from a dense input and its address


class Backend(NamedTuple):
    run: Callable[[Tensor], Tensor]
    plan: Callable[[torch.Size], Plan]


def _bound(function: native.Function, shape: tuple[int, ...], *arguments: object) -> Plan:
    """For a C function of the output, the input, the arguments and a thread count."""
    threads, c_types = torch.get_num_threads, list(function.parameters.values())[2:-1]
    arguments = tuple(c_type(value) for c_type, value in zip(c_types, arguments, strict=True))  # once, not on each call

    def call(x: Tensor, at: int) -> Tensor:
        out = x.new_empty(*shape)
        if status := function(out.data_ptr(), at, *arguments, threads()):
            rungs.check_status(status)
        return out

    return call


def _address(t: Tensor | None) -> int | None:
    return None if t is None else t.data_ptr()


def frozen_linear(weight: PackedWeight, bias: Tensor | None) -> Backend:
    packed = weight.packed()

    def plan(shape: torch.Size) -> Plan:
        (N, K), pointers = packed.shape, map(_address, (packed._panels, packed._scales, bias))
        multiply = linear.function(packed.dtype, packed.columns)
        return _bound(multiply, (*shape[:-1], N), *pointers, prod(shape[:-1]), K, N)

    return Backend(lambda x: kernels.linear(x, packed, bias), plan)


def narrow_linear(x: Any, weight: Any, bias: Any, *, transposed: bool) -> Tensor | None:
    """For a weight that is packed or has 16 bits. The arithmetic is wide. None if it is any other, or doesn't fit."""
    if not all(
        isinstance(t, Tensor) and t.is_cpu and t.dtype is x.dtype for t in (x, weight, x if bias is None else bias)
    ):
        return None
    if weight.ndim != 2 or x.dtype not in in_place.TYPES or not (x.ndim and x.numel() and weight.numel()):
        return None
    N, K = weight.shape[:: -1 if transposed else 1]
    if x.shape[-1] != K or (bias is not None and bias.shape != (N,)):
        return None
    if isinstance(weight, PackedWeight):
        if not weight.is_whole or weight.transposed != transposed:
            return None
        return kernels.linear(x.float(), weight.packed(), None if bias is None else bias.float()).to(x.dtype)
    if x.dtype is torch.float32 or 1 not in weight.stride() or weight.is_neg():
        return None
    wide_bias = None if bias is None else bias.float().contiguous()
    return in_place.linear(x.float(), weight.T if transposed else weight, wide_bias, streamed=True).to(x.dtype)


def _shared_linear(weight: Tensor, bias: Tensor | None, eps: float, *, streamed: bool) -> Backend:
    def plan(shape: torch.Size) -> Plan:
        multiply, arguments = in_place.call(weight, bias, prod(shape[:-1]), streamed=streamed)
        return _bound(multiply, (*shape[:-1], len(weight)), *arguments)

    return Backend(lambda x: in_place.linear(x, weight, bias, streamed=streamed), plan)


def _norm(run: Callable[..., Tensor], source: tuple[str, str], operands: list[Tensor | None], eps: float) -> Backend:
    def plan(shape: torch.Size) -> Plan:
        return _bound(rungs.function(*source), tuple(shape), *map(_address, operands), prod(shape[:-1]), shape[-1], eps)

    return Backend(lambda x: run(x, *operands, eps), plan)


def _gelu(*_: object, approximate: str) -> Backend:
    def plan(shape: torch.Size) -> Plan:
        return _bound(rungs.function(*gelu.FUSED), tuple(shape), prod(shape), approximate == "tanh")

    return Backend(lambda x: kernels.gelu(x, approximate), plan)


# From a weight, a bias and eps. All are float32, a linear layer's weight is [out, in], and one axis of each is dense.
BACKENDS: dict[str, dict[str, Callable[[Tensor, Tensor | None, float], Backend]]] = {
    "linear": {"streamed": partial(_shared_linear, streamed=True), "packed": partial(_shared_linear, streamed=False)},
    "layernorm": {"fused": lambda weight, bias, eps: _norm(kernels.layernorm, layernorm.FUSED, [weight, bias], eps)},
    "rmsnorm": {"fused": lambda weight, bias, eps: _norm(rmsnorm.rmsnorm, rmsnorm.FUSED, [weight], eps)},
    "gelu": {"fused": partial(_gelu, approximate="none")},
    "gelu-tanh": {"fused": partial(_gelu, approximate="tanh")},
}
SOURCES = {
    "linear": (in_place.STREAMED[0], in_place.PACKED[0]),
    "layernorm": (layernorm.FUSED[0],),
    "rmsnorm": (rmsnorm.FUSED[0],),
    "gelu": (gelu.FUSED[0],),
    "gelu-tanh": (gelu.FUSED[0],),
}
