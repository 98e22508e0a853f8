"""Lowers products, convolutions and attention."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ridgeline.inference.graphs.nodes import FLOAT, Node
from ridgeline.inference.graphs.rules.layers import Windows
from ridgeline.inference.graphs.sizes import Dim, now, product
from ridgeline.inference.packed_weight import PackedWeight
from ridgeline.inference.plans import epilogues, moves
from ridgeline.inference.plans.epilogues import CHANNELS_LAST, Epilogue
from ridgeline.inference.plans.lowering import Lowering, held, lowers, type_of
from ridgeline.inference.plans.views import View, dense_strides, fresh, merged
from ridgeline.kernels import steps
from ridgeline.kernels.ops.linear import packing

IN_PLACE, ATTENTION = ("linear/streamed.c", "linear_step"), ("attention/flash.c", "attention_step")
DIRECT, WINOGRAD = ("conv/direct.c", "direct_step"), ("conv/winograd.c", "winograd_step")
WINDOWS = "conv/depthwise.c", "windows_step"
MIN_WINOGRAD_PIXELS = 36  # with fewer, transforming the filters costs more than it saves
FEW_CHANNELS = 8
FEW_QUERIES = 4  # these read 16-bit keys and values as they are. For more, widening them once is cheaper


def _packed_of(lowering: Lowering, node: Node) -> packing.Packed:
    weight = lowering.graph.held[node.facts[0]]
    assert isinstance(weight, PackedWeight)
    return weight.packed()


def fuse(lowering: Lowering) -> None:
    """Later products choose first: of two that are added, only the later has the other's result."""
    for node in reversed(lowering.nodes):
        if emit := EMITTERS.get(node.op):
            has_scales = node.op == "packed product" and _packed_of(lowering, node)._scales is not None
            epilogue = epilogues.following(lowering, node, may_scale=not has_scales)
            lowering.instead[epilogue.last] = partial(emit, lowering, node, epilogue)


def _matrix(lowering: Lowering, x: Node) -> tuple[View, dict[str, Any]]:
    """All of its rows, a constant apart."""
    shape = product(x.shape[:-1]), x.shape[-1]
    view = None if lowering.is_pending(x) else lowering.rows(x).reshape(shape)
    view = view or lowering.dense(x)._replace(shape=shape, strides=dense_strides(shape))
    return view, {"x": view, "M": shape[0], "K": shape[1], "x_row": view.strides[0], "batches": (1, 1)}


def _weight(w: View) -> dict[str, Any]:
    w_out, w_in = (w.strides[-2], 1) if w.runs_along(-1) else (1, w.strides[-1])
    return {"w": w, "type": type_of(w), "w_out": w_out, "w_in": w_in}


def _multiply(lowering: Lowering, kernel: Any, epilogue: Epilogue, N: Dim, **arguments: Any) -> View:
    y = epilogue.output()
    arguments = {"y": y, "N": N, "y_row": N} | epilogue.arguments(lowering) | arguments
    depth = arguments["K"] * product(arguments.get("taps", ()))
    lowering.add(kernel, y, work=(product(y.shape) + 8 * N) * depth, **arguments)
    return y


def _packed_product(lowering: Lowering, node: Node, epilogue: Epilogue) -> View:
    packed = _packed_of(lowering, node)
    scales = {} if packed._scales is None else {"epilogue__scales": held(packed._scales)}
    kernel, rows = (packing.source(packed.dtype), "linear_step"), _matrix(lowering, node.inputs[0])[1]
    return _multiply(lowering, kernel, epilogue, node.shape[-1], w=held(packed._panels), **rows, **scales)


def _product(lowering: Lowering, node: Node, epilogue: Epilogue) -> View:
    (x_node, w_node, *ends), N = node.inputs, node.shape[-1]
    w = lowering.view(w_node)
    w = w if w.runs_along(-1) or w.runs_along(-2) else lowering.dense(w_node)
    if w_node.ndim == 2 or ends:
        arguments = _matrix(lowering, x_node)[1]
        if ends:
            arguments |= {"batches": (1, w.shape[0]), "w_batch": (0, w.strides[0])}
            arguments["ends"] = lowering.dense(ends[0], dtype=torch.int32)
        elif not w.runs_along(-1):
            rows, parts = (steps.constant(IN_PLACE[0], name) for name in ("MAX_STREAMED_ROWS", "MAX_DEPTH_PARTS"))
            arguments["partial_sums"] = fresh((parts - 1, rows, N))
        return _multiply(lowering, IN_PLACE, epilogue, N, **arguments, **_weight(w))
    x, y_strides = lowering.rows(x_node), dense_strides(node.shape)[:-2]
    if len(merged(node.shape[:-2], [x.strides[:-2], w.strides[:-2]])) > 2:
        x, w = lowering.dense(x_node), lowering.dense(w_node)
    axes = [(1, (0, 0, 0))] * 2 + merged(node.shape[:-2], [x.strides[:-2], w.strides[:-2], y_strides])
    batches, strides = zip(*axes[-2:], strict=True)
    arguments = dict(zip(("x_batch", "w_batch", "y_batch"), zip(*strides, strict=True), strict=True))
    arguments |= {"x": x, "M": x.shape[-2], "K": x.shape[-1], "x_row": x.strides[-2], "batches": batches}
    return _multiply(lowering, IN_PLACE, epilogue, N, **arguments, **_weight(w))


def _conv(lowering: Lowering, node: Node, epilogue: Epilogue) -> View:
    (source, weight), windows, groups = node.inputs, Windows(*node.facts[:-1]), node.facts[-1]
    (B, F, H, W), (_, C, u, v), w = node.shape, map(int, weight.shape), lowering.view(weight)
    is_plain = groups == 1 and windows.stride == windows.dilation == (1, 1)
    has_margins = any(each for margin in windows.margins for each in margin)
    if not (w.is_dense() or w.is_dense(CHANNELS_LAST)):
        w = lowering.dense(weight, dtype=w.dtype)
    is_winograd = (
        is_plain and (u, v) == (3, 3) and C % 16 == 0 and w.is_dense() and now(B * H * W) >= MIN_WINOGRAD_PIXELS
    )
    if has_margins and not is_winograd:
        x = moves.padded(
            lowering, source, ((0, 0), (0, 0), *windows.margins), lowering.graph.scalar(0.0), CHANNELS_LAST
        )
    else:
        x = lowering.dense(source, CHANNELS_LAST)
    image, _, down, across = x.strides
    arguments = {"x": x, "M": B * H * W, "K": C, "x_row": across * windows.stride[1], "w": w, "type": type_of(w)}
    arguments |= {"w_out": C * u * v, "w_in": u * v if w.is_dense() else 1, "batches": (1, groups)}
    if is_plain and u * v == 1 and not has_margins:
        return _multiply(lowering, IN_PLACE, epilogue, F, **arguments)
    if C < FEW_CHANNELS and groups == windows.dilation[1] == 1:  # a window's row is one run, and counts as the channels
        w, C, v = lowering.dense(weight, (0, 3, 1, 2)), C * v, 1
        arguments |= {"w": w, "type": type_of(w), "K": C, "w_in": u}
    each = F // groups
    geometry = {"height": H, "width": W, "x_image": image, "x_down": down * windows.stride[0], "taps": (u, v)}
    geometry |= {"x_tap": (down * windows.dilation[0], across * windows.dilation[1]), "extent": x.shape[2:]}
    geometry |= {"padding": [margin[0] for margin in windows.margins], "column_batch": each}
    geometry |= {"x_batch": (0, C), "y_batch": (0, each), "w_batch": (0, each * C * u * v)}
    return _multiply(lowering, WINOGRAD if is_winograd else DIRECT, epilogue, each, y_row=F, **geometry, **arguments)


def _windows(lowering: Lowering, node: Node, epilogue: Epilogue) -> View:
    x, windows, y = lowering.dense(node.inputs[0], CHANNELS_LAST), Windows(*node.facts), epilogue.output()
    lowering.add(
        WINDOWS, y, work=product(y.shape) * product(windows.taps), y=y, x=x,
        w=lowering.dense(node.inputs[1]) if node.inputs[1:] else None, images=y.shape[0], C=y.shape[1],
        sizes=y.shape[2:], extent=x.shape[2:], taps=windows.taps, stride=windows.stride, dilation=windows.dilation,
        padding=[margin[0] for margin in windows.margins], **epilogue.arguments(lowering),
    )  # fmt: skip
    return y


EMITTERS: dict[str, Callable[[Lowering, Node, Epilogue], View]] = {
    "product": _product,
    "packed product": _packed_product,
    "conv": _conv,
    "windows": _windows,
}


@lowers("attention")
def _attention(lowering: Lowering, node: Node) -> View:
    (query, key, value, *masks), (causal, scale), (B, H, Tq, Dv) = node.inputs, node.facts, node.shape
    is_few = now(Tq) <= FEW_QUERIES and lowering.view(key).dtype is lowering.view(value).dtype
    is_few = is_few and (lowering.view(key).dtype is FLOAT or Tq <= FEW_QUERIES)
    k, v = (lowering.rows(each, as_stored=is_few) for each in (key, value))
    if k.dtype is not v.dtype:
        k, v = lowering.rows(key), lowering.rows(value)
    (_, groups, Tk, D), y = k.shape, fresh(node.shape, order=(0, 2, 1, 3))
    arrays = {"out": y, "q": lowering.rows(query), "k": k, "v": v}
    if masks:
        arrays["mask"] = lowering.rows(masks[0]).expand((B, H, Tq, Tk))
    arguments: dict[str, Any] = {"B": B, "H": H, "group": H // groups, "Tq": Tq, "Tk": Tk, "D": D, "Dv": Dv}
    for name, view in arrays.items():
        arguments |= {
            f"{name}__{part}": each
            for part, each in zip(("at", "batch", "head", "row"), (view, *view.strides), strict=False)
        }
    lowering.add(
        ATTENTION, y, work=2 * product(y.shape) * Tk, causal=int(causal), type=type_of(k), scale=scale, **arguments
    )
    return y
