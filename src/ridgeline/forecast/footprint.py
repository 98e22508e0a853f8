"""The most memory that a step's tensors hold at once, worked out without any data."""

import weakref
from typing import Any

import torch

from ridgeline.capture.internals.dispatcher import TorchDispatchMode, tree_leaves, tree_map_only, unrecorded
from ridgeline.capture.internals.tensors import has_storage


class Footprint(TorchDispatchMode):
    """A tensor counts until it is freed: from the start if the step finds it, as it does weights, else once made."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._watched: dict[int, weakref.ref[torch.UntypedStorage]] = {}
        self._found = self._live = self._peak_live = 0
        self._lent: list[torch.Tensor] = []

    @property
    def peak_bytes(self) -> int:
        return self._found + self._peak_live

    def include(self, tensors: object) -> None:
        self._found += self._watch(tensors)

    def _watch(self, tensors: object) -> int:
        total = 0
        for tensor in tree_leaves(tensors):
            if type(tensor).__name__ not in ("Tensor", "Parameter", "FakeTensor") or not has_storage(tensor):
                continue
            storage = tensor.untyped_storage()
            if (key := id(storage)) not in self._watched:
                total += (nbytes := int(storage.nbytes()))
                self._watched[key] = weakref.ref(storage, lambda _, key=key, n=nbytes: self._freed(key, n))  # type: ignore[misc]
        return total

    def _freed(self, key: int, nbytes: int) -> None:
        del self._watched[key]
        self._live -= nbytes

    def _plain(self, tensor: torch.Tensor) -> torch.Tensor:
        """A frozen twin's packed weight counts as the plain one, and unpacking it is no work of the step's."""
        if not hasattr(type(tensor), "as_plain"):
            return tensor
        with unrecorded():
            self._lent.append(tensor.as_plain())  # type: ignore[attr-defined]  # held, so that it is found only once
        return self._lent[-1]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.prim.device.default:  # a fake tensor answers even this by dispatch
            return args[0].fake_device
        if types and not getattr(func, "is_view", True):
            args, kwargs = tree_map_only(torch.Tensor, self._plain, (args, kwargs))
        if func is not torch.ops.aten.lift_fresh.default:  # torch.tensor has only just made its argument
            self.include((args, kwargs))
        result = func(*args, **(kwargs or {}))
        self._live += self._watch(result)
        self._peak_live = max(self._peak_live, self._live)
        return result
