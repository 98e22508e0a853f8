"""The ops of vLLM, SGLang, Liger and Transformer Engine, which fill many GPU traces."""

from collections.abc import Callable

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules.matmul import contraction
from ridgeline.cost.traffic import Cost, moves
from ridgeline.records import Arg, Op, Tensor


@builtin("norm", "_C::rms_norm _C::rms_norm_static_fp8_quant sgl_kernel::rmsnorm sgl_kernel::gemma_rmsnorm")
def rms_norm(out: Tensor, x: Tensor, weight: Tensor) -> Cost:
    return moves((x, weight), (out,), flops=4 * x.numel())


@builtin("norm", "_C::fused_add_rms_norm sgl_kernel::fused_add_rmsnorm sgl_kernel::gemma_fused_add_rmsnorm")
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> Cost:
    return moves((x, residual, weight), (x, residual), flops=5 * x.numel())


@builtin(
    "pointwise", " ".join(f"{e}::{f}_and_mul" for e in ("_C", "sgl_kernel") for f in ("silu", "gelu", "gelu_tanh"))
)
def gated_activation(out: Tensor, x: Tensor) -> Cost:
    return moves((x,), (out,), flops=5 * out.numel())


@builtin("pointwise", "_C::rotary_embedding")
def rotary_embedding(positions: Tensor, q: Tensor, k: Arg, head_size: int, table: Tensor) -> Cost:
    """Turns as much of each head as the table is wide, in place."""
    turned = [t.part(t.numel() * table.shape[1] // head_size) for t in (q, k) if isinstance(t, Tensor)]
    rows = table.part(positions.numel() * table.shape[1])
    return moves((*turned, positions, rows), turned, flops=3 * sum(t.numel() for t in turned))


@builtin("copy", "_C::static_scaled_fp8_quant _C::dynamic_scaled_fp8_quant _C::dynamic_per_token_scaled_fp8_quant")
def quantise(out: Tensor, x: Tensor) -> Cost:
    return moves((x,), (out,), flops=x.numel(), dtype=x.dtype)


@builtin("gather", "_C_cache_ops::reshape_and_cache _C_cache_ops::reshape_and_cache_flash")
def write_cache(k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, slots: Tensor) -> Cost:
    return moves((k, v, slots), (k_cache.part(k.numel()), v_cache.part(v.numel())), dtype=k.dtype)


@builtin("matmul", "_C::cutlass_scaled_mm _C::cutlass_scaled_mm_azp")
def scaled_mm(out: Tensor, a: Tensor, b: Tensor) -> Cost:
    return contraction(a, b, out, a.shape[-1])


@builtin("matmul", "sgl_kernel::fp8_scaled_mm sgl_kernel::int8_scaled_mm sgl_kernel::fp8_blockwise_scaled_mm")
def scaled_mm_to_16_bits(a: Tensor, b: Tensor) -> Cost:
    return contraction(a, b, a.like((a.shape[0], b.shape[1]), "bf16"), a.shape[-1])


@builtin("reduction", "_moe_C::moe_sum sgl_kernel::moe_sum")
def sum_of_experts(x: Tensor, out: Tensor) -> Cost:
    return moves((x,), (out,), flops=x.numel())


# Autograd functions around a kernel, of which only the tensors are recorded: their family, FLOPs an element, how many
# operands they read, and how many outputs and saved tensors they have that are like the first.
FUNCTIONS = {
    "LigerRMSNormFunction": ("norm", 4, 2, 1, 0),
    "LigerRMSNormFunctionBackward": ("norm", 6, 1, 1, 1),
    "LigerLayerNormFunction": ("norm", 5, 3, 1, 0),
    "LigerLayerNormFunctionBackward": ("norm", 8, 1, 1, 1),
    "LigerSiLUMulFunction LigerGELUMulFunction": ("pointwise", 5, 2, 1, 0),
    "LigerSiLUMulFunctionBackward LigerGELUMulFunctionBackward": ("pointwise", 9, 1, 2, 2),
    "LigerCrossEntropyFunction": ("softmax", 4, 2, 0, 0),  # it writes the gradient in place only if one is wanted
    "FusedRoPEFunc FusedRoPEFuncBackward": ("pointwise", 3, 1, 1, 0),
}


def _function(flops: int, operands: int, outputs: int, saved: int) -> Callable[..., Cost]:
    def formula(*, op: Op) -> Cost:
        like = (tensors := op.tensors())[0].like()
        return moves((*tensors[:operands], *[like] * saved), [like] * outputs, flops=flops * like.numel())

    return formula


for names, (family, *counts) in FUNCTIONS.items():
    builtin(family, names)(_function(*counts))


@builtin("pointwise", "LigerRopeFunction LigerRopeFunctionBackward")
def rope_in_place(*, op: Op) -> Cost:
    q, k = op.tensors()[:2]
    return moves((q, k), (q, k), flops=3 * (q.numel() + k.numel()))
