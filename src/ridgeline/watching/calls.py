"""What a call of an optimizer or a model shows: whose weights it uses, how large its batch is, and who made it."""

import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import nn

from ridgeline.capture.internals.module_tables import ORIGINAL
from ridgeline.watching.leads import Beat
from ridgeline.watching.ledger import Batch

T = TypeVar("T")
R = TypeVar("R")
MAIN_INPUTS = ("input", "pixel", "decoder_input")
NEAR = 12  # frames between generate() and the model
PASSES = "__ridgeline_passes__"


class Model(NamedTuple):
    beat: Beat
    weights: object  # the same for a model and its wrappers; None if it has none
    is_batch_first: bool


class Known(Generic[T, R]):
    """Describes each object once, and keeps none alive. It goes by identity, as some define equality and no hash."""

    def __init__(self, describe: Callable[[T], R]) -> None:
        self._describe = describe
        self._known: dict[int, tuple[object, R]] = {}

    def has(self, thing: T) -> bool:
        return id(thing) in self._known

    def of(self, thing: T) -> R:
        if (key := id(thing)) not in self._known:
            self._known[key] = weakref.ref(thing, lambda _: self._known.pop(key, None)), self._describe(thing)
        return self._known[key][1]


def _size(tensors: Sequence[torch.Tensor]) -> int:
    return sum(t.numel() for t in tensors if not nn.parameter.is_lazy(t)) or len(tensors)


def model_of(module: nn.Module) -> Model:
    tensors, name = [*module.parameters(), *module.buffers()], type(getattr(module, ORIGINAL, module)).__name__
    # A loss may be made afresh for every step.
    beat = Beat("module", (id(module), size) if (size := _size(tensors)) else type(module), name, size)
    is_batch_first = all(vars(each).get("batch_first", True) for each in module.modules())
    return Model(beat, (id(tensors[0]), len(tensors)) if tensors else None, is_batch_first)


def optimizer_beat(optimizer: torch.optim.Optimizer) -> Beat:
    """By its parameters, since a careless script makes its optimizer again for every step."""
    tensors = [each for group in optimizer.param_groups for each in group["params"]]
    name, size = f"{type(optimizer).__name__}.step", _size(tensors)
    return Beat("optimizer", (name, size, *map(id, tensors[:1])), name, size)


def _tensors(value: Any, depth: int = 3) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, Mapping):
        for name in sorted(value, key=lambda name: not str(name).startswith(MAIN_INPUTS)):
            yield from _tensors(value[name], depth - 1)
    elif depth and isinstance(value, list | tuple):
        for item in value[:8]:
            yield from _tensors(item, depth - 1)


def batch_of(model: Model, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Batch | None:
    """Samples, and tokens if the input is a matrix of integers. A vector of floats is one sample."""
    first = next((t for t in _tensors((args, kwargs)) if t.ndim and not t.is_nested), None)
    if first is not None and not all(type(length) is int for length in first.shape):  # symbolic
        return None
    if first is None or not model.weights or (args and isinstance(args[0], list)):  # a list may be samples, or inputs
        return None
    is_text = first.ndim == 2 and first.dtype in (torch.int64, torch.int32)
    samples = 1 if first.ndim == 1 and first.is_floating_point() else len(first) if model.is_batch_first else None
    return Batch(samples, first.numel() if is_text else None, model.beat.size, torch.is_grad_enabled())


def generation(key: object, now_s: float) -> tuple[bool, float] | None:
    """Within a call of generate(): whether the module runs for the first time in it, and when anything first did."""
    frame: Any = sys._getframe()
    for _ in range(NEAR):
        if (frame := frame.f_back) is None:
            break
        if frame.f_code.co_name == "generate":
            # Kept with the frame, since holding on to that would keep its KV cache alive.
            seen, start_s = frame.f_locals.setdefault(PASSES, (set(), now_s))
            is_first = key not in seen
            seen.add(key)
            return is_first, start_s
    return None
