"""What a kernel's arguments must be. C trusts them, so all is checked before any of it runs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ridgeline.errors import InputError

FLOAT_BYTES = 4
NUMBERS = (int, float, np.integer, np.floating)
MAX_FLOAT32 = float(np.finfo(np.float32).max)


def floats(op: str, name: str, value: object, axes: Sequence[str] = ()) -> None:
    if not isinstance(value, Tensor):
        raise InputError(f"{op}: {name} must be a torch tensor, not {type(value).__name__}.")
    if value.dtype != torch.float32:
        raise InputError(f"{op}: {name} must have dtype torch.float32, not {value.dtype}. Convert it with .float().")
    if not value.is_cpu:
        raise InputError(f"{op}: {name} must be on the CPU device, not on {value.device}. Move it with .cpu().")
    if value.layout != torch.strided or value.is_nested:
        raise InputError(f"{op}: {name} must be a dense tensor, not a sparse, nested or oneDNN one.")
    if axes and value.ndim != len(axes):
        raise InputError(f"{op}: {name} must have the shape [{', '.join(axes)}], not {list(value.shape)}.")


def rows(op: str, x: Tensor) -> None:
    floats(op, "x", x)
    if x.ndim == 0:
        raise InputError(f"{op}: x must have a shape with at least one axis, and not be a scalar.")


def shaped(op: str, name: str, value: Tensor, shape: Sequence[int]) -> None:
    floats(op, name, value)
    if value.shape != shape:
        raise InputError(f"{op}: {name} must have the shape {list(shape)}, not {list(value.shape)}.")


def number(op: str, name: str, value: object, minimum: float = -MAX_FLOAT32) -> float:
    if isinstance(value, bool) or not isinstance(value, NUMBERS) or not minimum <= value <= MAX_FLOAT32:
        limit = f" of at least {minimum}" if minimum > -MAX_FLOAT32 else ""
        raise InputError(f"{op}: {name} must be a finite number{limit}, not {value!r:.40}.")
    return float(value)


def spanned_elements(t: Tensor) -> int:
    """From its first element to its last, as a pointer reaches them."""
    return t.numel() and 1 + sum((length - 1) * stride for length, stride in zip(t.shape, t.stride(), strict=True))


def _span(op: str, t: Tensor) -> tuple[int, int]:
    start = t.data_ptr()
    if not start and t.numel():
        raise InputError(f"{op}: a tensor has a shape but no memory, as when its storage has been freed.")
    if t.is_contiguous():
        return start, start + t.nbytes
    return start, start + spanned_elements(t) * t.element_size()


def _shares_memory(a: Tensor, b: Tensor) -> bool:
    """Exact, so that neighbouring columns of one buffer pass."""
    first, second = (t.detach().unsqueeze(-1).view(torch.uint8).numpy() for t in (a, b))
    try:
        return bool(np.shares_memory(first, second, max_work=10**6))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def apart(op: str, out: Tensor, inputs: Sequence[Tensor | None]) -> None:
    start, end = _span(op, out)
    for value in inputs:
        if value is not None:
            first, last = _span(op, value)
            if first < end and start < last and _shares_memory(out, value):
                raise InputError(f"{op}: out overlaps an input. Give it memory of its own, or leave it out.")
    if not out.is_contiguous():
        reach = 0
        for stride, length in sorted(zip(out.stride(), out.shape, strict=True)):
            if length > 1 and stride <= reach:
                raise InputError(f"{op}: out overlaps itself, as an expanded tensor does. Use out.contiguous().")
            reach += (length - 1) * stride


def is_dense(t: Tensor) -> bool:
    return t.is_contiguous() and t.data_ptr() % FLOAT_BYTES == 0


def dense(t: Tensor) -> Tensor:
    """Itself, or a copy that C can read as an array."""
    return t if is_dense(t) else t.clone(memory_format=torch.contiguous_format)
