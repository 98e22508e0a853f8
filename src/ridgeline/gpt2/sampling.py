"""Text from the model as it stands, a token at a time."""

from collections.abc import Sequence

import numpy as np

from ridgeline.gpt2 import model
from ridgeline.gpt2.kernel_set import KernelSet
from ridgeline.gpt2.trainer import Trainer

TEMPERATURE, CHOICES = 0.8, 40


def continuation(
    k: KernelSet, trainer: Trainer, prompt: Sequence[int], count: int, *, vocabulary: int, seed: Sequence[int]
) -> list[int]:
    """The training buffers hold T positions. When they are full, it starts again from the last half."""
    random, T = np.random.default_rng(seed), trainer.kept.tokens.shape[1]
    tokens, first, fed = list(prompt), max(0, len(prompt) - T), 0
    while len(tokens) < len(prompt) + count:
        if len(tokens) - first > T:
            first, fed = len(tokens) - (T + 1) // 2, 0
        for t in range(fed, fed := len(tokens) - first):
            position = trainer.kept.at(t)
            position.tokens.fill_(tokens[first + t])
            model.forward(k, trainer.config, trainer.weights, position)
        logits = trainer.kept.logits[fed - 1, :vocabulary].cpu().numpy()
        likeliest = np.argsort(-logits, kind="stable")[:CHOICES]
        # The largest after adding Gumbel noise is a draw from the softmax.
        tokens.append(int(likeliest[np.argmax(logits[likeliest] / TEMPERATURE + random.gumbel(size=len(likeliest)))]))
    return tokens[len(prompt) :]
