"""What each ladder computes, and its rungs. Free of torch, so that a mistyped command fails at once."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ridgeline import units
from ridgeline.errors import InputError

OPS = Path(__file__).parents[1] / "kernels/ops"
LONGEST_AXIS = 2**31 - 1
Shape = tuple[int, ...]


class Lesson(NamedTuple):
    """A rung in a file of its own. In C it is a function of the output, the inputs, the shape and a thread count."""

    name: str
    idea: str
    source: str


@dataclass(frozen=True)
class Problem:
    name: str
    formula: str
    axes: tuple[str, ...]
    default: Shape
    arrays: Callable[..., dict[str, Shape]]  # from the axes: the inputs in order, then the output
    lessons: tuple[Lesson, ...]
    depth: Callable[..., int] = lambda *shape: shape[-1]  # the terms in one output's sum
    onednn_picks: bool = False  # whether to ask oneDNN for its implementations

    @property
    def symbol(self) -> str:
        return self.name.replace("-", "_")

    def inputs(self, shape: Shape) -> list[Shape]:
        return list(self.arrays(*shape).values())[:-1]

    def output(self, shape: Shape) -> Shape:
        return list(self.arrays(*shape).values())[-1]

    def named(self, shape: Shape, arrays: Sequence[Any]) -> dict[str, Any]:
        """The inputs, the output and the sizes, by the names that a rung's parameters have."""
        return dict(zip([*self.arrays(*shape), *self.axes], [*arrays, *shape], strict=True))

    def elements(self, shape: Shape) -> int:
        return sum(map(math.prod, self.arrays(*shape).values()))

    def steps(self, shape: Shape) -> int:
        """How often the innermost of its plain loops runs."""
        if self.name in ("matmul", "linear", "attention"):
            return math.prod(shape) * (shape[2] if self.name == "attention" else 1)
        return self.elements(shape)

    def tolerance(self, shape: Shape) -> float:
        """Rounding errors in a float32 sum grow as the root of its length. This allows for the plainest loop."""
        return max(1e-4, 1e-6 * math.sqrt(self.depth(*shape)))


def _gelu(name: str, formula: str, scalar: str) -> Problem:
    lessons = (
        Lesson("scalar", "a libm call for each float", scalar),
        Lesson("vectorised", "polynomials, in three passes; threads", "gelu/vectorised.c"),
    )
    return Problem(name, formula, ("R", "C"), (1024, 3072), lambda R, C: {"x": (R, C), "y": (R, C)}, lessons, _one)


def _one(*shape: int) -> int:
    return 1


_PROBLEMS = (
    Problem(
        "matmul",
        "c[M,N] = a[M,K] b[K,N]",
        ("M", "K", "N"),
        (512, 512, 512),
        lambda M, K, N: {"a": (M, K), "b": (K, N), "c": (M, N)},
        (
            Lesson("naive", "three loops", "matmul/naive.c"),
            Lesson("tiled", "blocks that stay in cache", "matmul/tiled.c"),
            Lesson("threaded", "OpenMP over the blocks", "matmul/threaded.c"),
            Lesson("register tile", "sums stay in SIMD registers", "matmul/register_tile.c"),
        ),
        depth=lambda M, K, N: K,
        onednn_picks=True,
    ),
    Problem(
        "linear",
        "y[M,N] = x[M,K] weight[N,K]^T + bias[N]",
        ("M", "K", "N"),
        (1, 768, 50257),
        lambda M, K, N: {"x": (M, K), "weight": (N, K), "bias": (N,), "y": (M, N)},
        (Lesson("naive", "a dot product for each output", "linear/naive.c"),),
        depth=lambda M, K, N: K,
    ),
    Problem(
        "softmax",
        "y[R,C] = exp(x) / sum(exp(x)), along each row",
        ("R", "C"),
        (256, 50257),
        lambda R, C: {"x": (R, C), "y": (R, C)},
        (
            Lesson("three-pass", "maximum, sum, divide", "softmax/three_pass.c"),
            Lesson("online", "maximum and sum in one pass", "softmax/online.c"),
        ),
    ),
    Problem(
        "layernorm",
        "y[R,C] = (x - mean) / sqrt(variance + 1e-5) * weight[C] + bias[C], along each row",
        ("R", "C"),
        (1024, 768),
        lambda R, C: {"x": (R, C), "weight": (C,), "bias": (C,), "y": (R, C)},
        (
            Lesson("scalar", "mean, variance, normalise", "layernorm/scalar.c"),
            Lesson("vectorised", "a partial sum in each lane; threads", "layernorm/vectorised.c"),
        ),
    ),
    _gelu("gelu", "y[R,C] = x (1 + erf(x / sqrt 2)) / 2", "gelu/scalar.c"),
    _gelu("gelu-tanh", "y[R,C] = x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2", "gelu/scalar_tanh.c"),
    Problem(
        "attention",
        "out[B,H,T,D] = softmax(q k^T / sqrt D) v, where query i sees keys 0 to i",
        ("B", "H", "T", "D"),
        (4, 12, 256, 64),
        lambda *shape: dict.fromkeys(("q", "k", "v", "out"), shape),
        (Lesson("stored scores", "all T x T scores, then the mask", "attention/stored_scores.c"),),
        depth=lambda B, H, T, D: T * D,
    ),
    Problem(
        "maxpool",
        "y[H/S,W/S] = the maximum of each S x S window of x[H,W]",
        ("H", "W", "S"),
        (4096, 4096, 2),
        lambda H, W, S: {"x": (1, 1, H, W), "y": (1, 1, H // S, W // S)},
        (Lesson("separate", "a pass for each place in the window", "maxpool/separate.c"),),
        depth=_one,
    ),
    Problem(
        "add-relu",
        "out[R,C] = max(x + y, 0)",
        ("R", "C"),
        (4096, 4096),
        lambda R, C: dict.fromkeys(("x", "y", "out"), (R, C)),
        (Lesson("separate", "add, then relu", "add_relu/separate.c"),),
        depth=_one,
    ),
    Problem(
        "conv",
        "y[N,F,H-S+1,W-S+1] = x[N,C,H,W] correlated with weight[F,C,S,S], unpadded",
        ("N", "C", "H", "W", "F", "S"),
        (1, 64, 58, 58, 64, 3),
        lambda N, C, H, W, F, S: {"x": (N, C, H, W), "weight": (F, C, S, S), "y": (N, F, H - S + 1, W - S + 1)},
        (),
        depth=lambda N, C, H, W, F, S: C * S * S,
        onednn_picks=True,
    ),
)
PROBLEMS = {problem.name: problem for problem in _PROBLEMS}
REDUCTION = Problem(
    "reduction", "total[1] = the sum of x[N]", ("N",), (2**20,), lambda N: {"x": (N,), "total": (1,)}, ()
)
ALIASES = {"mm": "matmul", "layer-norm": "layernorm", "gelu-erf": "gelu", "maxpool2d": "maxpool", "relu": "add-relu"}
ALIASES |= {"relu(x+y)": "add-relu", "conv2d": "conv", "convolution": "conv", "reduce": "reduction", "sum": "reduction"}


def find(name: str) -> Problem:
    spelled = name.strip().lower().replace("_", "-")
    if problem := (PROBLEMS | {REDUCTION.name: REDUCTION}).get(ALIASES.get(spelled, spelled)):
        return problem
    names = units.listing([*PROBLEMS, REDUCTION.name], "or", most=20)
    raise InputError(f"There is no ladder for {name!r:.40}. Choose {names}.")


def parse_shape(problem: Problem, text: str | None) -> Shape:
    """Sizes joined by x or commas. One size makes a cube or a square, and maxpool's window may be left off."""
    if text is None:
        return problem.default
    parts = re.split(r"\s*[x\u00d7*,;]\s*|\s+", text.strip().strip("[]()").strip().lower())
    shape = tuple(int(part) for part in parts if re.fullmatch(r"[0-9]{1,10}", part))
    readable = len(shape) == len(parts) and all(1 <= size <= LONGEST_AXIS for size in shape)
    if problem.name == "maxpool" and len(shape) in (1, 2):
        shape = (shape[0], shape[-1], problem.default[-1])
    elif len(shape) == 1 and len(problem.axes) <= 3:
        shape *= len(problem.axes)
    if not readable or len(shape) != len(problem.axes):
        raise InputError(
            f"--shape for {problem.name} takes {'x'.join(problem.axes)}, each at least 1, as in "
            f"{'x'.join(map(str, problem.default))}, not {text!r:.40}."
        )
    if min(problem.output(shape)) < 1:
        raise InputError(f"A window of size {shape[-1]} doesn't fit in the image. Make S no larger than H and W.")
    return shape
