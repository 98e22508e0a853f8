"""Attention on every backend, and torch's fused transformer layers."""

from collections.abc import Callable

from ridgeline.cost.registry import builtin
from ridgeline.cost.traffic import Cost, Unknown, broadcast, leading, moves
from ridgeline.records import Arg, Op, Tensor

SOFTMAX_FLOPS = 5  # a score: maximum, subtract, exp, sum, scale
MATH_BACKWARD = "aten::_scaled_dot_product_attention_math_backward"  # our name for the ops that make it up


def _scores(q: Tensor, k: Tensor, causal: Arg) -> int:
    """Query-key pairs that aren't masked. A causal mask is aligned top left, as torch's is."""
    if causal is None:
        raise Unknown
    queries, keys = q.shape[-2], k.shape[-2]
    pairs = queries * keys
    if causal:
        diagonal = min(queries, keys)
        pairs = diagonal * (diagonal + 1) // 2 + (queries - diagonal) * keys
    return leading(_output(q, k, k), 2) * pairs


def _output(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    # Broadcasting takes the larger head count, which is the queries' when heads are grouped.
    return q.like((*broadcast(q.shape[:-2], k.shape[:-2]), q.shape[-2], v.shape[-1]))


def _seen(t: Tensor, q: Tensor, causal: Arg) -> Tensor:
    """No query looks at the keys beyond the last query's position."""
    return t.part(leading(t, 2) * q.shape[-2] * t.shape[-1]) if causal and t.shape[-2] > q.shape[-2] else t


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Arg, causal: Arg) -> Cost:
    scores = _scores(q, k, causal)
    return moves(
        (q, _seen(k, q, causal), _seen(v, q, causal), mask),
        (_output(q, k, v),),
        matmul_flops=2 * scores * (q.shape[-1] + v.shape[-1]),
        flops=SOFTMAX_FLOPS * scores,
        dtype=q.dtype,
    )


def attention_backward(q: Tensor, k: Tensor, v: Tensor, mask: Arg, causal: Arg, grad: Arg = None) -> Cost:
    """Four products to the forward's two. Recomputing the scores is not useful work."""
    forward = attention(q, k, v, mask, causal)
    return moves(
        (*forward.reads, grad or _output(q, k, v)),
        (q.like(), k.like(), v.like()),
        matmul_flops=2 * forward.matmul_flops,
        flops=forward.flops - forward.matmul_flops,
        dtype=q.dtype,
    )


def _formula(mask_at: int | None, causal_at: int, *, backward: bool) -> Callable[..., Cost]:
    def formula(*args: Tensor) -> Cost:
        mask = None if mask_at is None else args[mask_at]
        if backward:
            return attention_backward(args[1], args[2], args[3], mask, args[causal_at], args[0])
        return attention(args[0], args[1], args[2], mask, args[causal_at])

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
    return attention_backward(q, k, v, mask, causal)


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
