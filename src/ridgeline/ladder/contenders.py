"""Our own rungs, ready to be called on one set of inputs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ridgeline import kernels, native
from ridgeline.kernels import rungs
from ridgeline.ladder import answers
from ridgeline.ladder.problems import Problem, Shape


class Contender(NamedTuple):
    name: str
    idea: str
    run: Callable[[], object]  # returns its output
    rounded: Callable[[], list[Tensor]] | None = None  # the inputs as it sees them, if it stores them narrower


def c_call(
    function: native.Function, problem: Problem, shape: Shape, given: Sequence[Tensor], out: Tensor
) -> Callable[[], Tensor]:
    """A lower rung or the user's, whose parameters are named after the arrays, the axes and `threads`."""
    values = problem.named(shape, [*given, out]) | {"threads": torch.get_num_threads()}
    arguments, arrays = rungs.arguments(function, values), (out, *given)

    def run() -> Tensor:
        function(*arguments)
        return arrays[0]  # which also keeps the inputs alive

    return run


# The top rungs go through the public functions, so their times include the checks and the dispatch.
_TOP: dict[str, tuple[str, str, Callable[..., Tensor]]] = {
    "matmul": ("packed", "operands copied into panels", kernels.matmul),
    "softmax": ("vectorised", "a polynomial exp, kept; threads", kernels.softmax),
    "layernorm": ("fused", "mean and variance in one pass", kernels.layernorm),
    "gelu": ("fused", "one pass, in registers", kernels.gelu),
    "gelu-tanh": ("fused", "one pass, in registers", partial(kernels.gelu, approximate="tanh")),
    "attention": ("flash", "register tiles, online softmax; threads", partial(kernels.attention, causal=True)),
    "maxpool": ("streaming", "one vector pass; threads", kernels.maxpool2d),
    "add-relu": ("streaming", "one vector pass; threads", kernels.add_relu),
}
_STORED = {"fp32": "packed once; SIMD, threads", "bf16": "half the bytes", "int8": "a quarter of the bytes"}


def top_rungs(problem: Problem, shape: Shape, given: Sequence[Tensor], out: Tensor) -> Iterator[Contender]:
    if problem.name in _TOP:
        name, idea, function = _TOP[problem.name]
        yield Contender(name, idea, partial(function, *given, *answers.scalars(problem, shape), out=out))
    if problem.name == "matmul":
        a, b = given
        for name, operands in (("a", (a.T.contiguous().T, b)), ("b", (a, b.T.contiguous().T))):
            run = partial(kernels.matmul, *operands, out=out)
            yield Contender(f"packed, {name}.T", f"{name} is stored transposed", run)
    if problem.name == "linear":
        x, weight, bias = given
        for name, idea in _STORED.items():
            packed = kernels.pack(weight, name)
            rounded = None if name == "fp32" else partial(_unpacked, x, packed, bias)
            yield Contender(name, idea, partial(kernels.linear, x, packed, bias, out=out), rounded)


def _unpacked(x: Tensor, packed: kernels.Packed, bias: Tensor) -> list[Tensor]:
    return [x, packed.unpack(), bias]
