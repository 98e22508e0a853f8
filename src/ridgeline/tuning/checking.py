"""Whether a variant still gives the results of the step, and of each model in it."""

import copy
import math
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ridgeline.tuning.outputs import error, tensors
from ridgeline.tuning.subject import Subject
from ridgeline.tuning.variants import Variant

KEPT_BYTES = 2**28  # of one model's outputs in a step. Its later calls aren't compared.
MAX_REPEAT_ERROR = 1e-5
REPLAYED = "The step's results don't repeat, so its model's forward pass was checked, in eval mode."
UNCHECKED = "The step or one of its models gives no floating-point result that repeats, so rounding can't be checked."


class _Results(NamedTuple):
    returned: list[Tensor]
    of_models: list[list[Tensor]]


def _has_floats(found: list[Tensor]) -> bool:
    return any((t.is_floating_point() or t.is_complex()) and t.isfinite().any() for t in found)


def _copied(inputs: tuple[Any, Any]) -> tuple[Any, Any]:
    """A call may change its inputs, as it grows a KV cache."""
    try:
        return copy.deepcopy(inputs)
    except Exception:  # they may be anything, such as a tensor inside an autograd graph
        return inputs


class Checker:
    """Compares what each model returns during the step, and what the step returns.

    If the models' outputs differ from step to step, as in training, it replays each one's inputs in eval mode.
    """

    def __init__(self, subject: Subject, *, trains: bool) -> None:
        self._plain, self._models = Variant(subject), subject.models
        self._inputs: dict[nn.Module, tuple[Any, Any]] = {}
        self._steady: list[bool] = []  # which of the step's results repeat: a clock's reading or a counter doesn't
        self._sees_floats = False
        self._can_check = not trains and self._repeats()
        if not self._can_check:
            self._record_inputs()
            self._can_check = bool(self._inputs) and self._repeats()
        self.note = UNCHECKED if not self._sees_floats else REPLAYED if self._inputs else None

    def _record_inputs(self) -> None:
        def keep(model: nn.Module, args: Any, named: Any) -> None:
            if model not in self._inputs:
                self._inputs[model] = _copied((args, named))

        with ExitStack() as hooks:
            for model in self._models:
                hooks.enter_context(nn.Module.register_forward_pre_hook(model, keep, with_kwargs=True))
            self._plain.run()

    def _replay(self) -> None:
        modes = {module: module.training for model in self._inputs for module in model.modules()}
        try:
            with torch.no_grad():
                for model, inputs in self._inputs.items():
                    args, named = _copied(inputs)
                    model.eval()(*args, **named)
        finally:
            for module, training in modes.items():
                module.training = training

    def _results(self, variant: Variant) -> _Results:
        outputs = {model: list[Tensor]() for model in self._models}
        room_bytes = dict.fromkeys(self._models, KEPT_BYTES)

        @torch.compiler.disable  # type: ignore[untyped-decorator]  # the step may be compiled already
        def keep(model: nn.Module, _: object, output: object) -> None:
            for t in tensors(output) if room_bytes[model] > 0 else ():
                outputs[model].append(t)
                room_bytes[model] -= t.nbytes

        with ExitStack() as stack:
            stack.enter_context(variant.applied())
            for model in self._models:
                stack.enter_context(nn.Module.register_forward_hook(model, keep))  # a scripted one's own refuses
            torch.manual_seed(0)
            returned = variant.run(self._replay if self._inputs else None)
        return _Results(list(tensors(returned)), list(outputs.values()))

    def _repeats(self) -> bool:
        try:
            first, second = self._results(self._plain), self._results(self._plain)
        except Exception:
            if not self._inputs:
                raise
            return False  # such as a cache that couldn't be copied, and has grown since
        if any(error(*pair) >= MAX_REPEAT_ERROR for pair in zip(first.of_models, second.of_models, strict=True)):
            return False
        alike = len(first.returned) == len(second.returned)
        self._steady = [
            error([a], [b]) < MAX_REPEAT_ERROR for a, b in zip(first.returned, second.returned, strict=False) if alike
        ]
        self._sees_floats = all(map(_has_floats, first.of_models or [self._steady_part(first)]))
        return True

    def _steady_part(self, results: _Results) -> list[Tensor]:
        return [t for t, steady in zip(results.returned, self._steady, strict=False) if steady]

    def error(self, variant: Variant, *, lossy: bool) -> float | None:
        """Against a fresh result, since training moves the weights. None if nothing compared could show one."""
        if not self._can_check:
            return None
        expected, got = self._results(self._plain), self._results(variant)
        if self._steady and len(expected.returned) != len(got.returned):
            return math.inf
        of_models = (error(*pair) for pair in zip(expected.of_models, got.of_models, strict=True))
        worst = max([error(self._steady_part(expected), self._steady_part(got)), *of_models])
        # Results that rounding leaves exactly as they were don't come from what was rounded.
        blind = not self._sees_floats or (lossy and not worst)
        return None if blind and worst < math.inf and (lossy or not worst) else worst
