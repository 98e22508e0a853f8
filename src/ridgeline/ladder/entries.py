"""A contender's progress through a ladder: checked, timed round by round, and perhaps failed on the way."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ridgeline import native, timing
from ridgeline.kernels import rungs
from ridgeline.kernels.contenders import Contender, Run
from ridgeline.kernels.folders import Problem, Shape
from ridgeline.ladder import answers
from ridgeline.ladder.answers import Answer, Verdict
from ridgeline.ladder.isolation import Failure
from ridgeline.progress import stage
from ridgeline.records import Rung

BURST_S = 0.04
SLOW_S = 0.25  # a call so long is timed once: more rounds would add minutes, and no insight


class Entry:
    def __init__(self, rung: Rung) -> None:
        self.rung = rung
        self.first_s = math.nan

    def _check(self) -> float:
        """Raises Failure, or returns how long the call took."""
        raise NotImplementedError

    def _burst(self) -> float:
        raise NotImplementedError

    def _guarded(self, action: Callable[[], float]) -> float:
        if self.rung.status == "ok":
            try:
                return action()
            except Failure as failure:
                failure.mark(self.rung)
        return math.nan

    def check(self) -> None:
        stage(f"Checking against float64, {self.rung.name}")
        self.first_s = self._guarded(self._check)

    def time(self) -> float:
        return self._guarded(self._burst)

    @property
    def slow(self) -> bool:
        """Never a peer: the ratios rest on those."""
        return self.first_s > SLOW_S and self.rung.kind != "peer"


def accept(rung: Rung, verdict: Verdict, when: str = "") -> None:
    if verdict.fault:
        raise Failure("wrong", when + verdict.fault, verdict.error)
    rung.error = max(rung.error or 0, verdict.error or 0)


class Local(Entry):
    """One of ours or a library's, in this process."""

    def __init__(self, rung: Rung, contender: Contender, out: Tensor, answer: Answer, own: Answer | None) -> None:
        super().__init__(rung)
        self.contender, self._out, self._answer, self._own = contender, out, answer, own

    def _check(self) -> float:
        self._out.fill_(math.nan)
        results = []
        time_s = timing.once(lambda: results.append(self.contender.run()))
        timing.settle()
        result = answers.as_tensor(results[0])
        accept(self.rung, (self._own or self._answer).judge(result, self.contender.tolerance))
        if self._own:  # right for its rounded weights, but the error to show includes the rounding
            self.rung.error = self._answer.judge(result).error
        return time_s

    def _burst(self) -> float:
        return timing.burst(self.contender.run, budget_s=BURST_S)


def c_call(function: native.Function, problem: Problem, shape: Shape, given: Sequence[Tensor], out: Tensor) -> Run:
    """A lower rung or the user's, whose parameters are named after the arrays, the axes and `threads`."""
    arrays = [*given, out]
    arguments = rungs.arguments(function, problem.named(shape, arrays) | {"threads": torch.get_num_threads()})

    def run() -> Tensor:
        function(*arguments)
        return arrays[-1]  # which also keeps the inputs alive

    return run
