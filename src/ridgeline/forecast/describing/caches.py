"""Sorts what a decoder keeps between steps into caches, which grow, and states, which don't."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ridgeline.capture.arguments import dtype_name
from ridgeline.forecast.decoder import Cache, State, Unaccounted, tally
from ridgeline.forecast.describing.probing import Probe
from ridgeline.records.ops import ITEM_BYTES

STATE_DTYPE_KEYS = ("mamba_ssm_cache_dtype", "mamba_ssm_dtype")


def _own_dtype(dtype: torch.dtype, usual: torch.dtype) -> str | None:
    return None if dtype == usual else dtype_name(dtype)


def _cache(path: str, probes: Sequence[Probe], usual: torch.dtype) -> Cache:
    """The formula comes from the first and the last length, and has to hold at all of them."""
    last, context = probes[-1].after[path], probes[-1].context
    shapes = [probe.after[path].tensor.shape for probe in probes]
    axes = [axis for axis, lengths in enumerate(zip(*shapes, strict=False)) if len(set(lengths)) > 1]
    axis = axes[0] if axes else -2
    entries, heads, kept = shapes[-1][axis], math.prod(shapes[-1][:axis]), math.prod(shapes[-1][axis:][1:])
    stride = 1 if last.window else -(-context // entries)
    cache = Cache(1, heads, kept, last.window, stride, _own_dtype(last.tensor.dtype, usual))
    for probe, shape in zip(probes, shapes, strict=True):
        expected = cache.entries(probe.context)
        expected -= expected == cache.window  # between steps, a full window has dropped its oldest token
        if shape.numel() != expected * heads * kept:
            raise Unaccounted(
                f"{path} holds {shape.numel():,} elements at {probe.context:,} tokens, which is neither a full, a "
                "windowed nor a compressed cache"
            )
    return cache


def growing(probes: Sequence[Probe], usual: torch.dtype) -> dict[str, Cache]:
    """A record for each tensor, by its path."""
    if odd := {path for probe in probes for path in probe.after.keys() ^ probes[0].before.keys()}:
        raise Unaccounted(f"it keeps {min(odd)} only at some lengths")
    return {
        path: _cache(path, probes, usual)
        for path, first in probes[0].after.items()
        if first.window or any(probe.after[path].tensor.shape != first.tensor.shape for probe in probes)
    }


def by_layer(tensors: Mapping[str, Cache], probe: Probe) -> list[Cache]:
    """A layer's keys and values are one cache."""
    kept = Counter[tuple[str, Cache]]()
    for path, cache in tensors.items():
        kept[probe.after[path].owner, cache._replace(kept=0)] += cache.kept
    return tally(cache._replace(kept=elements) for (_, cache), elements in kept.items())


def _configured_dtype(config: Any) -> str | None:
    """Engines follow these keys, though transformers' own layers don't."""
    for key in STATE_DTYPE_KEYS:
        if (value := getattr(config, key, None)) not in (None, "auto"):
            dtype = getattr(torch, str(value).removeprefix("torch."), None)
            if not isinstance(dtype, torch.dtype) or dtype_name(dtype) not in ITEM_BYTES:
                raise Unaccounted(f"its config's {key}, {value!r:.40}, is no dtype such as float32")
            return dtype_name(dtype)
    return None


def states(probe: Probe, caches: Mapping[str, Cache], usual: torch.dtype, config: Any) -> list[State]:
    """A state's arithmetic is that on tensors of its size, in the modules that read it."""
    readers, flops = defaultdict(set), Counter[tuple[object, int]]()
    for event in probe.events:
        for each in event.inputs:
            readers[each.value].add(event.scope)
        if event.is_arithmetic and any(each.value.from_tokens for each in event.inputs):
            elements = max(each.elements for each in (*event.inputs, *event.outputs))
            flops[event.scope, elements] += elements
    found = []
    for path, (tensor, *_) in probe.before.items():
        if path not in caches:
            work = sum(flops.pop((scope, tensor.elements), 0) for scope in readers[tensor.value])
            configured = _configured_dtype(config) if "recurrent" in path else None
            found.append(State(1, tensor.elements, work, configured or _own_dtype(tensor.dtype, usual)))
    return tally(found)
