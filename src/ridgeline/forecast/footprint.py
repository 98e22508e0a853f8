"""The most memory that a step's tensors hold at once, and what it holds then, worked out without any data."""

import re
import weakref
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

from ridgeline.capture.internals.dispatcher import tree_leaves
from ridgeline.capture.internals.tensors import has_storage
from ridgeline.capture.modes import Watcher

UPDATES = re.compile(r"_fused_(adam|sgd|adagrad)|_foreach_")


@dataclass
class _Block:
    bytes: int
    part: str
    made_at: int | None  # None if the step found it
    freed_at: int | None = None


class Footprint(Watcher):
    """A tensor counts until it is freed: from the start if the step finds it, as it does weights, else once made."""

    def __init__(self) -> None:
        super().__init__()
        self._watched: dict[int, tuple[_Block, weakref.ref[torch.UntypedStorage]]] = {}
        self._blocks: list[_Block] = []
        self._parameters: list[weakref.ref[torch.Tensor]] = []
        self._found = self._live = self._peak_live = self._peak_at = self._now = 0

    @property
    def peak_bytes(self) -> int:
        return self._found + self._peak_live

    def parts(self) -> dict[str, int]:
        """They add up to the peak."""
        self._mark_gradients()
        found = Counter(dict.fromkeys(("weights", "gradients", "optimizer", "activations", "other"), 0))
        for each in self._blocks:
            if (each.made_at or 0) <= self._peak_at and (each.freed_at is None or each.freed_at >= self._peak_at):
                found[each.part] += each.bytes
        found["other"] += self.peak_bytes - found.total()
        return dict(found)

    def include(self, tensors: object, part: str = "other") -> None:
        self._found += self._watch(tensors, part, None)

    def _watch(self, tensors: object, part: str, made_at: int | None) -> int:
        total = 0
        for tensor in tree_leaves(tensors):
            if type(tensor).__name__ not in ("Tensor", "Parameter", "FakeTensor") or not has_storage(tensor):
                continue
            storage = tensor.untyped_storage()
            if (key := id(storage)) not in self._watched:
                is_weight = isinstance(tensor, torch.nn.Parameter)
                self._parameters += [weakref.ref(tensor)] * is_weight
                self._blocks.append(block := _Block(int(storage.nbytes()), "weights" if is_weight else part, made_at))
                self._watched[key] = block, weakref.ref(storage, lambda _, key=key: self._freed(key))  # type: ignore[misc]
                total += block.bytes
        return total

    def _freed(self, key: int) -> None:
        block, _ = self._watched.pop(key)
        block.freed_at, self._live = self._now, self._live - block.bytes

    def _mark_gradients(self) -> None:
        while self._parameters:
            parameter = self._parameters.pop()()
            grad = None if parameter is None else parameter.grad
            if grad is not None and has_storage(grad) and (watched := self._watched.get(id(grad.untyped_storage()))):
                watched[0].part = "gradients"

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        is_update = bool(UPDATES.match(op.__name__))
        if op is not torch.ops.aten.lift_fresh.default:  # torch.tensor has only just made its argument
            self.include((args, kwargs), "optimizer" if is_update else "other")
        if is_update:
            self._mark_gradients()
        result = op(*args, **kwargs)
        self._now += 1
        self._live += self._watch(result, "optimizer" if is_update else "activations", self._now)
        if self._live > self._peak_live:
            self._peak_live, self._peak_at = self._live, self._now
        return result
