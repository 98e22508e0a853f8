"""Whether a variant still gives the step's results."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ridgeline.tuning.variants import Subject, Variant


def tensors(result: object) -> Iterator[Tensor]:
    """Copies, since the next call may write over them. Objects such as a KV cache are passed over."""
    if isinstance(result, Tensor):
        yield (result if result.layout == torch.strided else result.to_dense()).detach().to("cpu", copy=True)
    elif isinstance(result, np.ndarray | np.number | int | float) and np.asarray(result).dtype.kind in "biufc":
        yield torch.tensor(np.array(result))
    elif isinstance(result, str):
        yield torch.tensor([ord(letter) for letter in result], dtype=torch.int64)
    elif is_dataclass(result) and not isinstance(result, Mapping):
        yield from tensors([getattr(result, field.name) for field in fields(result)])
    elif isinstance(result, Mapping | list | tuple):
        for part in result.values() if isinstance(result, Mapping) else result:
            yield from tensors(part)


def error(expected: Sequence[Tensor], got: Sequence[Tensor]) -> float:
    """The largest difference over the largest value, in the worst tensor. Integers, such as tokens, must be equal."""
    if [t.shape for t in expected] != [t.shape for t in got]:
        return math.inf
    worst = 0.0
    for a, b in zip(expected, got, strict=True):
        same = (a == b) | (a.isnan() & b.isnan())
        if not same.all():
            if not (a.is_floating_point() or a.is_complex()) or not (same | (a.isfinite() & b.isfinite())).all():
                return math.inf
            # A mask's filler is finite, and would hide every other error.
            values = a[a.abs() < torch.finfo(a.dtype).max / 2].abs()
            largest = values.max().item() if values.numel() else 0
            worst = max(worst, (a[~same] - b[~same]).abs().max().item() / (largest or 1))
    return worst


class Checker:
    """Compares what the step returns.

    If that is nothing or differs from call to call, as in training, it replays each model's inputs in eval mode.
    """

    def __init__(self, subject: Subject, *, trains: bool) -> None:
        self._plain, self._models = Variant(subject), subject.models
        self._inputs: dict[nn.Module, tuple[Any, Any]] = {}
        self.note: str | None = None
        self.able = not trains and self._repeats()
        if not self.able:
            self._record_inputs()
            self.able = bool(self._inputs) and self._repeats()
            self.note = "The step returns no result that repeats, so "
            self.note += "its model's forward pass was checked, in eval mode." if self.able else "nothing was checked."

    def _record_inputs(self) -> None:
        def keep(model: nn.Module, args: Any, named: Any) -> None:
            self._inputs.setdefault(model, (args, named))

        with ExitStack() as hooks:
            for model in self._models:
                hooks.enter_context(model.register_forward_pre_hook(keep, with_kwargs=True))
            self._plain.run()

    def _replay(self) -> object:
        modes = {module: module.training for model in self._inputs for module in model.modules()}
        try:
            with torch.no_grad():
                return [model.eval()(*args, **named) for model, (args, named) in self._inputs.items()]
        finally:
            for module, training in modes.items():
                module.training = training

    def _results(self, variant: Variant) -> list[Tensor]:
        with variant.applied():
            torch.manual_seed(0)
            return list(tensors(variant.run(self._replay if self._inputs else None)))

    def _repeats(self) -> bool:
        try:
            first = self._results(self._plain)
            return bool(first) and error(first, self._results(self._plain)) < 1e-5
        except Exception:
            if not self._inputs:
                raise
            return False  # such as a cache that has grown since

    def error(self, variant: Variant) -> float | None:
        """Against a fresh result, since training moves the weights."""
        return error(self._results(self._plain), self._results(variant)) if self.able else None
