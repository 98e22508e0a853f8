"""A value for every weight of the model: the weights themselves, their gradients, or one of Adam's moments."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ridgeline.gpt2.config import Config

Shapes = dict[str, tuple[int, ...]]
LINE = 16  # floats. Every tensor starts on a cache line.
WORDS, POSITIONS, HEAD = "transformer.wte.weight", "transformer.wpe.weight", "lm_head.weight"
LAYERS = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
INITIAL_SPREAD = 0.02


class Layer(NamedTuple):
    weight: Tensor  # a linear layer's is [in, out]
    bias: Tensor


class Block(NamedTuple):
    ln_1: Layer
    qkv: Layer
    attention_out: Layer
    ln_2: Layer
    mlp_in: Layer
    mlp_out: Layer


def shapes_of(config: Config) -> Shapes:
    """By the names in a transformers checkpoint."""
    C, hidden = config.n_embd, config.hidden
    weights: Shapes = {WORDS: (config.vocab_size, C), POSITIONS: (config.n_positions, C)}
    if not config.tie_word_embeddings:
        weights[HEAD] = weights[WORDS]
    in_block = dict(zip(LAYERS, [(C,), (C, 3 * C), (C, C), (C,), (C, hidden), (hidden, C)], strict=True))
    layers = {f"h.{i}.{name}": shape for i in range(config.n_layer) for name, shape in in_block.items()}
    for name, shape in (layers | {"ln_f": (C,)}).items():
        weights[f"transformer.{name}.weight"], weights[f"transformer.{name}.bias"] = shape, shape[-1:]
    return weights


def carve(shapes: Shapes, zeros: Callable[[int], Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
    """One buffer, and a view of it for each shape."""
    sizes = [math.ceil(math.prod(shape) / LINE) * LINE for shape in shapes.values()]
    flat = zeros(sum(sizes))
    parts = zip(shapes.items(), flat.split(sizes), strict=True)
    return flat, {name: part[: math.prod(shape)].view(shape) for (name, shape), part in parts}


class Parameters:
    """They lie in one buffer, matrices first, so that the optimizer and the all-reduce need no loop over layers."""

    def __init__(self, config: Config, zeros: Callable[[int], Tensor]) -> None:
        shapes = dict(sorted(shapes_of(config).items(), key=lambda pair: -len(pair[1])))
        self.flat, self.named = carve(shapes, zeros)
        boundary = int(next(t for t in self.named.values() if t.ndim == 1).storage_offset())
        self.matrices, self.vectors = self.flat[:boundary], self.flat[boundary:]

        self.words, self.positions = self.named[WORDS], self.named[POSITIONS]
        self.head = self.named.get(HEAD, self.words)
        self.blocks = [Block(*(self._layer(f"h.{i}.{name}") for name in LAYERS)) for i in range(config.n_layer)]
        self.ln_f = self._layer("ln_f")

    def _layer(self, name: str) -> Layer:
        return Layer(self.named[f"transformer.{name}.weight"], self.named[f"transformer.{name}.bias"])

    def initialise(self, seed: int) -> None:
        """As GPT-2 did. A layer that adds to the residual stream starts smaller, so that depth doesn't swell it."""
        generator = torch.Generator().manual_seed(seed)
        for name, tensor in self.named.items():
            if tensor.ndim == 1:
                tensor.fill_(name.endswith("weight"))
            else:
                spread = INITIAL_SPREAD / (math.sqrt(2 * len(self.blocks)) if "c_proj" in name else 1)
                tensor.copy_(torch.empty(tensor.shape).normal_(0, spread, generator=generator))
