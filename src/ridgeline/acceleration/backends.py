"""The ways to run each kind of layer, other than torch's own.

A backend is made from a layer's tensors. `run` takes any input that fits. `plan` binds all but the input for one
shape, so that a call costs little more than the kernel.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ridgeline import kernels
from ridgeline.kernels import rungs
from ridgeline.kernels.ops import gelu, layernorm, linear, rmsnorm
from ridgeline.kernels.ops.linear import packing

TORCH = "torch"
Plan = Callable[[Tensor, int], Tensor]  # from a dense input and its address


class Operands(NamedTuple):
    """All float32. The vectors are dense, and read where they lie."""

    weight: Tensor | None = None  # a linear layer's is [out, in]
    bias: Tensor | None = None
    eps: float = 0.0
    stored: torch.dtype = torch.float32


class Backend(Protocol):
    def run(self, x: Tensor) -> Tensor: ...

    def plan(self, shape: torch.Size) -> Plan: ...


def _bound(function: Callable[..., int], shape: tuple[int, ...], *arguments: object, status: bool = False) -> Plan:
    """For a C function of the output, the input, the arguments and a thread count."""
    threads = torch.get_num_threads

    def call(x: Tensor, at: int) -> Tensor:
        out = x.new_empty(shape)
        if function(out.data_ptr(), at, *arguments, threads()) and status:
            rungs.check_status(1)
        return out

    return call


def _address(t: Tensor | None) -> int | None:
    return None if t is None else t.data_ptr()


class PackedLinear:
    def __init__(self, given: Operands) -> None:
        assert given.weight is not None
        self._packed, self._bias = kernels.pack(given.weight, given.stored), given.bias

    def run(self, x: Tensor) -> Tensor:
        return kernels.linear(x, self._packed, self._bias)

    def plan(self, shape: torch.Size) -> Plan:
        packed, (N, K) = self._packed, self._packed.shape
        pointers = map(_address, (packed._panels, packed._scales, self._bias))
        multiply = linear.function(packed.dtype, packed._panels.shape[-1])
        return _bound(multiply, (*shape[:-1], N), *pointers, prod(shape[:-1]), K, N, status=True)


class OneDnnLinear:
    TYPICAL_ROWS = 256  # oneDNN picks its layout by these, and it suits any many

    def __init__(self, given: Operands) -> None:
        assert given.weight is not None
        weight, self._bias = given.weight.contiguous(), given.bias
        self._laid_out = torch.ops.mkldnn._reorder_linear_weight(weight, self.TYPICAL_ROWS)

    def run(self, x: Tensor, at: int = 0) -> Tensor:
        out: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, self._laid_out, self._bias, "none", [], "")
        return out

    def plan(self, shape: torch.Size) -> Plan:
        return self.run


class LayerNorm:
    def __init__(self, given: Operands) -> None:
        assert given.weight is not None
        self._weight, self._eps = given.weight, given.eps
        self._bias = torch.zeros_like(given.weight) if given.bias is None else given.bias

    def run(self, x: Tensor) -> Tensor:
        return kernels.layernorm(x, self._weight, self._bias, self._eps)

    def plan(self, shape: torch.Size) -> Plan:
        pointers = self._weight.data_ptr(), self._bias.data_ptr()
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


def _has_onednn() -> bool:
    return bool(torch.backends.mkldnn.is_available()) and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")


# For each op, our own comes first.
BACKENDS: dict[str, dict[str, Callable[[Operands], Backend]]] = {
    "linear": {"packed": PackedLinear, **({"onednn": OneDnnLinear} if _has_onednn() else {})},
    "layernorm": {"fused": LayerNorm},
    "rmsnorm": {"fused": RmsNorm},
    "gelu": {"fused": lambda _: Gelu("none")},
    "gelu-tanh": {"fused": lambda _: Gelu("tanh")},
}
SOURCES = {
    "linear": packing.source(torch.float32),
    "layernorm": layernorm.FUSED[0],
    "rmsnorm": rmsnorm.FUSED[0],
    "gelu": gelu.FUSED[0],
    "gelu-tanh": gelu.FUSED[0],
}
