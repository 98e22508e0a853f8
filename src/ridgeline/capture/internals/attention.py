"""Attention with grouped heads, which a CPU leaves unfused in older versions of torch, storing all its scores."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from ridgeline.capture.internals.dispatcher import unrecorded, without_modes
from ridgeline.capture.internals.tensors import FakeTensor

aten = torch.ops.aten
PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


@cache
def cpu_fuses_grouped_heads() -> bool:
    with without_modes(), unrecorded(), sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        q, k = (torch.empty(1, heads, 2, 8, dtype=torch.float32, device="cpu") for heads in (2, 1))
        return bool(torch._fused_sdp_choice(q, k, k, enable_gqa=True) == SDPBackend.FLASH_ATTENTION.value)


class _Fused(torch.autograd.Function):
    """The fused op takes grouped heads that are fake, but gives a gradient for each query head."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, is_causal: bool) -> Any:
        out, log_sums = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, is_causal)
        ctx.save_for_backward(q, k, v, out, log_sums)
        ctx.is_causal = is_causal
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        saved = ctx.saved_tensors
        grad_q = aten._scaled_dot_product_flash_attention_for_cpu_backward(grad, *saved, 0.0, ctx.is_causal)[0]
        with unrecorded():
            return grad_q, *(torch.empty_like(t.transpose(1, 2)).transpose(1, 2) for t in saved[1:3]), None


class _Attention:
    """It equals the function that it stands in for, by which a mask's class and a function mode know attention."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __call__(self, *args: Any, **named: Any) -> Any:
        given: dict[str, Any] = dict.fromkeys(PARAMETERS) | dict(zip(PARAMETERS, args, strict=False)) | named
        q, k, v, mask, _, is_causal = (given[name] for name in PARAMETERS)
        are_fake = all(isinstance(t, FakeTensor) and t.device.type == "cpu" and t.ndim == 4 for t in (q, k, v))
        if not (are_fake and given.get("enable_gqa") and mask is None and k.shape[-1] == v.shape[-1]):
            return self._original(*args, **named)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else q.dtype
        return _Fused.apply(*(t.to(dtype) for t in (q, k, v)), bool(is_causal))  # type: ignore[no-untyped-call]


def fusing_fake_grouped_heads() -> AbstractContextManager[object]:
    """As a GPU does, and a CPU in later versions."""
    if cpu_fuses_grouped_heads():
        return nullcontext()
    return patch.object(functional, "scaled_dot_product_attention", _Attention(functional.scaled_dot_product_attention))
