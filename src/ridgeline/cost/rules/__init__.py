"""The built-in rules, a file for each family of ops. Importing them registers them."""

from ridgeline.cost.rules import (
    attention,
    compiled,
    convolution,
    extensions,
    indexing,
    matmul,
    movement,
    normalisation,
    optimizers,
    own,
    pointwise,
    pooling,
    recurrent,
    reductions,
    training,
)

__all__ = [
    "attention",
    "compiled",
    "convolution",
    "extensions",
    "indexing",
    "matmul",
    "movement",
    "normalisation",
    "optimizers",
    "own",
    "pointwise",
    "pooling",
    "recurrent",
    "reductions",
    "training",
]
