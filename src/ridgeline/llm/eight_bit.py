"""A twin of a model whose linear layers hold 8-bit weights, and what that does to its perplexity."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ridgeline.inference.model import twins_of
from ridgeline.inference.packed_weight import PackedWeight
from ridgeline.inference.recognition import recognise

WINDOW = 512  # tokens that are scored together
MIN_SCALE = 1e-7  # which fp16 can hold


class Int8Linear(nn.Module):
    """For a GPU, where `accelerate` has no kernels. Each output has a scale, and torch widens them at each call."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.bias = bias
        self.scales = nn.Buffer((weight.abs().amax(1, keepdim=True) / 127).clamp(min=MIN_SCALE))
        self.values = nn.Buffer((weight.float() / self.scales).round().clamp(-127, 127).to(torch.int8))

    def forward(self, x: Tensor) -> Tensor:
        # The weight is scaled and not the output, whose sums of values up to 127 would overflow fp16.
        return nn.functional.linear(x, self.values * self.scales, self.bias)


@torch.no_grad()
def quantised(model: Any) -> Any:
    """The embeddings, the head and stacked experts stay as they are."""
    twin = twins_of(model)[id(model)]
    head = twin.get_output_embeddings()  # type: ignore[operator]
    for parent in list(twin.modules()):
        for name, layer in list(parent.named_children()):
            if layer is not head and (kind := recognise(layer)) and kind.op == "linear":
                setattr(parent, name, Int8Linear(layer.weight.T if kind.transposed else layer.weight, layer.bias))  # type: ignore[arg-type]
    return twin


def weight_bytes(model: nn.Module) -> int:
    stored = (t.packed() if isinstance(t, PackedWeight) else t for t in (*model.parameters(), *model.buffers()))
    return sum(each.nbytes for each in stored)


@torch.no_grad()
def perplexity(model: Any, tokens: Tensor, window: int) -> float | None:
    """Each window starts with no context. None without tokens, or if the logits overflow."""
    total = 0.0
    for first in range(0, len(tokens) - 1, window):
        piece = tokens[first : first + window + 1]
        logits = model(input_ids=piece[None, :-1], use_cache=False).logits[0]
        total += nn.functional.cross_entropy(logits.float(), piece[1:], reduction="sum").item()
    return math.exp(total / scored) if (scored := len(tokens) - 1) > 0 and total / scored < 700 else None
