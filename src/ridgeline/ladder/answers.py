"""Inputs for a problem, the right answer to them, and how far another answer is from it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeline.kernels.ops.add_relu import kernel as add_relu
from ridgeline.kernels.ops.attention import kernel as attention
from ridgeline.kernels.ops.gelu import kernel as gelu
from ridgeline.kernels.ops.layernorm import kernel as layernorm
from ridgeline.kernels.ops.linear import kernel as linear
from ridgeline.kernels.ops.matmul import kernel as matmul
from ridgeline.kernels.ops.maxpool import kernel as maxpool
from ridgeline.kernels.ops.softmax import kernel as softmax
from ridgeline.ladder.problems import Problem, Shape

# Without its maximum subtracted, a softmax of these overflows. GELU's reach both tails.
SPREADS = {"softmax": (100.0, 3.0), "gelu": (0.0, 3.0), "gelu-tanh": (0.0, 3.0), "layernorm": (0.5, 2.0)}
REFERENCES: dict[str, Callable[..., Tensor]] = {
    "matmul": matmul.reference,
    "linear": linear.reference,
    "softmax": softmax.reference,
    "layernorm": layernorm.reference,
    "gelu": gelu.reference,
    "gelu-tanh": lambda x: gelu.reference(x, tanh=True),
    "attention": lambda q, k, v: attention.reference(q, k, v, causal=True),
    "maxpool": maxpool.reference,
    "add-relu": add_relu.reference,
    "reduction": lambda x: x.sum(0, keepdim=True),
    "conv": torch.nn.functional.conv2d,
}


def inputs(problem: Problem, shape: Shape, seed: int) -> list[Tensor]:
    generator, (mean, deviation) = torch.Generator().manual_seed(seed), SPREADS.get(problem.name, (0.0, 1.0))
    return [torch.empty(size).normal_(mean, deviation, generator=generator) for size in problem.inputs(shape)]


def scalars(problem: Problem, shape: Shape) -> Shape:
    """What a function on tensors needs besides them."""
    return shape[-1:] if problem.name == "maxpool" else ()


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
        self._exact = REFERENCES[problem.name](*(t.double() for t in given), *scalars(problem, shape))
        self._tolerance = problem.tolerance(shape)
        # An output near 0 is a sum that cancelled, so its error is judged by the size of a typical one as well.
        # With only a few outputs there is no typical one, and the inputs' size of about 1 stands in.
        typical = self._exact.square().mean().sqrt().item()
        stand_in = math.sqrt(shape[0]) if problem.name == "reduction" else 1.0  # a sum of N grows as the root of N
        self._size = self._exact.abs() + (typical if self._exact.numel() >= 64 and typical else stand_in)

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
