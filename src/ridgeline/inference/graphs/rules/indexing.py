"""Indexing, and looking rows up."""

from collections.abc import Sequence
from typing import Any

import torch

from ridgeline.inference.graphs.nodes import FLOAT, INTEGER, Node, apply
from ridgeline.inference.graphs.rules import shapes
from ridgeline.inference.graphs.rules.registry import only_if, rule
from ridgeline.inference.graphs.sizes import Dim, Size, product
from ridgeline.inference.packed_weight import PackedWeight
from ridgeline.kernels.ops.linear.packing import INT4

MAX_LISTED = 8  # each takes a step


def _span(part: slice, size: Dim) -> tuple[Dim, Dim, Dim]:
    """Its start, length and step."""
    only_if(not any(type(each) is Node for each in (part.start, part.stop, part.step)))

    def placed(at: Dim, default: Dim) -> Dim:
        return default if at is None else max(at + size, 0) if at < 0 else min(size, at)

    start, stop, step = placed(part.start, 0), placed(part.stop, size), part.step or 1
    return start, max((stop - start + step - 1) // step, 0), step


def _listed(x: Node, places: list[Any]) -> Node:
    only_if(0 < len(places) <= MAX_LISTED and all(type(each) in (int, Size) for each in places))
    return shapes.cat([x.graph.scalar(each).reshape(1) for each in places])


def _parts(x: Node, index: Any) -> list[Any]:
    """One for each axis, besides any None."""
    parts = list(index) if type(index) is tuple else [index]
    if type(index) is tuple:  # on its own, a list may be taken for a tuple
        parts = [_listed(x, part) if type(part) is list else part for part in parts]
    only_if(all(p is None or p is ... or type(p) in (int, Size, slice, Node) for p in parts))
    only_if(all(p.dtype in (INTEGER, torch.int32) for p in parts if type(p) is Node))
    at = next((at for at, part in enumerate(parts) if part is ...), len(parts))
    parts[at : at + 1] = [slice(None)] * (x.ndim - sum(p is not None and p is not ... for p in parts))
    return parts


def _checked(index: Node, size: Dim, *, wraps: bool) -> Node:
    return apply("INDEX", index + apply("LT", index, 0) * size if wraps else index, size)


def _offsets(x: Node, indices: Sequence[Node], *, wraps: bool = True) -> Node:
    """For indices into its first axes."""
    terms: list[Node] = [
        _checked(index, x.shape[axis], wraps=wraps) * product(x.shape[axis + 1 :]) for axis, index in enumerate(indices)
    ]
    return sum(terms[1:], terms[0])


def _looked_up(x: Node, indices: dict[int, Node], *, wraps: bool = True) -> Node:
    """The indices' axes come first, unless they were side by side, when they stay where they were."""
    axes, count = list(indices), len(indices)
    x = x.permute(*axes, *(axis for axis in range(x.ndim) if axis not in indices))
    found = x.take(offsets := _offsets(x, list(indices.values()), wraps=wraps), x.shape[count:])
    before, new = axes[0] if axes[-1] - axes[0] + 1 == count else 0, offsets.ndim
    return found.permute(*range(new, new + before), *range(new), *range(new + before, found.ndim))


@rule("getitem")
def getitem(x: Node, index: Any) -> Node:
    only_if(all(x.shape))
    axis, indices = 0, {}
    for part in _parts(x, index):
        if part is None:
            x = shapes.unsqueeze(x, axis)
        elif type(part) is slice:
            x = x.slice(axis, *_span(part, x.shape[axis]))
        elif type(part) is Node:
            only_if(part.ndim and all(part.shape))  # torch takes a lone index for an int
            indices[axis] = part
        else:
            x, axis = shapes.select(x, axis, part), axis - 1
        axis += 1
    return _looked_up(x, indices) if indices else x


@rule("setitem")
def setitem(x: Node, index: Any, value: Any) -> Node:
    value, dtype = x.graph.scalar(value).to(x.dtype), FLOAT if x.is_float else x.dtype
    if type(index) is Node and index.dtype is torch.bool and not value.ndim:
        return apply("WHERE", index.reshape(*index.shape, *[1] * (x.ndim - index.ndim)), value, x)
    parts = _parts(x, index)
    value = value.expand(*(target := getitem(x, index).shape))
    only_if(value.ndim == len(target))
    if indices := [part for part in parts if type(part) is Node]:
        rest = parts[len(indices) :]
        only_if(all(type(p) is slice and p.start is p.stop is p.step is None for p in rest))
        return x.then("put", x.shape, product(x.shape[len(indices) :]), more=[_offsets(x, indices), value], dtype=dtype)
    parts = [part for part in parts if part is not None]
    spans = [
        _span(p, size) if type(p) is slice else (p + size if p < 0 else p, 1, 1)
        for p, size in zip(parts, x.shape, strict=True)
    ]
    return x.then("overwrite", x.shape, *spans, more=[value.reshape(*(span[1] for span in spans))], dtype=dtype)


@rule("index_select")
def index_select(x: Node, dim: int, index: Node) -> Node:
    return _looked_up(x, {x.axis(dim): index.reshape(product(index.shape))}, wraps=False)


@rule("gather")
def gather(x: Node, dim: int, index: Node) -> Node:
    places = [
        x.graph.count(size).reshape(size, *[1] * (index.ndim - axis - 1)) for axis, size in enumerate(index.shape)
    ]
    places[dim] = index
    return x.take(_offsets(x, places, wraps=False))


@rule("embedding")
def embedding(weight: Node, indices: Node, *_: Any) -> Node:
    if weight.op != "held" or not isinstance(table := weight.graph.held[weight.facts[0]], PackedWeight):
        return _looked_up(weight, {0: indices}, wraps=False)
    # A row is spread over its panel, which is [depth, columns] or [depth / 2, columns, 2].
    graph, packed, width = weight.graph, table.packed(), table.shape[1]
    only_if(table.is_whole and not table.transposed and packed.dtype is not INT4)
    panels, columns, run = graph.hold(packed._panels), packed.columns, packed._panels[0, 0].numel() // packed.columns
    rows = _checked(indices, table.shape[0], wraps=False).reshape(*indices.shape, 1)
    panel, steps = apply("FLOOR_DIVIDE", rows, columns), packed._panels.shape[1]
    starts = panel * (steps * columns * run) + (rows - panel * columns) * run
    found = panels.take(starts + graph.count(steps, 0, columns * run), (run,)).reshape(*indices.shape, steps * run)
    found = found.slice(indices.ndim, 0, width)
    return found if packed._scales is None else found * graph.hold(packed._scales).take(rows)
