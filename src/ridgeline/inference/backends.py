"""The ways to run each kind of layer, other than torch's own.

A backend copies nothing. `run` takes any input that fits. `plan` binds all but the input for one shape, so that a call
costs little more than the kernel. A plan holds addresses and no tensors, so it serves only while those stay in place.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple, Protocol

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


class Operands(NamedTuple):
    """All float32. A vector is contiguous, and so are a matrix's rows or its columns."""

    weight: Tensor | None = None  # a linear layer's is [out, in], unless it is a PackedWeight
    bias: Tensor | None = None
    eps: float = 0.0


class Backend(Protocol):
    def run(self, x: Tensor) -> Tensor: ...

    def plan(self, shape: torch.Size) -> Plan: ...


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


class FrozenLinear:
    def __init__(self, weight: PackedWeight, bias: Tensor | None) -> None:
        self._packed, self._bias = weight.packed(), bias

    def run(self, x: Tensor) -> Tensor:
        return kernels.linear(x, self._packed, self._bias)

    def plan(self, shape: torch.Size) -> Plan:
        packed, (N, K) = self._packed, self._packed.shape
        pointers = map(_address, (packed._panels, packed._scales, self._bias))
        multiply = linear.function(packed.dtype, packed._panels.shape[-1])
        return _bound(multiply, (*shape[:-1], N), *pointers, prod(shape[:-1]), K, N)


class InPlaceLinear:
    def __init__(self, given: Operands, *, streamed: bool) -> None:
        assert given.weight is not None
        self._weight, self._bias, self._streamed = given.weight, given.bias, streamed

    def run(self, x: Tensor) -> Tensor:
        return in_place.linear(x, self._weight, self._bias, streamed=self._streamed)

    def plan(self, shape: torch.Size) -> Plan:
        multiply, arguments = in_place.call(self._weight, self._bias, prod(shape[:-1]), streamed=self._streamed)
        return _bound(multiply, (*shape[:-1], len(self._weight)), *arguments)


class LayerNorm:
    def __init__(self, given: Operands) -> None:
        assert given.weight is not None
        self._weight, self._bias, self._eps = given.weight, given.bias, given.eps

    def run(self, x: Tensor) -> Tensor:
        return kernels.layernorm(x, self._weight, self._bias, self._eps)

    def plan(self, shape: torch.Size) -> Plan:
        pointers = self._weight.data_ptr(), _address(self._bias)
        return _bound(rungs.function(*layernorm.FUSED), tuple(shape), *pointers, prod(shape[:-1]), shape[-1], self._eps)


class RmsNorm:
    def __init__(self, given: Operands) -> None:
        assert given.weight is not None
        self._weight, self._eps = given.weight, given.eps

    def run(self, x: Tensor) -> Tensor:
        return rmsnorm.rmsnorm(x, self._weight, self._eps)

    def plan(self, shape: torch.Size) -> Plan:
        sizes = prod(shape[:-1]), shape[-1]
        return _bound(rungs.function(*rmsnorm.FUSED), tuple(shape), self._weight.data_ptr(), *sizes, self._eps)


class Gelu:
    def __init__(self, approximate: str) -> None:
        self._approximate = approximate

    def run(self, x: Tensor) -> Tensor:
        return kernels.gelu(x, self._approximate)

    def plan(self, shape: torch.Size) -> Plan:
        return _bound(rungs.function(*gelu.FUSED), tuple(shape), prod(shape), self._approximate == "tanh")


BACKENDS: dict[str, dict[str, Callable[[Operands], Backend]]] = {
    "linear": {"streamed": partial(InPlaceLinear, streamed=True), "packed": partial(InPlaceLinear, streamed=False)},
    "layernorm": {"fused": LayerNorm},
    "rmsnorm": {"fused": RmsNorm},
    "gelu": {"fused": lambda _: Gelu("none")},
    "gelu-tanh": {"fused": lambda _: Gelu("tanh")},
}
SOURCES = {
    "linear": (in_place.STREAMED[0], in_place.PACKED[0]),
    "layernorm": (layernorm.FUSED[0],),
    "rmsnorm": (rmsnorm.FUSED[0],),
    "gelu": (gelu.FUSED[0],),
    "gelu-tanh": (gelu.FUSED[0],),
}
