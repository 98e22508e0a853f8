"""The least work of each part of a served decoder's layer, on one device."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ridgeline.cost import Cost
from ridgeline.cost.kernel_names import least_bits, widens_weights
from ridgeline.cost.rules import experts
from ridgeline.cost.rules.attention import SOFTMAX_FLOPS
from ridgeline.cost.traffic import moves
from ridgeline.records import Hardware, Tensor
from ridgeline.records.contractions import AttentionSize, MatmulSize
from ridgeline.traces.architecture import Architecture
from ridgeline.traces.batches import Batch

PLAIN = "bf16"  # fp16 has the same size and rate


class Layer(NamedTuple):
    model: Architecture
    batch: Batch
    hardware: Hardware | None
    shards: int  # of attention and the dense weights
    expert_shards: int

    @property
    def x(self) -> Tensor:
        return Tensor((self.batch.tokens, self.model.sizes.hidden), PLAIN)

    @property
    def heads(self) -> int:
        return math.ceil(self.model.sizes.heads / self.shards)

    @property
    def kv_heads(self) -> int:
        return math.ceil((self.model.sizes.kv_heads or self.model.sizes.heads) / self.shards)

    @property
    def head_size(self) -> int:
        sizes = self.model.sizes
        return sizes.head_size or sizes.hidden // sizes.heads

    def _dtype(self, bits: int, kernels: Sequence[str]) -> str:
        """The quickest arithmetic that the kernels may be using."""
        peaks = self.hardware.peak_flops if self.hardware else {"fp8": 1}
        narrow = () if bits == 16 or widens_weights(kernels) else ("fp8", "int8")
        mixes = bits > 4 or least_bits(name.lower().replace("e2m1", "") for name in kernels) == 8
        return next(
            (dtype for dtype in (narrow if mixes or not narrow else ("fp4", *narrow)) if peaks.get(dtype)), PLAIN
        )

    def projection_sizes(self, *, has_experts: bool) -> dict[str, tuple[int, int]]:
        """The depth and the columns of each, in the order in which they follow attention. Engines fuse q, k and v."""
        sizes, attended = self.model.sizes, self.heads * self.head_size
        found = {"self_attn.o_proj": (attended, sizes.hidden)}
        if has_experts:
            found["mlp.router"] = sizes.hidden, sizes.experts or 1
        elif sizes.width:
            width = sizes.width // self.shards
            found["mlp.up_proj"] = sizes.hidden, (self.model.projections - 1) * width
            found["mlp.down_proj"] = width, sizes.hidden
        return found | {"self_attn.qkv_proj": (sizes.hidden, attended + 2 * self.kv_heads * self.head_size)}

    def projection(self, depth: int, columns: int, kernels: Sequence[str]) -> tuple[Cost, list[Tensor]]:
        tokens, bits = self.batch.tokens, least_bits(kernels) or self.model.bits
        dtype = self._dtype(bits, kernels)
        x = Tensor((tokens, depth), PLAIN if dtype == PLAIN else "fp8")
        cost = moves(
            (x, Tensor((depth * columns * bits // 8,), "uint8")),
            (Tensor((tokens, columns), PLAIN),),
            matmul_flops=2 * tokens * depth * columns,
            dtype=dtype,
            contractions=[MatmulSize(1, tokens, columns, depth)],
        )
        return cost, [x, x.like((depth, columns))]

    def experts(self, kernels: Sequence[str]) -> tuple[Cost, list[Tensor]] | None:
        sizes, bits = self.model.sizes, least_bits(kernels) or self.model.bits
        if not (sizes.experts and sizes.chosen and (width := sizes.expert_width or sizes.width)):
            return None
        weights = self.model.projections * sizes.hidden * width // self.expert_shards
        chosen, dtype = min(sizes.chosen, sizes.experts), self._dtype(bits, kernels)
        cost = experts.least(
            self.x, chosen=chosen, experts=sizes.experts, weights=weights, weight_bytes=weights * bits // 8, dtype=dtype
        )
        return cost, [self.x]

    def attention(
        self, window: int | None, kernels: Sequence[str], cache_bits: int
    ) -> tuple[Cost, list[Tensor]] | None:
        sizes, stages = self.model.sizes, [stage.in_window(window) for stage in self.batch]
        if not (known := [stage for stage in stages if stage]) or len(known) < len(stages):
            return None
        keys, pairs = map(sum, zip(*known, strict=True))
        width, kv_heads = 2 * self.head_size, self.kv_heads
        entry, flops = kv_heads * width, 2 * pairs * width
        if sizes.latent:  # a prompt's heads are expanded, and decode stays in the latent
            entry, kv_heads = sizes.latent + (sizes.rotated or 0), 1
            width = (sizes.unrotated or 0) + (sizes.rotated or 0) + (sizes.value_size or 0)
            flops = 2 * (known[0][1] * width + known[1][1] * (entry + sizes.latent))
        dtype, tokens = self._dtype(max(8, least_bits(kernels) or 16), kernels), self.batch.tokens
        q = Tensor((tokens, self.heads, width // 2), PLAIN if dtype == PLAIN else "fp8")
        requests = sum(stage.requests for stage in self.batch)
        per_pair = flops / (2 * pairs)
        size = AttentionSize(
            requests * kv_heads, self.heads / kv_heads, tokens / requests, keys / requests, pairs / tokens, per_pair
        )
        cost = moves(
            (q, Tensor((keys * entry * cache_bits // 8,), "uint8")),
            (q.like(dtype=PLAIN),),
            matmul_flops=flops * self.heads,
            flops=SOFTMAX_FLOPS * pairs * self.heads,
            dtype=dtype,
            contractions=[size],
        )
        return cost, [q]

    def norm(self) -> tuple[Cost, list[Tensor]]:
        """Its output may be quantised, and a residual is left out."""
        return moves((self.x,), (self.x.like(dtype="fp8"),), flops=4 * self.x.numel(), dtype=PLAIN), [self.x]

    def cache_write(self, cache_bits: int) -> tuple[Cost, list[Tensor]]:
        kv = Tensor((self.batch.tokens, 2 * self.kv_heads, self.head_size), PLAIN)
        return moves((kv,), (Tensor((kv.numel() * cache_bits // 8,), "uint8"),), dtype=PLAIN), [kv]
