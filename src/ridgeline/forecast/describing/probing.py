"""Traces decode steps of a weightless model at several lengths, each with all that the model kept from the last."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import transformers

from ridgeline.capture.internals.module_tables import buffers_of
from ridgeline.capture.internals.tensors import fake_mode_of
from ridgeline.forecast.decoder import Unaccounted
from ridgeline.forecast.describing.dataflow import Dataflow, Event, Operand

SHORT, LONG = 4, 2**15  # contexts. A model with fewer positions gets as many as it has.
CACHE_ARGUMENTS = ("cache", "past_key_values")
BLOCK = 256  # sparse attention picks whole blocks of keys, and the longest context ends where one does


class Kept(NamedTuple):
    """A tensor that outlives a step."""

    tensor: Operand
    owner: str
    window: int | None  # that its owner declares


class Probe(NamedTuple):
    context: int  # with the new token
    events: list[Event]
    before: dict[str, Kept]
    after: dict[str, Kept]


def _contents(item: Any, path: str, window: int | None, seen: set[int]) -> Iterator[tuple[str, Any, int | None]]:
    if isinstance(item, torch.Tensor):
        yield path, item, window
    elif id(item) not in seen and not isinstance(item, torch.nn.Module | transformers.PretrainedConfig | type):
        seen.add(id(item))
        parts: Any = enumerate(item) if isinstance(item, list | tuple) else getattr(item, "__dict__", {}).items()
        for key, part in item.items() if isinstance(item, Mapping) else parts:
            own = getattr(item, "sliding_window", None) if key in ("keys", "values") else None
            yield from _contents(part, f"{path}.{key}", own, seen)


class _Sequence:
    def __init__(self, model: Any) -> None:
        self._model, self._flow, self._length = model, Dataflow(model), 0
        self._accepts = inspect.signature(model.forward).parameters
        self._carried: dict[str, Any] = {}

    def _run(self, count: int) -> list[Event]:
        tokens = torch.full((1, count), self._plain_token())
        self._flow.value_of(tokens).from_tokens = True
        with self._flow.recording() as events:
            output = self._model(input_ids=tokens, use_cache=True, **self._carried)
        self._carried |= {key: value for key, value in output.items() if key in self._accepts}
        self._length += count
        return events

    def _plain_token(self) -> int:
        """Special tokens sit at either end of a vocabulary."""
        return int(getattr(self._model.config.get_text_config(decoder=True), "vocab_size", 0)) // 3

    def start(self, count: int) -> list[Event]:
        events = self._run(count)
        if not self._carried and (key := next((key for key in CACHE_ARGUMENTS if key in self._accepts), None)):
            # It fills only a cache that it is given.
            self._carried, self._length = {key: transformers.DynamicCache(config=self._model.config)}, 0
            events = self._run(count)
        if not (self._carried and self._kept()):
            raise Unaccounted("it keeps no cache to decode from")
        return events

    def _kept(self) -> dict[str, Kept]:
        """In the cache, or on the modules themselves."""
        found = [each for key, cache in self._carried.items() for each in _contents(cache, key, None, set())]
        for name, module in self._model.named_modules():
            held = (vars(module) | buffers_of(module)).items()
            found += [(f"{name}.{key}", tensor, None) for key, tensor in held if isinstance(tensor, torch.Tensor)]
        return {
            path: Kept(operand, path.rpartition(".")[0], window)
            for path, tensor, window in found
            if (operand := self._flow.operand(tensor)).value.from_tokens and operand.elements
        }

    def _layers(self) -> list[Any]:
        caches = (getattr(cache, "self_attention_cache", cache) for cache in self._carried.values())
        return [layer for cache in caches for layer in getattr(cache, "layers", ())]

    def widest_window(self, below: int | None) -> int:
        windows = (getattr(layer, "sliding_window", None) or 0 for layer in self._layers())
        return max((window for window in windows if not below or window < below), default=0)

    def skip_to(self, length: int) -> None:
        """Appends fake entries through the cache's own code. Some models would loop over a real prompt's tokens."""
        extra, fake = length - self._length, fake_mode_of(next(self._model.parameters()))
        assert fake
        for layer in self._layers() if extra else ():
            if isinstance(keys := getattr(layer, "keys", None), torch.Tensor) and keys.ndim > 2:
                with fake:
                    more = [torch.empty(*t.shape[:-2], extra, t.shape[-1], dtype=t.dtype) for t in (keys, layer.values)]
                with self._flow.recording():
                    layer.update(*more)
            if hasattr(layer, "cumulative_length_linear"):
                layer.cumulative_length_linear += extra
        self._length = length

    def probe(self, context: int) -> Probe:
        self.skip_to(context - 1)
        before, events = self._kept(), self._run(1)
        known = {each.tensor.value for each in before.values()}
        # The token itself is the one value from outside the step that may be read without having been kept.
        for event in events:
            for each in event.inputs:
                is_carried = each.value.from_tokens and each.value not in known and each.elements
                if is_carried and each.dtype.is_floating_point:
                    raise Unaccounted(f"{event.scope.module} keeps a tensor between steps outside the cache")
            known.update(each.value for each in event.outputs)
        return Probe(context, events, before, self._kept())


@contextmanager
def _real_masks(model: Any) -> Iterator[None]:
    """A mask in a buffer, such as GPT-Neo's window, needs its values."""
    masks = [
        (module, name, buffer)
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if buffer.dtype == torch.bool
    ]
    try:
        for module, name, buffer in masks:
            setattr(module, name, torch.ones(buffer.shape, dtype=torch.bool))
            model._init_weights(module)
        yield
    finally:
        for module, name, buffer in masks:
            setattr(module, name, buffer)


def probes(model: Any, positions: int | None) -> tuple[list[Event], list[Probe]]:
    """A short prompt, then steps: within every window, in between, and past every window and top k."""
    with _real_masks(model.eval()):
        sequence = _Sequence(model)
        first = min(SHORT, positions or SHORT)
        prompt = sequence.start(first - 1)
        longest = max(LONG, 2 * sequence.widest_window(positions))
        longest = min(longest, positions or longest)
        longest = longest // BLOCK * BLOCK or longest
        contexts = {first, max(first, longest // 2 + 1), longest}  # the odd one shows a chunk starting afresh
        return prompt, [sequence.probe(context) for context in sorted(contexts)]
