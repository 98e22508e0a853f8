"""The kernels that a fused serving engine runs on one GPU for a step of a decoder. Counts of tokens may be arrays."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ridgeline.forecast import experts
from ridgeline.forecast.decoder import Attention, Decoder, Deployment, Linear
from ridgeline.forecast.gpu_kernels import Number
from ridgeline.records import OpGroup
from ridgeline.records.contractions import AttentionSize, Contraction, MatmulSize

CONTRACTIONS = ("matmul", "attention", "mixing")
STATE = "recurrent state"
LINEAR, EXPERTS, PREFILL, DECODE = "aten::linear", "aten::_grouped_mm", "prefill", "decode"


class Kernel(NamedTuple):
    """The figures are one call's."""

    op: str
    family: str
    dtype: str
    calls: int
    flops: Number
    fresh: Number  # bytes
    persistent: Number = 0
    size: Contraction | None = None
    variant: str = ""  # narrow, weight-only or latent

    def group(self) -> OpGroup:
        return OpGroup(
            op="attention" if self.family == "attention" else self.op,
            family=self.family,
            dtype=self.dtype,
            calls=self.calls,
            flops=self.calls * round(self.flops),
            matmul_flops=self.calls * round(self.flops) if self.family in CONTRACTIONS else 0,
            bytes=self.calls * round(self.fresh + self.persistent),
            persistent_bytes=self.calls * round(self.persistent),
            contractions=[self.size] if self.size else [],
        )


def linear(model: Decoder, layer: Linear, how: Deployment, tokens: Number, evenness: float = experts.EVEN) -> Kernel:
    """A layer that writes to the residual stream is split by its depth, and any other by its outputs."""
    op, parts, touched, rows = LINEAR, how.sharing(model, layer), 1, tokens * layer.rows_a_token
    if layer.experts > 1:
        op, parts = EXPERTS, parts // how.expert_ranks
        touched, rows = experts.busiest_rank(tokens, layer.rows_a_token, layer.experts, how.expert_ranks, evenness)
    n, k = layer.n, layer.k
    n, k = (n, math.ceil(k / parts)) if n == model.hidden else (math.ceil(n / parts), k)
    dtype, stored, batch = how.arithmetic(layer), touched * n * k * how.weight_item_bytes(layer), np.maximum(1, touched)
    variant = "" if not how.is_quantised(layer) else "weight-only" if dtype == how.dtype else "narrow"
    size = MatmulSize(batch, np.maximum(1, rows / batch), n, k)
    return Kernel(
        op, "matmul", dtype, layer.calls, 2 * rows * n * k, rows * (n + k) * how.item_bytes, stored, size, variant
    )


def attention(layer: Attention, how: Deployment, batch: Number, queries: int, context: int) -> Kernel:
    """Of the last `queries` tokens of each sequence."""
    heads, kv_heads = math.ceil(layer.heads / how.devices), math.ceil(layer.kv_heads / how.devices)
    if queries == 1:
        pairs = keys = sum(span.keys(context) for span in layer.spans)
    else:
        pairs = sum(span.pairs(context) - span.pairs(context - queries) for span in layer.spans)
        keys = sum(context // span.stride for span in layer.spans)
    width = (queries == 1 and layer.latent_width) or layer.width
    cache_bytes = batch * kv_heads * keys * layer.read * how.kv_item_bytes()
    fresh = batch * heads * queries * width * how.item_bytes
    if queries >= keys:  # the prompt's own keys, which were just written
        cache_bytes, fresh = 0, fresh + cache_bytes
    size = AttentionSize(batch * kv_heads, max(1, heads / kv_heads), queries, keys, pairs / queries, width)
    flops, op = 2 * batch * heads * pairs * width, DECODE if queries == 1 else PREFILL
    variant = "latent" * bool(layer.latent_width)
    return Kernel(op, "attention", how.dtype, layer.calls, flops, fresh, cache_bytes, size, variant)


def passes(model: Decoder, how: Deployment, sequences: Number, tokens: Number) -> Iterator[Kernel]:
    inner = sum(e.calls * e.k * e.rows_a_token for e in model.linears if e.n == model.hidden) / model.layers
    stream, inner = tokens * model.hidden, tokens * inner / how.devices
    # A norm is fused with the residual before it. The rotary embedding and the activation share what lies within.
    yield Kernel("norm", "norm", how.dtype, 2 * model.layers + 1, 5 * stream, 4 * stream * how.item_bytes)
    yield Kernel("activation", "pointwise", how.dtype, 2 * model.layers, 2 * inner, 1.5 * inner * how.item_bytes)
    for state in model.states:  # read and written once a step, however many tokens that has
        nbytes = 2 * sequences * state.elements * how.state_item_bytes(state) / how.devices
        yield Kernel("recurrence", STATE, how.dtype, state.calls, tokens * state.flops / how.devices, 0, nbytes)
    if model.mixing_flops:  # fused with the kernels above, which have its traffic
        yield Kernel("mixing", "mixing", how.dtype, 1, tokens * model.mixing_flops / how.devices, 0)


def kernels(model: Decoder, how: Deployment, batch: int, queries: int, context: int) -> Iterator[OpGroup]:
    """For like sequences. `queries` is 1 to decode, or `context` to prefill. `context` counts the new token."""
    tokens = batch * queries
    found = [linear(model, e, how, batch if e.head or e.last_token_only else tokens) for e in model.linears]
    found += [attention(layer, how, batch, queries, context) for layer in model.attention]
    return (kernel.group() for kernel in (*found, *passes(model, how, batch, tokens)))
