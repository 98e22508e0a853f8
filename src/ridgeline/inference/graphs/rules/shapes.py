"""Views, and joining and padding."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

from ridgeline.inference.graphs.nodes import FLOAT, INTEGER, Node, broadcast
from ridgeline.inference.graphs.rules.registry import listed, only_if, rule
from ridgeline.inference.graphs.sizes import Dim, Shape, Size, equal, is_same, product


def _filled(sizes: Sequence[Dim], known: Sequence[Dim]) -> Shape:
    """With -1 worked out, so that it has as many elements as `known`."""
    only_if(all(type(size) in (int, Size) for size in sizes))
    above, below = list(known), []
    for size in (size for size in sizes if size != -1):
        twin = next((at for at, other in enumerate(above) if is_same(size, other)), None)
        below.append(size) if twin is None else above.pop(twin)
    rest = product(above) // product(below)
    equal(product(above), product(below) * (rest if any(size == -1 for size in sizes) else 1))
    return tuple(rest if size == -1 else size for size in sizes)


@rule("view reshape")
def reshape(x: Node, *sizes: Any, shape: Any = None) -> Node:
    return x.reshape(*_filled(listed(sizes) if shape is None else shape, x.shape))


@rule("flatten")
def flatten(x: Node, start_dim: int = 0, end_dim: int = -1) -> Node:
    first, end = x.axis(start_dim), x.axis(end_dim) + 1
    return x.reshape(*x.shape[:first], product(x.shape[first:end]), *x.shape[end:])


@rule("unflatten")
def unflatten(x: Node, dim: int, sizes: Sequence[Dim]) -> Node:
    return x.reshape(*x.resized(dim := x.axis(dim), *_filled(sizes, [x.shape[dim]])))


@rule("unsqueeze")
def unsqueeze(x: Node, dim: int) -> Node:
    return x.reshape(*x.shape[: (dim := x.axis(dim, 1))], 1, *x.shape[dim:])


@rule("squeeze")
def squeeze(x: Node, dim: Any = None) -> Node:
    dims = range(x.ndim) if dim is None or not x.ndim else [x.axis(each) for each in listed((dim,))]
    return x.reshape(*(size for axis, size in enumerate(x.shape) if axis not in dims or size != 1))


@rule("expand broadcast_to")
def expand(x: Node, *sizes: Any, size: Any = None) -> Node:
    sizes = listed(sizes) if size is None else size
    return x.expand(*(1 if each == -1 else each for each in sizes))


@rule("movedim moveaxis")
def move(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(x.ndim) if axis != x.axis(source)]
    order.insert(x.axis(destination), x.axis(source))
    return x.permute(*order)


rule("view_as reshape_as")(lambda x, other: reshape(x, other.shape))
rule("expand_as")(lambda x, other: x.expand(*other.shape))
rule("broadcast_tensors")(lambda *all: [x.expand(*broadcast(*(t.shape for t in listed(all)))) for x in listed(all)])
rule("permute")(lambda x, *order, dims=None: x.permute(*map(x.axis, dims or listed(order))))
rule("transpose swapaxes swapdims")(lambda x, dim0, dim1: x.swap(dim0, dim1))
rule("t T")(lambda x: x.permute(*reversed(range(x.ndim))))
rule("mT")(lambda x: x.swap(-1, -2))


@rule("flip")
def flip(x: Node, *axes: Any, dims: Any = None) -> Node:
    return reduce(lambda x, d: x.slice(d, x.shape[d] - 1, x.shape[d], -1), map(x.axis, dims or listed(axes)), x)


@rule("narrow")
def narrow(x: Node, dim: int, start: Dim, length: Dim) -> Node:
    only_if(type(start) is not Node)
    start = start + x.shape[dim] if start < 0 else start
    only_if(start >= 0 and start + length <= x.shape[dim])
    return x.slice(x.axis(dim), start, length)


@rule("select")
def select(x: Node, dim: int, index: Dim) -> Node:
    return narrow(x, dim, index, 1).reshape(*x.resized(x.axis(dim)))


@rule("split split_with_sizes")
def split(x: Node, split_size: Any, dim: int = 0) -> list[Node]:
    total, sizes = x.shape[dim], split_size
    if not isinstance(sizes, tuple | list):
        count = int((total + sizes - 1) // sizes)
        sizes = [*[sizes] * (count - 1), total - sizes * (count - 1)]
    equal(sum(sizes), total)
    return [x.slice(x.axis(dim), end - size, size) for size, end in zip(sizes, accumulate(sizes), strict=True)]


@rule("cat concat concatenate")
def cat(tensors: Sequence[Node], dim: int = 0, *, axis: int | None = None) -> Node:
    parts = [each for each in tensors if all(each.shape)]
    only_if(parts)
    dim = parts[0].axis(dim if axis is None else axis)
    if len({part.dtype for part in parts}) > 1:
        parts = [part.to(FLOAT if any(each.is_float for each in parts) else INTEGER) for part in parts]
    if len(parts) == 1:
        return parts[0]
    shape = [
        sum(sizes) if at == dim else reduce(equal, sizes)
        for at, sizes in enumerate(zip(*(p.shape for p in parts), strict=True))
    ]
    dtype = FLOAT if parts[0].is_float else parts[0].dtype if parts[0].dtype is parts[-1].dtype else INTEGER
    return parts[0].then("cat", shape, dim, more=parts[1:], dtype=dtype)


rule("unbind")(lambda x, dim=0: [select(x, dim, at) for at in range(x.shape[dim])])
rule("chunk")(lambda x, chunks, dim=0: split(x, (x.shape[dim] + chunks - 1) // chunks, dim))
rule("stack")(lambda tensors, dim=0: cat([unsqueeze(each, dim) for each in tensors], dim))


@rule("roll")
def roll(x: Node, shifts: Any, dims: Any) -> Node:
    for shift, dim in zip(listed((shifts,)), map(x.axis, listed((dims,))), strict=True):
        kept = -shift % x.shape[dim]
        x = cat([x.slice(dim, kept, x.shape[dim] - kept), x.slice(dim, 0, kept)], dim)
    return x


@rule("repeat")
def repeat(x: Node, *times: Any) -> Node:
    pairs = list(zip(times := listed(times), (1,) * (len(times) - x.ndim) + x.shape, strict=True))
    wide = x.reshape(*(each for _, size in pairs for each in (1, size))).expand(
        *(each for pair in pairs for each in pair)
    )
    return wide.reshape(*(count * size for count, size in pairs))


@rule("repeat_interleave")
def repeat_interleave(x: Node, repeats: Dim, dim: int) -> Node:
    only_if(type(repeats) is not Node)
    size = x.shape[dim := x.axis(dim)]
    return (
        x.reshape(*x.resized(dim, size, 1))
        .expand(*x.resized(dim, size, repeats))
        .reshape(*x.resized(dim, size * repeats))
    )


@rule("pad")
def pad(x: Node, pad: Sequence[Dim], mode: str = "constant", value: Any = None) -> Node:
    only_if(mode == "constant" and all(each >= 0 for each in pad))
    if not any(pad):
        return x
    margins = ((0, 0),) * (x.ndim - len(pad) // 2) + tuple(zip(pad[-2::-2], pad[::-2], strict=True))
    shape = [size + sum(margin) for size, margin in zip(x.shape, margins, strict=True)]
    return x.then(
        "pad", shape, margins, more=[x.graph.scalar(value or 0).to(x.dtype)], dtype=FLOAT if x.is_float else None
    )
