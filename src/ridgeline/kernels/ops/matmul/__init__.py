"""A matrix product."""

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules import own
from ridgeline.cost.rules.matmul import contraction
from ridgeline.cost.traffic import Cost
from ridgeline.kernels.folders import Problem
from ridgeline.records import Arg, Tensor

MATMUL = Problem(
    aliases=("mm",),
    formula="c[M,N] = a[M,K] b[K,N]",
    arrays=lambda M, K, N: {"a": (M, K), "b": (K, N), "c": (M, N)},
    depth=lambda M, K, N: K,
    products=lambda M, K, N: M * K * N,
    starter="torch.mm(a, b, out=c)",
    default=(512, 512, 512),
    rungs={
        "naive.c": "three loops",
        "tiled.c": "blocks that stay in cache",
        "threaded.c": "OpenMP over the blocks",
        "register_tile.c": "sums stay in SIMD registers",
    },
    benchdnn=lambda M, K, N: ["--matmul", f"{M}x{K}:{K}x{N}"],
    gpu_rungs={
        "naive.cu": "a thread for each output",
        "coalesced.cu": "lanes along a row",
        "shared_tiles.cu": "operands reused by a block",
        "register_tiles.cu": "8 x 8 outputs for each thread",
        "tensor_cores.cu": "f16 products, summed in f32",
    },
    gpu_shape=(4096, 4096, 4096),
    emulator_shape=(120, 104, 248),
)
own.OPERANDS["ridgeline::matmul"] = lambda op: op.tensors()[:2]


@builtin("matmul", "ridgeline::matmul")
def cost(a: Tensor, b: Tensor, out: Tensor, bias: Arg = None, add: Arg = False) -> Cost:
    """Only the trainer passes the last two, and never both."""
    return contraction(a, b, out, a.shape[-1], out if add else bias)
