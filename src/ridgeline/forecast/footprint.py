"""The most memory that a step's tensors hold at once, worked out without any data."""

import weakref
from typing import Any

import torch

from ridgeline.capture.internals.dispatcher import tree_leaves
from ridgeline.capture.internals.tensors import has_storage
from ridgeline.capture.modes import Watcher


class Footprint(Watcher):
    """A tensor counts until it is freed: from the start if the step finds it, as it does weights, else once made."""

    def __init__(self) -> None:
        super().__init__()
        self._watched: dict[int, weakref.ref[torch.UntypedStorage]] = {}
        self._found = self._live = self._peak_live = 0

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

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        if op is not torch.ops.aten.lift_fresh.default:  # torch.tensor has only just made its argument
            self.include((args, kwargs))
        result = op(*args, **kwargs)
        self._live += self._watch(result)
        self._peak_live = max(self._peak_live, self._live)
        return result
