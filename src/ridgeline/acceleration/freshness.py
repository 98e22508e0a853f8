"""Notices when a layer's tensors are no longer those that its backends were made from."""

import ctypes
import threading
import weakref
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from ridgeline.kernels import checks
from ridgeline.kernels.shortcut import PLAIN

GLIMPSE_FLOATS = 16
Parameters = Mapping[str, Tensor | None]
_LIVE: "weakref.WeakSet[Snapshot]" = weakref.WeakSet()
_LISTING = threading.Lock()


class _Mark(NamedTuple):
    name: str
    tensor: Tensor | None
    address: int = 0
    version: int | None = None
    window: memoryview | None = None
    glimpse: bytes = b""


def _window(t: Tensor) -> memoryview:
    """One cache line. With nothing else to go on, values from all over: the first row may be a padding's zeros."""
    span = 1 + sum((length - 1) * stride for length, stride in zip(t.shape, t.stride(), strict=True))
    floats = memoryview((ctypes.c_float * span).from_address(t.data_ptr()))
    step = max(1, (span - 1) // (GLIMPSE_FLOATS - 1)) if t.is_inference() else 1
    return floats[::step][:GLIMPSE_FLOATS]


class Snapshot:
    """A dense vector is read in place, so it only has to stay where it is. All else is copied, and must not change.

    Not every edit is counted, and none is of a tensor from inference mode, so a few values are compared as well.
    """

    def __init__(self, parameters: Parameters) -> None:
        self._marks: list[_Mark] = []
        self.copied: list[Tensor] = []  # views, which keep the memory: no new tensor can turn up at the same address
        self.stepped = False
        self.weight, self.bias = (self._take(name, parameters.get(name)) for name in ("weight", "bias"))
        if self.copied:
            _watch_optimizers()
            with _LISTING:
                _LIVE.add(self)

    def _take(self, name: str, t: Tensor | None) -> Tensor | None:
        if t is None or (t.ndim == 1 and checks.is_dense(t)):
            self._marks.append(_Mark(name, t, 0 if t is None else t.data_ptr()))
            return None if t is None else t.detach()
        version, window = None if t.is_inference() else t._version, _window(t)
        self._marks.append(_Mark(name, t, t.data_ptr(), version, window, window.tobytes()))
        self.copied.append(t.detach())
        return t.detach() if t.ndim > 1 else checks.dense(t.detach())  # a checkpoint's file may leave it unaligned

    def holds(self, parameters: Parameters) -> bool:
        for name, tensor, address, version, window, glimpse in self._marks:
            if parameters.get(name) is not tensor:
                return False
            if tensor is not None and (
                tensor.data_ptr() != address
                or (version is not None and tensor._version != version)
                or (window is not None and window.tobytes() != glimpse)
            ):
                return False
        return not self.stepped

    def wants_gradient(self) -> bool:
        return any(mark.tensor is not None and mark.tensor.requires_grad for mark in self._marks)


def _after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A fused step writes to the weights without counting it."""
    with _LISTING:
        live = list(_LIVE)
    if live:
        given = (
            p for group in optimizer.param_groups for p in group["params"] if p.requires_grad or p.grad is not None
        )
        stepped = {p.untyped_storage().data_ptr() for p in given if type(p) in PLAIN and p.layout == torch.strided}
        for snapshot in live:
            if any(t.untyped_storage().data_ptr() in stepped for t in snapshot.copied):
                snapshot.stepped = True


@cache
def _watch_optimizers() -> None:
    register_optimizer_step_post_hook(_after_step)
