"""Attention on every backend, and torch's fused transformer layers."""

from collections.abc import Callable, Sequence
from fractions import Fraction

from msgspec.structs import replace

from ridgeline.cost.registry import builtin
from ridgeline.cost.traffic import Cost, Unknown, broadcast, leading, moves
from ridgeline.records import Arg, Op, Tensor
from ridgeline.records.contractions import AttentionSize

SOFTMAX_FLOPS = 5  # a score: maximum, subtract, exp, sum, scale
MATH_BACKWARD = "aten::_scaled_dot_product_attention_math_backward"  # our name for the ops that make it up
# Our names for the calls that `masked` costs from q, k, v and the number of pairs that aren't masked.
BIASED, FLEX, JAGGED = HINTED = (
    "bias::scaled_dot_product_attention",
    "higher_order::flex_attention",
    "nested::scaled_dot_product_attention",
)


def below(queries: int, keys: int, diagonal: int) -> int:
    """The pairs (i, j) with j <= i + diagonal."""

    def ramp(rows: int) -> int:  # the sum of min(n, keys) for n from 1 to `rows`
        rising = min(max(rows, 0), keys)
        return rising * (rising + 1) // 2 + max(rows - keys, 0) * keys

    return ramp(queries + diagonal) - ramp(diagonal)


def pairs(queries: int, keys: int, *, left: int = -1, right: int = -1, lower_right: bool = True) -> int:
    """Query-key pairs within a band around the diagonal. A negative side is unbounded, and causal is `right=0`."""
    diagonal = keys - queries if lower_right else 0
    up_to = below(queries, keys, diagonal + right) if right >= 0 else queries * keys
    return up_to - (below(queries, keys, diagonal - left - 1) if left >= 0 else 0)


def unmasked_share(op: Op) -> Fraction | None:
    """Of a call to `scaled_dot_product_attention` or its unfused form. None if nothing is known to be masked."""
    match op.args:
        case [Tensor() as q, Tensor() as k, _, int(unmasked)] if op.name in (BIASED, FLEX) and unmasked:
            return Fraction(unmasked, leading(q) * k.shape[-2])
        case [Tensor() as q, Tensor() as k, _, _, _, True, *_] if min(q.ndim, k.ndim) > 1 and q.shape[-2] * k.shape[-2]:
            sizes = q.shape[-2], k.shape[-2]
            return Fraction(pairs(*sizes, right=0, lower_right=False), sizes[0] * sizes[1])
    return None


def over_pairs(
    q: Tensor, others: Sequence[Arg], out: Tensor, unmasked: int, *, kv_heads: int, queries: float, keys: float
) -> Cost:
    """Two products for each pair that isn't masked: one as wide as a key, and one as wide as a value.

    `others` are the keys, the values and any mask. `kv_heads` counts those of every sequence.
    """
    rows, width, sizes = leading(out), q.shape[-1] + out.shape[-1], []
    if unmasked:
        has_mask = any(isinstance(mask, Tensor) for mask in others[2:])
        sizes = [AttentionSize(kv_heads, rows / (kv_heads * queries), queries, keys, unmasked / rows, width, has_mask)]
    flops, softmax = 2 * unmasked * width, SOFTMAX_FLOPS * unmasked
    return moves((q, *others), (out,), matmul_flops=flops, flops=softmax, dtype=q.dtype, contractions=sizes)


def backward_of(forward: Cost, inputs: Sequence[Tensor], grad: Arg = None) -> Cost:
    """Four products to the forward's two. Recomputing the scores is not useful work."""
    return moves(
        (*forward.reads, grad or forward.writes[0]),
        (t.like() for t in inputs),
        matmul_flops=2 * forward.matmul_flops,
        flops=forward.flops - forward.matmul_flops,
        dtype=forward.dtype,
        contractions=(replace(size, backward=True) for size in forward.contractions),
    )


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Arg, causal: Arg, *, lower_right: bool = False) -> Cost:
    if causal is None:
        raise Unknown
    # Broadcasting takes the larger head count, which is the queries' when heads are grouped.
    out = q.like((*broadcast(q.shape[:-2], k.shape[:-2]), q.shape[-2], v.shape[-1]))
    kv_heads, queries, keys = leading(k, 2), q.shape[-2], k.shape[-2]
    each = pairs(queries, keys, right=0 if causal else -1, lower_right=lower_right)
    if causal and keys > queries and not lower_right:  # no query looks at the keys beyond the last query's position
        k, v = (t.part(leading(t, 2) * queries * t.shape[-1]) for t in (k, v))
    return over_pairs(q, (k, v, mask), out, leading(out, 2) * each, kv_heads=kv_heads, queries=queries, keys=keys)


def _formula(mask_at: int | None, causal_at: int, *, backward: bool) -> Callable[..., Cost]:
    """FlashAttention on a GPU, the one backend that takes no mask, aligns a causal one bottom right."""

    def formula(*args: Tensor) -> Cost:
        q, k, v = args[backward : backward + 3]
        mask = None if mask_at is None else args[mask_at]
        forward = attention(q, k, v, mask, args[causal_at], lower_right=mask_at is None)
        return backward_of(forward, (q, k, v), args[0]) if backward else forward

    return formula


# Where each backend's schema has the mask and the causal flag.
for name, mask_at, causal_at in (
    ("scaled_dot_product_attention", 3, 5),
    ("_scaled_dot_product_attention_math", 3, 5),
    ("_scaled_dot_product_attention_math_for_mps", 3, 5),
    ("_scaled_dot_product_fused_attention_overrideable", 3, 5),
    ("_scaled_dot_product_flash_attention", None, 4),
    ("_scaled_dot_product_flash_attention_for_cpu", 5, 4),
    ("_scaled_dot_product_efficient_attention", 3, 6),
    ("_scaled_dot_product_cudnn_attention", 3, 6),
    ("_scaled_dot_product_flash_attention_backward", None, 11),
    ("_scaled_dot_product_flash_attention_for_cpu_backward", 8, 7),
    ("_scaled_dot_product_efficient_attention_backward", 4, 11),
    ("_scaled_dot_product_cudnn_attention_backward", 8, 14),
    ("_scaled_dot_product_fused_attention_overrideable_backward", 4, 13),
):
    builtin("attention", name)(_formula(mask_at, causal_at, backward=name.endswith("backward")))


@builtin("attention", MATH_BACKWARD)
def math_backward(q: Tensor, k: Tensor, v: Tensor, mask: Arg, dropout: Arg, causal: Arg) -> Cost:
    """Takes the forward call's arguments."""
    return backward_of(attention(q, k, v, mask, causal), (q, k, v))


@builtin("attention", "_native_multi_head_attention", last_resort=True)
def multi_head_attention(q: Tensor, k: Tensor, v: Tensor, width: int, heads: int, *, op: Op) -> Cost:
    projections = 2 * width * width * (2 * leading(q) + leading(k) + leading(v))
    pairs = leading(q) * k.shape[-2]
    return moves(
        op.tensors(),
        (q.like(),),
        matmul_flops=projections + 4 * pairs * width,
        flops=SOFTMAX_FLOPS * pairs * heads + 4 * q.numel(),
        dtype=q.dtype,
    )


@builtin("attention", "_transformer_encoder_layer_fwd", last_resort=True)
def encoder_layer(x: Tensor, width: int, heads: int, *rest: Tensor, op: Op) -> Cost:
    attend = multi_head_attention(x, x, x, width, heads, op=op)
    hidden = rest[11].shape[0]  # ffn_weight_1
    return moves(
        attend.reads,
        attend.writes,
        matmul_flops=attend.matmul_flops + 4 * x.numel() * hidden,
        # Two layer norms, two residuals and a bias; then the hidden layer's bias and activation.
        flops=attend.flops - attend.matmul_flops + 17 * x.numel() + 2 * leading(x) * hidden,
        dtype=x.dtype,
    )
