"""Notices when a layer's tensors are no longer those that its backends were made from."""

import ctypes
import weakref
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from ridgeline.kernels import checks
from ridgeline.kernels.shortcut import PLAIN

GLIMPSE_BYTES = 64
Parameters = Mapping[str, Tensor | None]
_LIVE: "weakref.WeakSet[Snapshot]" = weakref.WeakSet()


class _Mark(NamedTuple):
    name: str
    tensor: Tensor | None
    address: int = 0
    version: int | None = None
    window: memoryview | None = None
    glimpse: bytes = b""


class Snapshot:
    """A dense vector is read in place, so it only has to stay where it is. All else is copied, and must not change.

    Tensors from inference mode keep no count of their edits, so a few of their bytes are compared as well.
    """

    def __init__(self, parameters: Parameters) -> None:
        self._marks: list[_Mark] = []
        self.copied: list[Tensor] = []  # views, which keep the memory: no new tensor can turn up at the same address
        self.stepped = False
        self.weight, self.bias = (self._take(name, parameters.get(name)) for name in ("weight", "bias"))
        if self.copied:
            _watch_optimizers()
            _LIVE.add(self)

    def _take(self, name: str, t: Tensor | None) -> Tensor | None:
        if t is None or (t.ndim == 1 and checks.is_dense(t)):
            self._marks.append(_Mark(name, t, 0 if t is None else t.data_ptr()))
            return None if t is None else t.detach()
        count = min(GLIMPSE_BYTES, t.untyped_storage().nbytes() - t.element_size() * t.storage_offset())
        window = memoryview((ctypes.c_char * int(count)).from_address(t.data_ptr()))
        self._marks.append(
            _Mark(name, t, t.data_ptr(), None if t.is_inference() else t._version, window, bytes(window))
        )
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
    if live := list(_LIVE):
        given = (
            p for group in optimizer.param_groups for p in group["params"] if p.requires_grad or p.grad is not None
        )
        stepped = {p.untyped_storage().data_ptr() for p in given if type(p) in PLAIN and p.layout == torch.strided}
        for snapshot in live:
            if any(t.untyped_storage().data_ptr() in stepped for t in snapshot.copied):
                snapshot.stepped = True
                _LIVE.discard(snapshot)


@cache
def _watch_optimizers() -> None:
    register_optimizer_step_post_hook(_after_step)
