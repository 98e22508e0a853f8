"""A mixture of experts as one op. Its routing is data, so it is charged the least: every token chooses the same few."""

from dataclasses import replace

from ridgeline.cost.registry import builtin
from ridgeline.cost.traffic import Cost, moves
from ridgeline.records import Tensor
from ridgeline.records.contractions import MatmulSize


def least(x: Tensor, *, chosen: int, experts: int, weights: int, weight_bytes: int, dtype: str) -> Cost:
    """`x` has a row for each token. `weights` and `weight_bytes` are one expert's, as far as this device holds it."""
    tokens, hidden = x.shape
    cost = moves(
        (x, Tensor((chosen * weight_bytes,), "uint8")),
        (x.like(),),
        matmul_flops=2 * tokens * chosen * weights,
        dtype=dtype,
        contractions=[MatmulSize(1, tokens, chosen * weights / hidden, hidden)],
    )
    # A token leaves an expert out with the chance 1 - chosen / experts.
    touched = experts * (1 - (1 - chosen / experts) ** tokens)
    return replace(cost, spread_bytes=cost.bytes + round((touched - chosen) * weight_bytes))


@builtin("matmul", " ".join(f"{e}::{how}place_fused_experts" for e in ("vllm", "sglang") for how in ("in", "out")))
def fused_experts(x: Tensor, up: Tensor, down: Tensor, shares: Tensor) -> Cost:
    """`up` is [experts, 2 x width, hidden], with its last axis packed if it has fewer bits than its dtype."""
    experts, packing = up.shape[0], max(1, x.shape[-1] // up.shape[-1])
    return least(
        x,
        chosen=min(experts, shares.shape[-1]),
        experts=experts,
        weights=(up.numel() + down.numel()) * packing // experts,
        weight_bytes=(up.nbytes + down.nbytes) // experts,
        dtype=up.dtype if packing == 1 else x.dtype,
    )
