"""Gives Hugging Face's attention layers our rotary embedding: one call for sixteen of torch's ops.

Theirs is a function and not a module, so the layer gets a copy of its forward in which that name means ours.
"""

import weakref
from collections.abc import Callable
from functools import cache
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from ridgeline.capture.internals import observers
from ridgeline.kernels import rungs
from ridgeline.kernels.ops.rotary import kernel as rotary
from ridgeline.kernels.shortcut import address, floats_at

NAME = "apply_rotary_pos_emb"


class _Rotation:
    """On q and k as [B, H, T, D] views of [B, T, H, D], which is how a projection leaves them."""

    def __init__(self, theirs: Callable[..., Any]) -> None:
        self._theirs, self._turn = theirs, rungs.function(*rotary.FUSED)

    def __call__(self, *args: Any, **named: Any) -> Any:
        if len(args) == 4 and not (
            named or observers.traced() or observers.transformed() or observers.functions_watched()
        ):
            q, k, cos, sin = args
            if (cos_at := address(cos)) and (sin_at := address(sin)) and cos.ndim == 3 and cos.shape == sin.shape:
                turned = self._one(q, cos, sin, cos_at, sin_at), self._one(k, cos, sin, cos_at, sin_at)
                if turned[0] is not None and turned[1] is not None:
                    return turned
        return self._theirs(*args, **named)

    def _one(self, x: Any, cos: Tensor, sin: Tensor, cos_at: int, sin_at: int) -> Tensor | None:
        if not (at := floats_at(x)) or x.ndim != 4:
            return None
        (B, H, T, D), (batch, head, position, step), (tables, length, width) = x.shape, x.stride(), cos.shape
        if length != T or width != D or tables not in (1, B) or D % 2 or not B * H * T * D:
            return None
        if step != 1 or (H > 1 and head != D) or (T > 1 and position != H * D) or (B > 1 and batch != T * H * D):
            return None
        if observers.watched():
            return rotary.rotary(x.transpose(1, 2), cos, sin).transpose(1, 2)
        out = torch.empty_like(x)
        self._turn(out.data_ptr(), at, cos_at, sin_at, B * T, tables * T, H, D, torch.get_num_threads())
        return out


def _agrees(theirs: Callable[..., Any]) -> bool:
    """Some models pair neighbouring values, or turn only part of a head."""
    values = torch.randn(4, 4, 4, 4, 64, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device="cpu")
    q, k, cos, sin = values[0], values[1], values[2, 0], values[3, 0]
    expected = [rotary.reference(x.transpose(1, 2), cos, sin).transpose(1, 2) for x in (q, k)]
    try:
        torch.testing.assert_close(list(theirs(q, k, cos, sin)), expected)
    except Exception:  # it takes other arguments, or gives other values
        return False
    return True


@cache
def rebuilt(function: Any) -> Any:
    """A copy that calls ours, through any decorators. None if it has no such rotation."""
    if not isinstance(function, FunctionType):
        return None
    scope, closure = function.__globals__, function.__closure__
    if inner := vars(function).get("__wrapped__"):
        if not (ours := rebuilt(inner)) or not closure:
            return None
        closure = tuple(CellType(ours) if cell == CellType(inner) else cell for cell in closure)
    elif (
        str(function.__module__).startswith("transformers.")
        and NAME in function.__code__.co_names
        and _agrees(scope.get(NAME, int))
    ):
        scope = scope | {NAME: _Rotation(scope[NAME])}
    else:
        return None
    return function_like(function, scope, closure)


def function_like(function: FunctionType, scope: dict[str, Any], closure: tuple[CellType, ...] | None) -> FunctionType:
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class Rotated:
    """An attention layer's forward. It holds the layer weakly, or a deleted model's packed weights would linger."""

    def __init__(self, layer: nn.Module) -> None:
        self.layer, self._theirs = weakref.ref(layer), type(layer).forward
        self._ours = rebuilt(self._theirs) or self._theirs

    def __reduce__(self) -> tuple[Any, ...]:
        return Rotated, (self.layer(),)

    def __call__(self, *args: Any, **named: Any) -> Any:
        return (self._theirs if is_compiling() else self._ours)(self.layer(), *args, **named)
