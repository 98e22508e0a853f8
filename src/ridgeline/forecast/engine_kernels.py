"""The kernels that a fused serving engine runs for one step of a decoder."""

import math
from collections.abc import Iterator

from ridgeline.forecast.decoder import Attention, Decoder, Deployment, Linear
from ridgeline.records import OpGroup
from ridgeline.records.contractions import AttentionSize, Contraction, MatmulSize

CONTRACTIONS = ("matmul", "attention", "mixing")
STATE = "recurrent state"


def _kernel(
    op: str, family: str, dtype: str, calls: int, flops: float, fresh: float, persistent: float = 0, *sizes: Contraction
) -> OpGroup:
    """`fresh` and `persistent` are bytes. All the figures are one call's."""
    return OpGroup(
        op=op,
        family=family,
        dtype=dtype,
        calls=calls,
        flops=calls * round(flops),
        matmul_flops=calls * round(flops) if family in CONTRACTIONS else 0,
        bytes=calls * round(fresh + persistent),
        persistent_bytes=calls * round(persistent),
        contractions=list(sizes),
    )


def _linear(linear: Linear, tokens: int, hidden: int, how: Deployment) -> OpGroup:
    """A layer that writes to the residual stream is split by its depth, and any other by its outputs."""
    n, k = linear.n, linear.k
    n, k = (n, math.ceil(k / how.devices)) if n == hidden else (math.ceil(n / how.devices), k)
    m = max(1, round(tokens * linear.rows_a_token))
    # Each token chooses its experts evenly and independently.
    touched = linear.experts * (1 - (1 - min(1, linear.rows_a_token / linear.experts)) ** tokens)
    weight_bytes, batch = touched * n * k * how.weight_item_bytes(linear), min(m, max(1, round(touched)))
    # Other quantised weights are widened as they load.
    dtype = linear.dtype or ("fp8" if how.weights == "fp8" and not linear.head else how.dtype)
    op, size = "aten::_grouped_mm" if linear.experts > 1 else "aten::linear", MatmulSize(batch, m / batch, n, k)
    return _kernel(op, "matmul", dtype, linear.calls, 2 * m * n * k, m * (n + k) * how.item_bytes, weight_bytes, size)


def _attention(layer: Attention, batch: int, queries: int, context: int, how: Deployment) -> OpGroup:
    heads, kv_heads = math.ceil(layer.heads / how.devices), math.ceil(layer.kv_heads / how.devices)
    if queries == 1:
        pairs = keys = sum(span.keys(context) for span in layer.spans)
    else:
        pairs, keys = sum(s.pairs(context) for s in layer.spans), sum(context // s.stride for s in layer.spans)
    width = (queries == 1 and layer.latent_width) or layer.width
    cache_bytes = batch * kv_heads * keys * layer.read * how.kv_item_bytes()
    fresh = batch * heads * queries * width * how.item_bytes
    if queries >= keys:  # the prompt's own keys, which were just written
        cache_bytes, fresh = 0, fresh + cache_bytes
    size = AttentionSize(batch * kv_heads, max(1, heads / kv_heads), queries, keys, pairs / queries, width)
    flops = 2 * batch * heads * pairs * width
    return _kernel("attention", "attention", how.dtype, layer.calls, flops, fresh, cache_bytes, size)


def kernels(model: Decoder, how: Deployment, batch: int, queries: int, context: int) -> Iterator[OpGroup]:
    """On one device. `queries` is 1 to decode, or `context` to prefill. `context` counts the new token."""
    tokens = batch * queries
    for linear in model.linears:
        yield _linear(linear, batch if linear.head or linear.last_token_only else tokens, model.hidden, how)
    for layer in model.attention:
        yield _attention(layer, batch, queries, context, how)
    inner = sum(e.calls * e.k * e.rows_a_token for e in model.linears if e.n == model.hidden) / model.layers
    stream, inner = tokens * model.hidden, tokens * inner / how.devices
    # A norm is fused with the residual before it. The rotary embedding and the activation share what lies within.
    yield _kernel("norm", "norm", how.dtype, 2 * model.layers + 1, 5 * stream, 4 * stream * how.item_bytes)
    yield _kernel("activation", "pointwise", how.dtype, 2 * model.layers, 2 * inner, 1.5 * inner * how.item_bytes)
    for state in model.states:  # read and written once a step, however many tokens that has
        nbytes = 2 * batch * state.elements * how.state_item_bytes(state) / how.devices
        yield _kernel("recurrence", STATE, how.dtype, state.calls, tokens * state.flops / how.devices, 0, nbytes)
    if model.mixing_flops:  # fused with the kernels above, which have its traffic
        yield _kernel("mixing", "mixing", how.dtype, 1, tokens * model.mixing_flops / how.devices, 0)
