"""Recognises the ordinary call in the fewest steps: the full checks cost as much as a small kernel."""

from typing import Any

import torch
from torch import Tensor, float32, is_grad_enabled, strided

from ridgeline.kernels.checks import FLOAT_BYTES

PLAIN = (Tensor, torch.nn.Parameter)


def floats_at(t: Any) -> int:
    """Where its floats start, if C can read them and nothing needs its gradient. Otherwise 0."""
    if type(t) not in PLAIN or t.dtype is not float32 or not t.is_cpu or t.layout is not strided or t.is_nested:
        return 0
    if t.is_neg() or (t.requires_grad and is_grad_enabled()):
        return 0
    start: int = t.data_ptr()
    return 0 if start % FLOAT_BYTES else start


def address(t: Any) -> int:
    """The same, for one that must be dense too."""
    return at if (at := floats_at(t)) and t.is_contiguous() else 0
