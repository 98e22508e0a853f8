"""A linear layer."""

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules import own
from ridgeline.cost.rules.matmul import size_of
from ridgeline.cost.traffic import Cost, moves
from ridgeline.kernels.folders import Problem
from ridgeline.records import Arg, Op, Tensor

LINEAR = Problem(
    formula="y[M,N] = x[M,K] weight[N,K]^T + bias[N]",
    arrays=lambda M, K, N: {"x": (M, K), "weight": (N, K), "bias": (N,), "y": (M, N)},
    depth=lambda M, K, N: K,
    products=lambda M, K, N: M * K * N,
    starter="torch.addmm(bias, x, weight.T, out=y)",
    notes=(
        "The errors of bf16, int8 and int4 are those of rounding the weights. Each is checked on its rounded weights.",
    ),
    default=(1, 768, 50257),
    rungs={"naive.c": "a dot product for each output"},
)


@builtin("matmul", "ridgeline::linear")
def cost(x: Tensor, panels: Tensor, *rest: Arg) -> Cost:
    """The last panel's padding is no compulsory traffic. int4 has nine bytes for 16 weights."""
    *extras, out = (t for t in rest if isinstance(t, Tensor))  # any scales and bias
    depth, columns = x.shape[-1], out.shape[-1]
    vectors = [t.part(columns) for t in extras]
    return moves(
        (x, panels.part(columns * depth * (9 if panels.dtype == "uint8" else 16) // 16), *vectors),
        (out,),
        matmul_flops=2 * out.numel() * depth,
        flops=len(vectors) * out.numel(),
        dtype="int8" if panels.dtype in ("int8", "uint8") else x.dtype,
        contractions=[size_of(out, depth)],
    )


def _operands(op: Op) -> list[Tensor]:
    """With a packed weight in its own shape."""
    match op.args:
        case [Tensor() as x, Tensor() as panels, *_, bias, _, Tensor() as out]:
            weight = Tensor((out.shape[-1], x.shape[-1]), panels.dtype)
            return [x, weight, *([bias] if isinstance(bias, Tensor) else [])]
    return op.tensors()[:-1]


own.OPERANDS["ridgeline::linear"] = _operands
