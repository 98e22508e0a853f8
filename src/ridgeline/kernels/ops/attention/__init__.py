"""Scaled dot-product attention."""

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules import attention
from ridgeline.cost.traffic import Cost, same_arithmetic
from ridgeline.kernels.folders import Problem
from ridgeline.records import Arg, Tensor

ATTENTION = Problem(
    formula="out[B,H,T,D] = softmax(q k^T / sqrt D) v, where query i sees keys 0 to i",
    arrays=lambda B, H, T, D: dict.fromkeys(("q", "k", "v", "out"), (B, H, T, D)),
    depth=lambda B, H, T, D: T * D,
    products=lambda B, H, T, D: B * H * T * T * D,
    starter="T, D = q.shape[-2:]\nmask = q.new_full((T, T), -torch.inf).triu(1)\n"
    "torch.matmul((q @ k.mT / D**0.5 + mask).softmax(-1), v, out=out)",
    default=(4, 12, 256, 64),
    rungs={"stored_scores.c": "all T x T scores, then the mask"},
    working_floats=lambda B, H, T, D: 4 * T * T,  # stored scores, and NumPy's
    gpu_rungs={"stored_scores.cu": "all T x T scores in memory", "flash.cu": "tiles and an online softmax"},
    gpu_shape=(8, 12, 1024, 64),
    gpu_working_floats=lambda B, H, T, D: 8 * B * H * T * T,  # every head's scores, in float64 too
    emulator_shape=(1, 2, 184, 64),
    longest_loop=lambda B, H, T, D: T + D,
)


@builtin("attention", "ridgeline::attention")
def flash_attention(q: Tensor, k: Tensor, v: Tensor, causal: Arg, scale: Arg, out: Tensor) -> Cost:
    cost = attention.attention(q, k, v, None, causal)
    return same_arithmetic(cost, cost.reads, (out,))
