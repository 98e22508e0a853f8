"""Sums, extremes and sorting."""

from functools import partial
from typing import Any

from ridgeline.inference.graphs.nodes import BOOL, FLOAT, INTEGER, Node, apply
from ridgeline.inference.graphs.rules.indexing import gather
from ridgeline.inference.graphs.rules.registry import listed, only_if, rule
from ridgeline.inference.graphs.sizes import Dim, product


def _axes(x: Node, dim: Any) -> list[int]:
    return [] if not x.ndim else list(range(x.ndim)) if dim in (None, (), []) else [x.axis(d) for d in listed((dim,))]


def _dropped(x: Node, axes: list[int], keepdim: bool) -> Node:
    return x if keepdim else x.reshape(*(size for axis, size in enumerate(x.shape) if axis not in axes))


def reduced(how: str, x: Node, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Node:
    x, axes = x.to(dtype or x.dtype), _axes(x, dim)
    return _dropped(x.reduce(how, *axes), axes, keepdim) if axes else x


@rule("mean")
def mean(x: Node, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Node:
    total = reduced("SUM", x.to(FLOAT), dim, keepdim)
    return apply("DIV", total, product(x.shape[axis] for axis in _axes(x, dim)))


rule("sum")(partial(reduced, "SUM"))
rule("amax")(partial(reduced, "LARGEST"))
rule("amin")(partial(reduced, "SMALLEST"))
rule("any")(lambda x, dim=None, keepdim=False: reduced("LARGEST", x.to(BOOL), dim, keepdim))
rule("all")(lambda x, dim=None, keepdim=False: reduced("SMALLEST", x.to(BOOL), dim, keepdim))
rule("cumsum")(lambda x, dim, dtype=None: x.to(dtype or x.dtype).reduce("RUNNING_SUM", x.axis(dim)))


@rule("norm")
def norm(x: Node, p: Any = 2, dim: Any = None, keepdim: bool = False, out: None = None, dtype: None = None) -> Node:
    only_if(p in (2, "fro"))
    return apply("SQRT", reduced("SUM", x * x, dim, keepdim))


rule("linalg_vector_norm")(lambda x, ord=2, dim=None, keepdim=False: norm(x, ord, dim, keepdim))


@rule("topk")
def top(x: Node, k: Dim, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Node, Node]:
    only_if(k <= x.shape[dim])
    last = x.swap(dim, -1)
    places = last.then("rank", (*last.shape[:-1], k), largest, dtype=INTEGER).swap(dim, -1)
    return gather(x, dim, places), places


rule("sort")(lambda x, dim=-1, descending=False, stable=False: top(x, x.shape[dim], dim, descending))
rule("argsort")(lambda x, dim=-1, descending=False, stable=False: top(x, x.shape[dim], dim, descending)[1])
rule("argmax")(lambda x, dim, keepdim=False: _dropped(top(x, 1, dim)[1], [x.axis(dim)], keepdim))


@rule("max")
def largest(x: Node, dim: Any = None, keepdim: bool = False) -> Any:
    if dim is None or type(dim) is Node:
        return reduced("LARGEST", x) if dim is None else apply("MAXIMUM", x, dim)
    return reduced("LARGEST", x, dim, keepdim), _dropped(top(x, 1, dim)[1], [x.axis(dim)], keepdim)


rule("min")(lambda x, other=None: reduced("SMALLEST", x) if other is None else _smaller(x, other))


def _smaller(x: Node, other: Any) -> Node:
    only_if(type(other) is Node)
    return apply("MINIMUM", x, other)


@rule("histc")
def histogram(x: Node, bins: int, min: float, max: float) -> Node:
    """As a mixture counts its experts' tokens."""
    only_if(min < max and bins <= 1024)
    x = x.reshape(1, product(x.shape))
    place = apply("MINIMUM", apply("FLOOR", (x - min) * bins / (max - min)), bins - 1)
    inside = apply("AND", apply("EQ", place, x.graph.count(bins).reshape(bins, 1)), apply("LE", x, max))
    return reduced("SUM", inside, 1)
