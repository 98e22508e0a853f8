"""How a step's tokens fall on a layer's experts."""

import math

import numpy as np

from ridgeline.forecast.gpu_kernels import Number

EVEN = 1e6


def busiest_rank(tokens: Number, chosen: float, experts: int, ranks: int, evenness: float) -> tuple[Number, Number]:
    """The experts that get a token on the busiest of `ranks`, and their rows in all.

    Experts' popularity has a gamma distribution whose shape is `evenness`: 1 is exponential, and EVEN uniform.
    """
    local, share = experts / ranks, min(1 - 1e-12, chosen / experts)
    # A token never picks an expert twice, so the first one touches exactly `chosen`.
    first = evenness * np.expm1(-math.log1p(-share) / evenness)
    hit = -np.expm1(-evenness * np.log1p(tokens * first / evenness))
    rows = tokens * chosen / ranks
    lead = 0.7 * math.sqrt(2 * math.log(ranks))  # of the largest of so many normal draws, in standard deviations
    touched = np.minimum(local, local * hit + lead * np.sqrt(local * hit * (1 - hit)))
    rows = np.minimum(tokens * min(chosen, local), rows + lead * np.sqrt(rows + rows**2 / (evenness * local)))
    return np.minimum(touched, rows), rows
