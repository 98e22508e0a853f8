"""The buffers that a pass writes: what the forward pass keeps, and the gradients that flow back."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ridgeline.gpt2.config import Config
from ridgeline.gpt2.parameters import Shapes, carve

Zeros = Callable[..., Tensor]


class BlockActivations(NamedTuple):
    ln_1: Tensor
    qkv: Tensor
    qkv_so_far: Tensor  # the same, but that in sampling it holds the earlier positions too
    log_sums: Tensor
    attended: Tensor
    middle: Tensor  # the residual stream between attention and the MLP
    ln_2: Tensor
    hidden: Tensor
    activated: Tensor
    out: Tensor


class Activations(NamedTuple):
    tokens: Tensor
    first_position: int
    embedded: Tensor
    blocks: list[BlockActivations]
    branch: Tensor  # what attention or the MLP is about to add to the residual stream
    ln_f: Tensor
    logits: Tensor

    def at(self, t: int) -> "Activations":
        """Position t of the first sequence alone. The rows before it serve as the cache of keys and values."""
        row = slice(t, t + 1)
        blocks = [
            BlockActivations(*(x[row] for x in block))._replace(
                qkv_so_far=block.qkv[: t + 1], log_sums=block.log_sums.view(-1, block.log_sums.shape[1], 1)[:1]
            )
            for block in self.blocks
        ]
        rest = (x[row] for x in (self.branch, self.ln_f, self.logits))
        return Activations(self.tokens[:1, row], t, self.embedded[row], blocks, *rest)


class Flows(NamedTuple):
    """Gradients of activations. Each is used up within its block, so all the blocks share one set."""

    stream: Tensor
    narrow: Tensor  # of a layernorm's or attention's output
    qkv: Tensor
    hidden: Tensor


def allocate(config: Config, B: int, T: int, zeros: Zeros) -> tuple[Activations, Flows]:
    narrow, qkv, wide = (B * T, config.n_embd), (B * T, 3 * config.n_embd), (B * T, config.hidden)
    in_block: Shapes = {"ln_1": narrow, "qkv": qkv, "log_sums": (B, config.n_head, T), "attended": narrow}
    in_block |= {"middle": narrow, "ln_2": narrow, "hidden": wide, "activated": wide, "out": narrow}
    blocks = [carve(in_block, zeros)[1] for _ in range(config.n_layer)]
    _, rest = carve({"embedded": narrow, "branch": narrow, "ln_f": narrow, "logits": (B * T, config.vocab_size)}, zeros)
    _, flows = carve({"stream": narrow, "narrow": narrow, "qkv": qkv, "hidden": wide}, zeros)
    kept = Activations(
        tokens=zeros(B, T, dtype=torch.int32),
        first_position=0,
        blocks=[BlockActivations(**block, qkv_so_far=block["qkv"]) for block in blocks],
        **rest,
    )
    return kept, Flows(**flows)
