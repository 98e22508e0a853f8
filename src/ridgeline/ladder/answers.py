"""Inputs for a problem, the right answer to them, and how far another answer is from it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeline.kernels import contenders
from ridgeline.kernels.folders import Problem, Shape

SEED = 0


def inputs(problem: Problem, shape: Shape, seed: int) -> list[Tensor]:
    generator = torch.Generator().manual_seed(seed)
    return [torch.empty(size).normal_(*problem.normal, generator=generator) for size in problem.inputs(shape)]


def as_tensor(result: object) -> Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(result)) if isinstance(result, np.ndarray) else result
    if not isinstance(tensor, Tensor):
        raise TypeError(f"Expected a tensor or an array, not a {type(result).__name__}.")
    return tensor.to_dense() if tensor.is_mkldnn else tensor


class Verdict(NamedTuple):
    error: float | None
    fault: str | None


class Answer:
    """Computed in float64."""

    def __init__(self, problem: Problem, shape: Shape, given: Sequence[Tensor]) -> None:
        self._exact = contenders.of(problem).reference(*(t.double() for t in given), *problem.scalars(shape))
        self._tolerance = problem.tolerance(shape)
        # An output near 0 is a sum that cancelled, so its error is judged by the size of a typical one as well.
        # With only a few outputs there is no typical one, and the problem's own idea of it stands in.
        typical = self._exact.square().mean().sqrt().item()
        is_telling = self._exact.numel() >= 64 and typical
        self._size = self._exact.abs() + (typical if is_telling else problem.typical_output(*shape))

    def judge(self, result: Tensor, at_least: float = 0) -> Verdict:
        """`at_least` widens the tolerance, for a kernel that works in a narrower type."""
        tolerance = max(self._tolerance, at_least)
        if result.shape != self._exact.shape:
            return Verdict(None, f"its output has the shape {list(result.shape)}, not {list(self._exact.shape)}")
        errors = (result - self._exact).abs_().div_(self._size)
        if not math.isfinite(error := errors.max().item()):
            bad = ~errors.isfinite()
            where = f"{bad.sum().item():,} of {bad.numel():,} outputs, from {_place(bad.byte())} on,"
            return Verdict(None, f"{where} are NaN, infinite or never written")
        if error <= tolerance:
            return Verdict(error, None)
        at = _place(errors)
        count = f"{(errors > tolerance).sum().item():,} of {errors.numel():,} outputs are wrong"
        return Verdict(error, f"{count}: {at} is {result[*at]:.7g}, and should be {self._exact[*at]:.7g}")


def _place(values: Tensor) -> list[int]:
    return [int(index) for index in np.unravel_index(int(values.argmax()), values.shape)]
