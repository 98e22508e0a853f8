"""Tells which modules compute something that we have a kernel for."""

import copy
import dis
import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ridgeline.capture.internals.module_tables import PARAMETERS, buffers_of, children_of, parameters_of
from ridgeline.kernels.ops.gelu import kernel as gelu
from ridgeline.kernels.ops.rmsnorm import kernel as rmsnorm

# A forward that names only these can do nothing but smooth arithmetic, so a few values show what it computes.
ARITHMETIC = {"tanh", "erf", "rsqrt", "sqrt", "pow", "square", "mean"}
HARMLESS = {"torch", "math", "nn", "functional", "F", "pi", "gelu", "act", "precomputed_constant", "weight"}
HARMLESS |= {"eps", "variance_epsilon", "dtype", "to", "float", "type_as", "float32", "float16", "bfloat16"}


class Kind(NamedTuple):
    op: str
    eps: float = 0.0
    transposed: bool = False  # the weight is [in, out]
    written_out: bool = False  # as several of torch's ops, which one kernel always beats
    parameters: tuple[str, ...] = ()  # the names that the layer has, those that are None too
    attributes: tuple[tuple[str, object], ...] = ()  # those that its forward reads, with the values that were tried


def recognise(layer: nn.Module) -> Kind | None:
    if not (kind := _kind(layer)):
        return None
    read = () if kind.op == "linear" else type(layer).forward.__code__.co_names
    attributes = tuple((name, vars(layer)[name]) for name in read if name in vars(layer))
    if any(isinstance(value, Tensor) for _, value in attributes):  # it could be written to
        return None
    return kind._replace(parameters=tuple(parameters_of(layer)), attributes=attributes)


def _kind(layer: nn.Module) -> Kind | None:
    forward = type(layer).forward
    names = {name for name, value in parameters_of(layer).items() if value is not None}
    # Parametrised and pruned layers compute their weight, and another library may have set a forward of its own.
    if children_of(layer) or buffers_of(layer) or not names <= {"weight", "bias"} or "forward" in vars(layer):
        return None
    if vars(layer).get("bias") is not None:
        return None
    weight = parameters_of(layer).get("weight")
    if weight is None:
        return None if names else _activation(layer)
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", nn.Linear)
    if weight.ndim == 2 and forward in (nn.Linear.forward, conv1d.forward):
        return Kind("linear", transposed=forward is not nn.Linear.forward)
    torchs = forward in (nn.LayerNorm.forward, nn.RMSNorm.forward)
    eps = layer.eps if torchs else getattr(layer, "variance_epsilon", getattr(layer, "eps", None))
    if eps is None and forward is nn.RMSNorm.forward:
        eps = torch.finfo(torch.float32).eps
    if weight.ndim != 1 or not isinstance(eps, float | int) or not 0 <= eps <= 1:
        return None
    if torchs:
        return Kind("layernorm" if forward is nn.LayerNorm.forward else "rmsnorm", eps)
    if "bias" in names or _names(forward) is None:
        return None
    twin, trial = copy.copy(layer), torch.linspace(0.5, 2, 4, dtype=torch.float32, device="cpu")
    vars(twin)[PARAMETERS] = {"weight": trial}
    agrees = _agrees(twin, partial(rmsnorm.reference, weight=trial, eps=eps))
    return Kind("rmsnorm", eps, written_out=True) if agrees else None


def _activation(layer: nn.Module) -> Kind | None:
    names = set() if type(layer).forward is nn.GELU.forward else _names(type(layer).forward)
    if names is not None:
        for op, tanh in (("gelu", False), ("gelu-tanh", True)):
            if _agrees(layer, partial(gelu.reference, tanh=tanh)):
                return Kind(op, written_out=bool(names & ARITHMETIC))
    return None


def _names(forward: object) -> set[str] | None:
    """Those that it uses, if it takes one input and has no side effects."""
    if not isinstance(forward, FunctionType) or forward.__closure__ or (code := forward.__code__).co_argcount != 2:
        return None
    stores = {step.opname for step in dis.get_instructions(code)} & {"STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL"}
    return set(code.co_names) if not stores and set(code.co_names) <= ARITHMETIC | HARMLESS else None


def _agrees(layer: nn.Module, reference: Callable[[Tensor], Tensor]) -> bool:
    """On cubes of two ranks, so that a sum along another axis shows, and on tiny values, so that eps does."""
    for rank, scale in ((2, 4.0), (3, 1e-3), (3, 1e3), (4, 1.0)):
        x = scale * torch.randn(
            (4,) * rank, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device="cpu"
        )
        try:
            with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.random.fork_rng(devices=[]):
                result = layer.forward(given := x.clone())
                torch.testing.assert_close((result, given), (reference(x), x), rtol=1e-5, atol=1e-6 * min(1, scale))
        except Exception:  # it may be anything, such as a layer that needs an image
            return False
    return True
