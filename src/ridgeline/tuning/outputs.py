"""Finds the numbers in a result, and says how far two results are apart."""

import inspect
import math
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

MAX_DEPTH = 12
MIN_FILLER = 50
GAP = 16  # fillers are at least this many times the rest
NEAR = 4  # an unchanged value up to this many times the changed ones is one of their kind
MAX_OUTLIERS = 16


def _parts(value: object) -> list[object]:
    """Code, models and KV caches are state that a result refers to, and no part of it."""
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple | deque):
        return list(value)
    cache = getattr(sys.modules.get("transformers.cache_utils"), "Cache", nn.Module)
    if isinstance(value, nn.Module | type | cache) or inspect.ismodule(value) or inspect.isroutine(value):
        return []
    slots = (name for name, member in inspect.getmembers_static(type(value)) if inspect.ismemberdescriptor(member))
    return [*getattr(value, "__dict__", {}).values(), *(getattr(value, name, None) for name in slots)]


def leaves(result: object) -> Iterator[object]:
    """The tensors, numbers and text in it, through containers and the attributes of objects."""
    seen: dict[int, object] = {}

    def walk(value: object, depth: int) -> Iterator[object]:
        if isinstance(value, Tensor | np.ndarray | np.generic | int | float | complex | str):
            yield value
        elif value is not None and depth < MAX_DEPTH and id(value) not in seen:
            seen[id(value)] = value
            for part in _parts(value):
                yield from walk(part, depth + 1)

    return walk(result, 0)


def tensors(result: object) -> Iterator[Tensor]:
    """Copies, since the next call may write over them."""
    for leaf in leaves(result):
        if isinstance(leaf, Tensor):
            for t in leaf.detach().unbind() if leaf.is_nested else [leaf.detach()]:
                dense = t.dequantize() if t.is_quantized else t if t.layout == torch.strided else t.to_dense()
                yield dense.to("cpu", copy=True)
        elif isinstance(leaf, str):
            yield torch.tensor([ord(letter) for letter in leaf], dtype=torch.int64)
        elif np.asarray(leaf).dtype.kind in "biufc":
            yield torch.tensor(np.array(leaf))


def _scale(sizes: Tensor, changed: Tensor) -> float:
    """The largest value, but for fillers and outliers that didn't change, which say nothing about the rest."""
    near = sizes <= NEAR * sizes[changed].max()
    beyond = sizes[~near].unique()
    # If they are many and varied, they are the result itself, and what changed is its noise around zero.
    ordinary = len(beyond) > max(MAX_OUTLIERS, int(changed.sum()))
    return (beyond.median() if ordinary else sizes[near].max()).item() or 1


def _relative_error(a: Tensor, b: Tensor) -> float:
    if not (changed := a != b).any():
        return 0.0
    sizes = a.abs()
    high = sizes > sizes.max() / GAP
    # A filler may change too, if it was added to the values or rounded to bf16. It then gets a scale of its own.
    if sizes.max() >= MIN_FILLER and not high.all() and 0 < sizes[~high].max() < sizes[high].min() / GAP:
        return max(_relative_error(a[part], b[part]) for part in (high, ~high))
    return (a - b).abs().max().item() / _scale(sizes, changed)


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
            finite, wide = a.isfinite(), torch.promote_types(torch.promote_types(a.dtype, b.dtype), torch.float32)
            worst = max(worst, _relative_error(a[finite].to(wide), b[finite].to(wide)))
    return worst
