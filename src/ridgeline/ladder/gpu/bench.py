"""One set of inputs on a launcher's device, and the checks that every GPU rung goes through."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeline.capture.counting import count
from ridgeline.capture.internals.tensors import FakeTensorMode
from ridgeline.kernels import contenders
from ridgeline.kernels.folders import Lesson, Problem, Shape
from ridgeline.kernels.gpu import launchers, tritons
from ridgeline.kernels.gpu.launchers import Launcher
from ridgeline.kernels.gpu.recipes import PRECISIONS, Precision, Recipe
from ridgeline.ladder import answers
from ridgeline.ladder.entries import accept
from ridgeline.ladder.isolation import Failure
from ridgeline.ladder.yours import rung_for
from ridgeline.records import Rung, Work


class Entrant(NamedTuple):
    rung: Rung
    run: Callable[[], object]  # it fills the bench's output, or returns its own
    precision: Precision = PRECISIONS["f32"]


def work_of(problem: Problem, shape: Shape) -> Work:
    """From the cost model, on tensors that have no data."""
    ours, scalars = contenders.of(problem), problem.scalars(shape)
    with FakeTensorMode():
        *given, out = map(torch.empty, problem.arrays(*shape).values())
        top = next(iter(ours.top(out, *given, *scalars)), None)
        return count(top.run if top else partial(ours.reference, *given, *scalars))


class Bench:
    def __init__(self, problem: Problem, shape: Shape, launcher: Launcher) -> None:
        self.problem, self.shape, self.launcher = problem, shape, launcher
        self.given = [torch.empty(size, device=launcher.device) for size in problem.inputs(shape)]
        self.out = torch.empty(problem.output(shape), device=launcher.device)
        self.refill(answers.SEED)

    def refill(self, seed: int) -> None:
        """New values in the same arrays."""
        self._values = [each.to(self.launcher.device) for each in answers.inputs(self.problem, self.shape, seed)]
        self._answer = answers.Answer(self.problem, self.shape, self._values)

    def cuda(self, rung: Rung, recipe: Recipe) -> Entrant:
        values = self.problem.named(self.shape, [*self.given, self.out])
        run = partial(self.launcher.run, recipe, **values, **self.problem.gpu_given)
        return Entrant(rung, run, PRECISIONS[recipe.precision])

    def users_cuda(self, path: Path) -> Entrant:
        return self.cuda(rung_for(path), Recipe.read(path))

    def lesson(self, lesson: Lesson) -> Entrant:
        rung = Rung(name=lesson.name, kind="rung", idea=lesson.idea)
        if lesson.source.endswith(".cu"):
            return self.cuda(rung, launchers.rung(lesson.source))
        if tritons.is_installed():
            return Entrant(rung, tritons.prepared(self.launcher, lesson.source, self.shape, [self.out, *self.given]))
        rung.status, rung.detail = "skipped", tritons.NOT_INSTALLED
        return Entrant(rung, lambda: None)

    def reset(self) -> None:
        self.out.fill_(math.nan)
        for array, values in zip(self.given, self._values, strict=True):
            array.copy_(values)

    def judge(self, entrant: Entrant, result: object) -> None:
        """Of a run that followed `reset`. Raises Failure."""
        for name, array, values in zip(self.problem.arrays(*self.shape), self.given, self._values, strict=False):
            if not torch.equal(array, values):
                raise Failure("wrong", f"it changed its input {name}")
        output = answers.as_tensor(result) if isinstance(result, Tensor | np.ndarray) else self.out
        accept(entrant.rung, self._answer.judge(output.to(self.out.device), entrant.precision.tolerance))


def notes_on(entrants: Sequence[Entrant]) -> list[str]:
    return [
        f'"{rung.name}" rounds its operands to {precision.dtype}, so an error up to {precision.tolerance:.0e} passes.'
        for rung, _, precision in entrants
        if precision.tolerance
    ]
