"""Gives sizes to the rows of a profile that was saved without them, by costing their shapes again."""

from contextlib import suppress
from dataclasses import replace

import msgspec

from ridgeline.cost import Cost, lookup
from ridgeline.cost.calls import Call
from ridgeline.cost.residency import persistent_bytes
from ridgeline.cost.rules import attention, convolution, matmul, own
from ridgeline.cost.traffic import leading, moves
from ridgeline.records import Op, Profile, Row, Tensor


def _matmul(op: Op, flops: int, nbytes: int) -> Cost:
    """A packed weight has no shape, so its outputs come from the FLOPs. It has the bytes that the others leave."""
    x, rule = op.tensors()[0], None if op.name.startswith(own.PREFIX) else lookup(op.name)
    cost = (rule and rule.cost(op)) or matmul.linear(x, x.like((flops // (2 * x.numel()), x.shape[-1])))
    weight_bytes = max(0, nbytes - cost.reads[0].nbytes - cost.writes[0].nbytes)
    return replace(cost, reads=(x, Tensor((weight_bytes,), "uint8")))


def _looks_transposed(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    """With no bias, only its even filters tell it from a grouped convolution that keeps the channels."""
    if x.shape[1] % weight.shape[1] or bias:
        return not bias or bias.shape[0] != weight.shape[0]
    return weight.shape[0] == x.shape[1] > weight.shape[1] and not any(taps % 2 for taps in weight.shape[2:])


def _convolution(op: Op, flops: int) -> Cost:
    """A backward call that did one product is taken to be a first layer's, which needs only the weight's gradient."""
    if backward := "backward" in op.name:
        out, x, weight = op.tensors()[:3]
        x, out = (out, x) if "cudnn" in op.name or "miopen" in op.name else (x, out)
        transposed = out.shape[1] != weight.shape[0] or out.shape[-1] >= 2 * x.shape[-1] > weight.shape[-1]
    else:
        x, weight = op.tensors()[:2]
        transposed = flops == 2 * x.numel() * weight.numel() // weight.shape[0] and _looks_transposed(*op.tensors()[:3])
        out = x.like((flops // (2 * weight.numel()), weight.shape[transposed]))
    size = convolution.product_of(x, weight, out, transposed)
    sizes = size.gradients()[-round(flops / size.flops) :] if backward else (size,)
    return moves((x, weight), matmul_flops=flops, contractions=sizes)


def _attention(op: Op, flops: int) -> Cost:
    """A backend's own backward op has the gradient before q, k and v, and the output and log-sums after them."""
    backward = op.name.endswith("backward")
    fused = backward and "math" not in op.name
    q, k, v, *rest = [t for t in op.tensors() if t.ndim > 1][fused:]
    out, pairs = q.like((*q.shape[:-1], v.shape[-1])), flops // (2 * (1 + backward) * (q.shape[-1] + v.shape[-1]))
    lengths = {"kv_heads": leading(k, 2), "queries": q.shape[-2], "keys": k.shape[-2]}
    cost = attention.over_pairs(q, (k, v, *rest[2 * fused :]), out, pairs, **lengths)
    return attention.backward_of(cost, (q, k, v)) if backward else cost


def _sized(row: Row) -> Row:
    if row.persistent_bytes is not None or row.bytes is None or row.calls < 1:
        return row
    dtype, flops = (row.dtype or "fp32").replace("tf32", "fp32"), (row.matmul_flops or 0) // row.calls
    op = Op(row.op, 0, 0, [Tensor(tuple(shape), dtype) for shape in row.shapes or ()])
    cost = Cost(bytes=row.bytes // row.calls)
    with suppress(ValueError, LookupError, ArithmeticError):  # shapes that don't tell, as a sparse product's
        if row.family == "matmul":
            cost = _matmul(op, flops, cost.bytes)
        elif row.family == "convolution":
            cost = _convolution(op, flops)
        elif "scaled_dot" in row.op or row.op == "ridgeline::attention":
            cost = _attention(op, flops)
    persistent = row.calls * persistent_bytes(Call(row.op, None, row.phase, row.family, cost, op))
    sizes = [size for size in cost.contractions if size.flops > 0]
    return msgspec.structs.replace(row, persistent_bytes=min(row.bytes, persistent), contractions=sizes)


def migrated(profile: Profile) -> Profile:
    return msgspec.structs.replace(profile, rows=[_sized(row) for row in profile.rows])
