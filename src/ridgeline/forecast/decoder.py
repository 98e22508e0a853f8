"""A decoder as a serving engine sees it, and the kernels that such an engine runs for one step."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ridgeline.records import Row
from ridgeline.records.ops import ITEM_BYTES

SCALES = 2 / 128  # bytes a weight, for a 16-bit scale to each group of 128
STORED_BYTES = {"int8": 1.0, "fp8": 1.0, "int4": 0.5 + SCALES, "fp4": 0.5 + 1 / 16}  # fp4 has a byte to each 16


class Linear(NamedTuple):
    """Those that read the same input, such as q, k and v, are one."""

    n: int
    k: int
    calls: int = 1
    experts: int = 1
    chosen: float = 1  # the rows that each token puts through it
    head: bool = False
    stored_bytes: float | None = None  # a weight, where a file has settled that
    dtype: str | None = None  # and the arithmetic's


class Cache(NamedTuple):
    """Attention layers that are alike."""

    calls: int
    heads: int
    kv_heads: int
    width: int  # D + Dv
    kept: int  # the elements that a key-value head keeps for a token
    window: int | None = None


class Decoder(NamedTuple):
    parameters: int
    hidden: int
    layers: int
    positions: int | None
    linears: list[Linear]
    caches: list[Cache]
    state: int = 0  # the elements that recurrent layers keep for a sequence

    @property
    def active_parameters(self) -> int:
        idle = sum(
            each.calls * each.n * each.k * (each.experts - each.chosen) for each in self.linears if each.experts > 1
        )
        return self.parameters - int(idle)


class Deployment(NamedTuple):
    dtype: str
    weights: str | None = None  # None is `dtype`. Embeddings, norms and the head stay in that.
    kv: str | None = None
    devices: int = 1

    @property
    def item(self) -> int:
        return ITEM_BYTES[self.dtype]

    def weight_item(self, linear: Linear) -> float:
        return linear.stored_bytes or (self.item if linear.head else STORED_BYTES.get(self.weights or "", self.item))

    @property
    def kv_item(self) -> float:
        return STORED_BYTES.get(self.kv or "") or ITEM_BYTES[self.kv or self.dtype]


def weight_bytes(model: Decoder, how: Deployment) -> int:
    saved = sum(
        each.calls * each.experts * each.n * each.k * (how.item - how.weight_item(each)) for each in model.linears
    )
    return round(model.parameters * how.item - saved)


def kv_bytes(model: Decoder, how: Deployment, context: int) -> int:
    """Of one sequence, on all the devices. With more devices than key-value heads, those are copied."""
    kept = sum(
        each.calls
        * math.ceil(each.kv_heads / how.devices)
        * how.devices
        * each.kept
        * min(context, each.window or context)
        for each in model.caches
    )
    return round(kept * how.kv_item) + model.state * how.item


def _row(op: str, family: str, dtype: str, calls: int, shapes: list[list[int]], flops: float, nbytes: float) -> Row:
    matmul_flops = calls * round(flops) if family in ("matmul", "attention") else 0
    return Row(
        op=op,
        module=None,
        family=family,
        shapes=shapes,
        dtype=dtype,
        calls=calls,
        time_s=0,
        floor_s=None,
        recoverable_s=None,
        flops=calls * round(flops),
        matmul_flops=matmul_flops,
        bytes=calls * round(nbytes),
        bound=None,
    )


def _linear(linear: Linear, tokens: int, hidden: int, how: Deployment) -> Row:
    """A layer that writes to the residual stream is split by its depth, and any other by its outputs."""
    n, k = linear.n, linear.k
    n, k = (n, math.ceil(k / how.devices)) if n == hidden else (math.ceil(n / how.devices), k)
    m = max(1, round(tokens * linear.chosen))
    # Each token chooses its experts evenly and independently.
    touched = linear.experts * (1 - (1 - min(1, linear.chosen / linear.experts)) ** tokens)
    nbytes = touched * n * k * how.weight_item(linear) + m * (n + k) * how.item
    # Other quantised weights are widened as they load.
    dtype = linear.dtype or ("fp8" if how.weights == "fp8" and not linear.head else how.dtype)
    op, weight = (
        ("aten::_grouped_mm", [max(1, round(touched)), k, n]) if linear.experts > 1 else ("aten::linear", [n, k])
    )
    return _row(op, "matmul", dtype, linear.calls, [[m, k], weight], 2 * m * n * k, nbytes)


def _attention(cache: Cache, batch: int, queries: int, context: int, how: Deployment) -> Row:
    heads, kv_heads = math.ceil(cache.heads / how.devices), math.ceil(cache.kv_heads / how.devices)
    seen = min(context, cache.window or context)
    pairs, keys = (seen, seen) if queries == 1 else (seen * (seen + 1) // 2 + (context - seen) * seen, context)
    nbytes = batch * (kv_heads * keys * cache.kept * how.kv_item + heads * queries * cache.width * how.item)
    D, Dv = cache.width - cache.width // 2, cache.width // 2
    shapes = [[batch, heads, queries, D], [batch, kv_heads, keys, D], [batch, kv_heads, keys, Dv]]
    flops = 2 * batch * heads * pairs * cache.width
    return _row("aten::scaled_dot_product_attention", "attention", how.dtype, cache.calls, shapes, flops, nbytes)


def kernels(model: Decoder, how: Deployment, batch: int, queries: int, context: int) -> Iterator[Row]:
    """On one device. `queries` is 1 to decode, or `context` to prefill. `context` counts the new token."""
    tokens = batch * queries
    for linear in model.linears:
        yield _linear(linear, batch if linear.head else tokens, model.hidden, how)
    for cache in model.caches:
        yield _attention(cache, batch, queries, context, how)
    inner = sum(each.calls * each.k * each.chosen for each in model.linears if each.n == model.hidden) / model.layers
    stream, inner = tokens * model.hidden, tokens * inner / how.devices
    # A norm is fused with the residual before it. The rotary embedding and the activation share what lies within.
    yield _row("norm", "norm", how.dtype, 2 * model.layers + 1, [], 5 * stream, 4 * stream * how.item)
    yield _row("activation", "pointwise", how.dtype, 2 * model.layers, [], 2 * inner, 1.5 * inner * how.item)
    if model.state:
        elements = batch * model.state / how.devices
        yield _row("recurrence", "recurrence", how.dtype, 1, [], 4 * elements * queries, 2 * elements * how.item)
