"""Ridgeline's own kernels. A kernel takes its output last, and counts as the torch op that it stands in for."""

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules import attention, normalisation
from ridgeline.cost.rules.matmul import contraction, size_of
from ridgeline.cost.traffic import Cost, moves, same_arithmetic
from ridgeline.records import Arg, Op, Tensor

PREFIX = "ridgeline::"
GELU_FLOPS = 5


def operands(op: Op) -> list[Tensor]:
    """As the caller passed them: without the output, and with a packed weight in its own shape."""
    match op.name, op.args:
        case "ridgeline::linear", [Tensor() as x, Tensor() as panels, *_, bias, _, Tensor() as out]:
            weight = Tensor((out.shape[-1], x.shape[-1]), panels.dtype)
            return [x, weight, *([bias] if isinstance(bias, Tensor) else [])]
        case "ridgeline::matmul", _:
            return op.tensors()[:2]
        case "ridgeline::routed" | "ridgeline::clear", _:
            return list(op.tensors())
    return list(op.tensors()[:-1])


@builtin("matmul", "ridgeline::matmul")
def matmul(a: Tensor, b: Tensor, out: Tensor, bias: Arg = None, add: Arg = False) -> Cost:
    """Only the trainer passes the last two, and never both."""
    return contraction(a, b, out, a.shape[-1], out if add else bias)


@builtin("matmul", "ridgeline::linear")
def linear(x: Tensor, panels: Tensor, *rest: Arg) -> Cost:
    """The arithmetic is fp32 however the weights are stored. The last panel's padding is no compulsory traffic."""
    *extras, out = (t for t in rest if isinstance(t, Tensor))  # any scales and bias
    depth, columns = x.shape[-1], out.shape[-1]
    vectors = [t.part(columns) for t in extras]
    return moves(
        (x, panels.part(columns * depth), *vectors),
        (out,),
        matmul_flops=2 * out.numel() * depth,
        flops=len(vectors) * out.numel(),
        dtype=x.dtype,
        contractions=[size_of(out, depth)],
    )


@builtin("matmul", "ridgeline::routed", last_resort=True)
def routed(x: Tensor, weight: Tensor, bias: Arg, transposed: Arg) -> Cost:
    """An accelerated linear layer in a compiled graph. The backend's op shows inside it."""
    return contraction(x, weight, x.like((*x.shape[:-1], weight.shape[bool(transposed)])), x.shape[-1], bias)


@builtin("copy", "mkldnn::_reorder_linear_weight")
def lay_out(weight: Tensor) -> Cost:
    """As oneDNN reads it."""
    return moves((weight,), (weight.like(),))


@builtin("attention", "ridgeline::attention")
def flash_attention(q: Tensor, k: Tensor, v: Tensor, causal: Arg, scale: Arg, out: Tensor) -> Cost:
    cost = attention.attention(q, k, v, None, causal)
    return same_arithmetic(cost, cost.reads, (out,))


@builtin("softmax", "ridgeline::softmax")
def softmax(x: Tensor, out: Tensor) -> Cost:
    return moves((x,), (out,), flops=attention.SOFTMAX_FLOPS * x.numel())


@builtin("norm", "ridgeline::layernorm")
def layernorm(x: Tensor, weight: Arg, bias: Arg, eps: Arg, out: Tensor) -> Cost:
    return moves((x, weight, bias), (out,), flops=normalisation.NORM_FLOPS * x.numel())


@builtin("norm", "ridgeline::rmsnorm")
def rmsnorm(x: Tensor, weight: Tensor, eps: Arg, out: Tensor) -> Cost:
    return moves((x, weight), (out,), flops=normalisation.RMS_FLOPS * x.numel())


@builtin("pointwise", "ridgeline::rotary")
def rotary(x: Tensor, cos: Tensor, sin: Tensor, out: Tensor) -> Cost:
    return moves((x, cos, sin), (out,), flops=3 * x.numel())


@builtin("pointwise", "ridgeline::gelu")
def gelu(x: Tensor, tanh: Arg, out: Tensor) -> Cost:
    return moves((x,), (out,), flops=GELU_FLOPS * x.numel())


@builtin("pointwise", "ridgeline::add_relu")
def add_relu(x: Tensor, y: Tensor, out: Tensor) -> Cost:
    return moves((x, y), (out,), flops=2 * out.numel())


@builtin("pooling", "ridgeline::maxpool2d")
def maxpool2d(x: Tensor, size: int, out: Tensor) -> Cost:
    covered = out.numel() * size * size
    return moves((x.part(covered),), (out,), flops=covered)
