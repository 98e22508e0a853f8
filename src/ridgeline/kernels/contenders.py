"""The part of an op's ladder that needs torch: its reference, its top rungs and its peers."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ridgeline.kernels.folders import Problem, module

Run = Callable[[], object]
Array = np.ndarray[Any, np.dtype[np.float32]]


class Contender(NamedTuple):
    name: str
    idea: str
    run: Run  # returns its output
    rounded: Callable[[], list[Tensor]] | None = None  # the inputs as it sees them, if it stores them narrower
    tolerance: float = 0  # if its arithmetic is narrower too


class Contenders(NamedTuple):
    """Each takes the inputs and any scalars. A peer is at its best: output preallocated, weights re-laid once."""

    reference: Callable[..., Tensor]  # it is given float64
    torch: Callable[..., Tensor]  # after the output
    numpy: Callable[..., Array] | None = None  # after the output
    onednn: Callable[..., Run] | None = None  # torch has no way through to some of oneDNN's ops
    top: Callable[..., Iterable[Contender]] = lambda *given: ()  # after the output


def top_rung(name: str, idea: str, function: Callable[..., Tensor]) -> Callable[..., list[Contender]]:
    """Through the public function, so that its time includes the checks and the dispatch."""
    return lambda out, *given: [Contender(name, idea, partial(function, *given, out=out))]


def of(problem: Problem) -> Contenders:
    found: Contenders = getattr(module(f"{problem.folder}.kernel"), problem.symbol.upper())
    return found
