"""The trainer's kernels, with their arguments as `gpt2.kernel_set` orders them, but for the ladders' own."""

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules import attention, movement, normalisation, optimizers, own
from ridgeline.cost.traffic import Cost, moves, same_arithmetic
from ridgeline.records import Arg, Tensor

own.per_element("pointwise", "ridgeline::gelu_backward", flops=2 * own.GELU_FLOPS)
own.per_element("pointwise", "ridgeline::residual", flops=1)
builtin("fill", "ridgeline::clear")(movement.fill)


@builtin("gather", "ridgeline::embedding")
def embedding(tokens: Tensor, words: Tensor, positions: Tensor, out: Tensor) -> Cost:
    used = words.part(out.numel()), positions.part(out.numel() // tokens.shape[0])
    return moves((tokens, *used), (out,), flops=out.numel())


@builtin("gather", "ridgeline::embedding_backward")
def embedding_backward(dout: Tensor, tokens: Tensor, dwords: Tensor, dpositions: Tensor) -> Cost:
    used = dwords.part(dout.numel()), dpositions.part(dout.numel() // tokens.shape[0])
    return moves((dout, tokens, *used), used, flops=2 * dout.numel())


@builtin("norm", "ridgeline::layernorm_backward")
def layernorm_backward(
    dout: Tensor, x: Tensor, weight: Tensor, eps: Arg, skip: Arg, dweight: Tensor, dbias: Tensor, dx: Tensor
) -> Cost:
    flops = (2 * normalisation.NORM_FLOPS + isinstance(skip, Tensor)) * x.numel()
    return moves((dout, x, weight, skip, dweight, dbias), (dweight, dbias, dx), flops=flops)


@builtin("reduction", "ridgeline::bias_backward")
def bias_backward(dout: Tensor, dbias: Tensor) -> Cost:
    return moves((dout, dbias), (dbias,), flops=dout.numel())


def _heads(log_sums: Tensor, out: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return (out.like((*log_sums.shape, out.shape[1] // log_sums.shape[1])),) * 3


@builtin("attention", "ridgeline::self_attention")
def self_attention(qkv: Tensor, scale: Arg, log_sums: Tensor, out: Tensor) -> Cost:
    return same_arithmetic(attention.attention(*_heads(log_sums, out), None, True), (qkv,), (log_sums, out))


@builtin("attention", "ridgeline::self_attention_backward")
def self_attention_backward(dout: Tensor, qkv: Tensor, out: Tensor, log_sums: Tensor, scale: Arg, dqkv: Tensor) -> Cost:
    cost = attention.math_backward(*_heads(log_sums, out), mask=None, dropout=0, causal=True)
    return same_arithmetic(cost, (dout, qkv, out, log_sums), (dqkv,))


@builtin("softmax", "ridgeline::cross_entropy")
def cross_entropy(logits: Tensor, targets: Tensor, scale: Arg, losses: Tensor) -> Cost:
    return moves((logits, targets), (logits, losses), flops=attention.SOFTMAX_FLOPS * logits.numel())


@builtin("reduction", "ridgeline::squared_norm")
def squared_norm(x: Tensor, out: Tensor) -> Cost:
    return moves((x,), (out,), flops=2 * x.numel())


@builtin("optimizer", "ridgeline::adamw")
def adamw(weights: Tensor, gradients: Tensor, means: Tensor, squares: Tensor) -> Cost:
    return optimizers.adam([weights], [gradients], [means], [squares], [])
