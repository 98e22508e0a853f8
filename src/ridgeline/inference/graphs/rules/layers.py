"""Products, attention, norms, convolutions and pooling."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ridgeline.inference.graphs import patterns
from ridgeline.inference.graphs.nodes import BOOL, FLOAT, Node, apply, broadcast
from ridgeline.inference.graphs.rules import reductions, shapes
from ridgeline.inference.graphs.rules.registry import listed, only_if, rule
from ridgeline.inference.graphs.sizes import Dim, equal, is_same, product, same_shape
from ridgeline.inference.packed_weight import PackedWeight

TAKE_PACKED = {"linear": 1, "addmm": 2, "embedding": 0}  # and at which argument


def _packed(weight: Node) -> PackedWeight | None:
    held = weight.graph.held[weight.facts[0]] if weight.op == "held" else None
    return held if isinstance(held, PackedWeight) else None


def _multiplied(x: Node, weight: Node, *, transposed: bool) -> Node:
    """The weight is [..., out, in], or [..., in, out] if transposed."""
    only_if(x.is_float and weight.is_float and x.ndim and weight.ndim > 1)
    N, K = weight.shape[-2:][:: -1 if transposed else 1]
    equal(x.shape[-1], K)
    if (packed := _packed(weight)) is not None:
        only_if(packed.is_whole and packed.transposed == transposed)
        return x.then("packed product", (*x.shape[:-1], N), weight.facts[0], dtype=FLOAT)
    weight = weight.swap(-1, -2) if transposed else weight
    if weight.ndim > 2:
        only_if(x.ndim > 1)
        if is_same(K, 1):
            return x * weight.swap(-1, -2)
        batch = broadcast(x.shape[:-2], weight.shape[:-2])
        x, weight = x.expand(*batch, 1, 1), weight.expand(*batch, 1, 1)
    return x.then("product", (*x.shape[:-1], N), more=[weight], dtype=FLOAT)


@rule("linear")
def linear(input: Node, weight: Node, bias: Node | None = None) -> Node:
    y = _multiplied(input, weight, transposed=False)
    return y if bias is None else y + bias


@rule("matmul mm bmm")
def matmul(a: Node, b: Node) -> Node:
    return _multiplied(a, b, transposed=True)


@rule("addmm baddbmm")
def add_product(x: Node, batch1: Node, batch2: Node, *, beta: float = 1, alpha: float = 1) -> Node:
    y = matmul(batch1, batch2) if alpha == 1 else matmul(batch1, batch2) * alpha
    return y if beta == 0 else y + (x if beta == 1 else x * beta)


@rule("einsum")
def einsum(equation: str, *operands: Any) -> Node:
    terms, _, out = equation.replace(" ", "").partition("->")
    only_if(out and "." not in equation and len(operands := listed(operands)) == 2)
    (left, right), (a, b) = terms.split(","), operands
    only_if(all(len(set(term)) == len(term) for term in (left, right)) and set(left) ^ set(right) <= set(out))
    sizes = dict(zip(left, a.shape, strict=True))
    sizes |= {axis: equal(sizes.get(axis, size), size) for axis, size in zip(right, b.shape, strict=True)}
    batch, depth = ([axis for axis in left if axis in right and (axis in out) == kept] for kept in (True, False))
    rows, columns = [axis for axis in left if axis not in right], [axis for axis in right if axis not in left]

    def matrices(x: Node, term: str, own: list[str]) -> Node:
        arranged = x.permute(*map(term.index, batch + own + depth))
        return arranged.reshape(*map(sizes.get, batch), product(map(sizes.get, own)), product(map(sizes.get, depth)))

    y = _multiplied(matrices(a, left, rows), matrices(b, right, columns), transposed=False)
    return y.reshape(*map(sizes.get, axes := batch + rows + columns)).permute(*map(axes.index, out))


@rule("grouped_mm grouped_mm_fallback")
def experts(x: Node, weights: Node, offs: Node, bias: None = None, out_dtype: None = None) -> Node:
    only_if(x.ndim == 2 and weights.ndim == 3 and bias is None)
    equal(x.shape[1], weights.shape[1]), equal(offs.shape[0], weights.shape[0])
    return x.then("product", (x.shape[0], weights.shape[2]), more=[weights.swap(1, 2), offs], dtype=FLOAT)


@rule("scaled_dot_product_attention")
def attention(
    query: Node, key: Node, value: Node, attn_mask: Node | None = None, dropout_p: float = 0.0, is_causal: bool = False,
    scale: float | None = None, enable_gqa: bool = False,
) -> Node:  # fmt: skip
    only_if(query.ndim == key.ndim == value.ndim and query.ndim in (3, 4))
    q, k, v = (t.reshape(*[1] * (4 - t.ndim), *t.shape) for t in (query, key, value))
    equal(k.shape[1], v.shape[1]), equal(k.shape[2], v.shape[2]), equal(q.shape[3], k.shape[3])
    only_if(q.shape[0] == k.shape[0] == v.shape[0] and q.shape[1] % k.shape[1] == 0)
    if same_shape(patterns.shared_heads(k).shape[:2], patterns.shared_heads(v).shape[:2]):
        k, v = patterns.shared_heads(k), patterns.shared_heads(v)
    masks = []
    if (mask := attn_mask) is not None:
        while mask.op == "expand":
            mask = mask.inputs[0]
        equal(broadcast(mask.shape, k.shape[2:3])[-1], k.shape[2])
        only_if(len(broadcast(mask.shape, (*q.shape[:3], 1))) == 4)
        masks.append((apply("WHERE", mask, 0.0, -math.inf) if mask.dtype is BOOL else mask).expand(k.shape[2]))
    scale = 1 / math.sqrt(q.shape[3]) if scale is None else float(scale)
    y = q.then("attention", (*q.shape[:3], v.shape[3]), bool(is_causal), scale, more=[k, v, *masks], dtype=FLOAT)
    return y.reshape(*y.shape[4 - query.ndim :])


# ---- Norms ----


@rule("softmax")
def softmax(x: Node, dim: int, dtype: Any = None) -> Node:
    last = x.to(FLOAT).swap(dim, -1)
    return last.then("softmax", last.shape, dtype=FLOAT).swap(dim, -1)


@rule("log_softmax")
def log_softmax(x: Node, dim: int, dtype: Any = None) -> Node:
    shifted = x - x.reduce("LARGEST", x.axis(dim))
    return shifted - apply("LOG", apply("EXP", shifted).reduce("SUM", x.axis(dim)))


def _normalised(
    op: str, x: Node, shape: Sequence[Dim], eps: float, weight: Node | None, bias: Node | None = None
) -> Node:
    width = product(map(equal, x.shape[-len(shape) :], shape))
    vectors = [x.graph.scalar(1.0).expand(width) if weight is None else weight, *([] if bias is None else [bias])]
    rows = x.reshape(*x.shape[: -len(shape)], width)
    return rows.then(op, rows.shape, float(eps), more=[v.reshape(width) for v in vectors], dtype=FLOAT).reshape(
        *x.shape
    )


@rule("layer_norm")
def layer_norm(x: Node, shape: Sequence[Dim], weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any) -> Node:
    return _normalised("layernorm", x, shape, eps, weight, bias)


@rule("rms_norm")
def rms_norm(x: Node, shape: Sequence[Dim], weight: Node | None = None, eps: float | None = None) -> Node:
    return _normalised("rmsnorm", x, shape, 2.0**-23 if eps is None else eps, weight)


def _by_channel(vector: Node, x: Node) -> Node:
    return vector.reshape(equal(vector.shape[0], x.shape[1]), *[1] * (x.ndim - 2))


@rule("group_norm")
def group_norm(x: Node, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any) -> Node:
    rows = shapes.reshape(x, x.shape[0], groups, -1)
    y = layer_norm(rows, rows.shape[2:], eps=eps).reshape(*x.shape)
    y = y if weight is None else y * _by_channel(weight, x)
    return y if bias is None else y + _by_channel(bias, x)


@rule("batch_norm")
def batch_norm(
    x: Node, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, _: float, eps: float, *__: Any
) -> Node:
    """A scale and a shift for each channel, which fold into the convolution before."""
    only_if(not training)
    weight, bias, mean, variance = (v and _by_channel(v, x) for v in (weight, bias, mean, variance))
    if (terms := x.made_by("ADD")) and same_shape(terms[0].shape, x.shape) and same_shape(terms[1].shape, mean.shape):
        x, mean = terms[0], mean - terms[1]
    scale = apply("DIV", weight or 1, apply("SQRT", variance + eps))
    return x * scale + apply("SUB", bias or 0, mean * scale)


# ---- Windows ----


class Windows(NamedTuple):
    taps: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    margins: tuple[tuple[Dim, Dim], ...]

    def sizes(self, x: Node) -> list[Dim]:
        axes = zip(x.shape[2:], *self, strict=True)
        found = [(size + sum(margin) - apart * (taps - 1) - 1) // step + 1 for size, taps, step, apart, margin in axes]
        only_if(all(size > 0 for size in found))
        return found


def _pair(value: Any) -> tuple[int, ...]:
    return (tuple(map(int, listed((value,)))) * 2)[:2]


def _windows(taps: Any, stride: Any, padding: Any, dilation: Any = 1) -> Windows:
    taps, dilation = _pair(taps), _pair(dilation)
    if isinstance(padding, str):
        spans = [apart * (count - 1) * (padding == "same") for count, apart in zip(taps, dilation, strict=True)]
        return Windows(taps, _pair(stride), dilation, tuple((span // 2, span - span // 2) for span in spans))
    return Windows(taps, _pair(stride or taps), dilation, tuple((each, each) for each in _pair(padding)))


@rule("conv2d")
def conv2d(
    input: Node, weight: Node, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Node:
    only_if(input.ndim == 4 and input.is_float)
    x, windows, (F, depth) = input, _windows(weight.shape[2:], stride, padding, dilation), map(int, weight.shape[:2])
    channels = equal(x.shape[1], depth * groups)
    if x.op == "pad" and x.inputs[1].number == 0 and not any(map(any, x.facts[0][:2])):
        margins = tuple((a + c, b + d) for (a, b), (c, d) in zip(windows.margins, x.facts[0][2:], strict=True))
        x, windows = x.inputs[0], windows._replace(margins=margins)
    B, (H, W), (u, v) = x.shape[0], windows.sizes(x), windows.taps
    if groups == channels == F and groups > 1:
        y = x.then("windows", (B, F, H, W), *windows, more=[weight.reshape(F, u * v).swap(0, 1)], dtype=FLOAT)
    elif channels < 8 and windows == _windows((u, v), (u, v), 0) and groups == 1:  # patches, as a vision transformer's
        patches = x.slice(2, 0, H * u).slice(3, 0, W * v).reshape(B, channels, H, u, W, v).permute(0, 2, 4, 1, 3, 5)
        y = linear(patches.reshape(B, H, W, depth * u * v), weight.reshape(F, depth * u * v), bias)
        return y.permute(0, 3, 1, 2)
    else:
        y = x.then("conv", (B, F, H, W), *windows, int(groups), more=[weight], dtype=FLOAT)
    return y if bias is None else y + _by_channel(bias, y)


@rule("conv1d")
def conv1d(
    input: Node, weight: Node, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Node:
    only_if(input.ndim == 3)
    stride, dilation = (1, _pair(stride)[0]), (1, _pair(dilation)[0])
    padding = padding if isinstance(padding, str) else (0, _pair(padding)[0])
    y = conv2d(shapes.unsqueeze(input, 2), shapes.unsqueeze(weight, 2), bias, stride, padding, dilation, groups)
    return shapes.squeeze(y, 2)


@rule("max_pool2d")
def max_pool(
    x: Node, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False,
    return_indices: bool = False,
) -> Node:  # fmt: skip
    only_if(x.ndim == 4 and x.is_float and not ceil_mode and not return_indices)
    windows = _windows(kernel_size, stride, padding, dilation)
    return x.then("windows", (*x.shape[:2], *windows.sizes(x)), *windows, dtype=FLOAT)


@rule("avg_pool2d")
def average_pool(
    x: Node, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Node:  # fmt: skip
    only_if(x.ndim == 4 and x.is_float and not ceil_mode and (count_include_pad or not any(_pair(padding))))
    windows = _windows(kernel_size, stride, padding)
    weights = x.graph.scalar(1 / (divisor_override or math.prod(windows.taps))).expand(
        math.prod(windows.taps), x.shape[1]
    )
    return x.then("windows", (*x.shape[:2], *windows.sizes(x)), *windows, more=[weights], dtype=FLOAT)


@rule("upsample_nearest2d")
def upsample(x: Node, output_size: Any, scale_factors: Any = None) -> Node:
    only_if(scale_factors and all(each == int(each) for each in scale_factors))
    (B, C, H, W), (u, v) = x.shape, map(int, scale_factors)
    pixels = x.permute(0, 2, 3, 1).reshape(B, H, 1, W, 1, C).expand(B, H, u, W, v, C)
    return pixels.reshape(B, H * u, W * v, C).permute(0, 3, 1, 2)


@rule("adaptive_avg_pool2d")
def adaptive_pool(x: Node, output_size: Any) -> Node:
    if (sizes := _pair(output_size)) == (1, 1):
        return reductions.mean(x, (-2, -1), True)
    only_if(all(whole % parts == 0 for whole, parts in zip(x.shape[-2:], sizes, strict=True)))
    return average_pool(x, [whole // parts for whole, parts in zip(x.shape[-2:], sizes, strict=True)])


@rule("adaptive_avg_pool1d")
def adaptive_pool1d(x: Node, output_size: Any) -> Node:
    only_if(_pair(output_size) == (1, 1))
    return reductions.mean(x, -1, True)
