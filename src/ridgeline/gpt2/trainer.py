"""A model with all its buffers, and the parts of a training step."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ridgeline.gpt2 import activations, model
from ridgeline.gpt2.config import Config
from ridgeline.gpt2.kernel_set import KernelSet
from ridgeline.gpt2.parameters import Parameters

Batch = NDArray[np.int32]  # [B, T + 1]: each token's target is the next
BETAS, EPS = (0.9, 0.95), 1e-8
NO_TARGET = -1


class Trainer:
    """Everything is allocated here, once."""

    def __init__(self, config: Config, B: int, T: int, zeros: activations.Zeros) -> None:
        self.config = config
        self.weights, self.gradients, self.means, self.squares = (Parameters(config, zeros) for _ in range(4))
        self.kept, self.flows = activations.allocate(config, B, T, zeros)
        self.targets, self.losses, self.squared_norm = zeros(B, T, dtype=torch.int32), zeros(B * T), zeros(1)

    def loss_sum(self, k: KernelSet, batch: Batch, scale: float = 1.0) -> float:
        """Over the batch's tokens. It may be short of sequences. Leaves `scale` times the gradient in the logits."""
        self.kept.tokens[: len(batch)] = torch.from_numpy(batch[:, :-1])
        self.targets[: len(batch)] = torch.from_numpy(batch[:, 1:])
        if len(batch) < len(self.targets):
            self.targets[len(batch) :] = NO_TARGET
        model.forward(k, self.config, self.weights, self.kept)
        k.cross_entropy(self.kept.logits, self.targets, scale, self.losses)
        return float(sum(self.losses.tolist()))

    def find_gradients(self, k: KernelSet, batches: Sequence[Batch], tokens: int) -> float:
        """Returns these batches' share of the mean loss over `tokens` tokens, which counts other ranks' too."""
        total = 0.0
        for done, batch in enumerate(batches):
            total += self.loss_sum(k, batch, 1 / tokens)
            model.backward(k, self.config, self.weights, self.kept, self.flows, self.gradients, add=done > 0)
        return total / tokens

    def norm(self, k: KernelSet, of: Parameters) -> float:
        k.squared_norm(of.flat, self.squared_norm)
        return math.sqrt(self.squared_norm.tolist()[0])

    def update(self, k: KernelSet, norm: float, *, clip: float, rate: float, decay: float, step: int) -> None:
        """`norm` is the gradient's. Biases and layernorms don't decay."""
        scale = min(1.0, clip / (norm + 1e-6)) if clip else 1.0
        w, g, m, s = self.weights, self.gradients, self.means, self.squares
        k.adamw(w.matrices, g.matrices, m.matrices, s.matrices, scale, rate, BETAS, EPS, decay, step)
        k.adamw(w.vectors, g.vectors, m.vectors, s.vectors, scale, rate, BETAS, EPS, 0.0, step)


def bytes_needed(config: Config, B: int, T: int) -> int:
    sizes: list[int] = []

    def weightless(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        sizes.append(math.prod(shape) * dtype.itemsize)
        if sum(sizes) >= 2**62:
            raise OverflowError
        return torch.empty(shape, dtype=dtype, device="meta")

    with suppress(OverflowError):  # beyond what torch can describe, and so beyond any memory
        Trainer(config, B, T, weightless)
    return sum(sizes)
