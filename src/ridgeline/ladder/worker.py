"""The far side of `isolation.Worker`: loads the user's kernel, or oneDNN's, and calls it on request."""

import math
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ridgeline import timing
from ridgeline.kernels.folders import Problem, Shape
from ridgeline.ladder import answers, peers, user_code
from ridgeline.ladder.isolation import OUTPUT
from ridgeline.ladder.problems import find
from ridgeline.processes.channel import Channel

MARGIN = 4096  # floats on each side of an array
CANARY = 0x7FC1D6E5  # a NaN, so that reading a margin spoils the answer, and one that no arithmetic makes
Reply = dict[str, Any]


class Guarded:
    """An array between two margins, which show a write that strays."""

    def __init__(self, shape: Shape) -> None:
        self._all = torch.full((math.prod(shape) + 2 * MARGIN,), CANARY, dtype=torch.int32)
        self.flat = self._all[MARGIN:-MARGIN].view(torch.float32)
        self.array = self.flat.view(shape)

    def intact(self) -> bool:
        return bool((self._all[:MARGIN] == CANARY).all() and (self._all[-MARGIN:] == CANARY).all())


class UsersKernel:
    """Its arrays never move, so an answer cached by address goes stale. And their values change with every call."""

    def __init__(self, problem: Problem, shape: Shape, path: Path, folder: Path) -> None:
        self._problem, self._shape, self._folder = problem, shape, folder
        self._arrays = {name: Guarded(size) for name, size in problem.arrays(*shape).items()}
        *self._inputs, self._out = self._arrays.values()
        self._run = user_code.load(path, folder, problem, shape, [a.array for a in self._inputs], self._out.array)

    def answer(self, seed: int, budget_s: float) -> Reply:
        given = answers.inputs(self._problem, self._shape, seed)
        for array, values in zip(self._inputs, given, strict=True):
            array.array.copy_(values)
        first, values, turn = self._inputs[0].flat, given[0].flatten(), 0
        result: object = None

        def rotate() -> None:
            nonlocal turn
            turn = (turn + 1) % len(values)
            first[: len(values) - turn], first[len(values) - turn :] = values[turn:], values[:turn]

        def call() -> None:
            nonlocal result
            result = self._run()

        if budget_s:  # the output keeps the last call's answer, so a kernel that skips work leaves a stale one
            time_s = timing.burst(call, budget_s=budget_s, prepare=rotate)
        else:
            self._out.flat.fill_(math.nan)
            time_s = timing.once(call)
        given[0] = values.roll(-turn).view_as(given[0])
        output = self._out.array if result is None else result
        fault = self._harm(given) or _save(output, self._problem.output(self._shape), self._folder)
        return {"time_s": time_s, "turn": turn, "fault": fault}

    def _harm(self, given: list[Tensor]) -> str | None:
        for name, array in self._arrays.items():
            if not array.intact():
                return f"it wrote outside {name}"
        for (name, array), values in zip(self._arrays.items(), given, strict=False):
            if not torch.equal(array.array, values):
                return f"it changed its input {name}"
        return None


def _save(result: object, shape: Shape, folder: Path) -> str | None:
    try:
        output = answers.as_tensor(result)
    except TypeError:
        return f"it returned a {type(result).__name__}, and should return its output or None"
    if output.shape != shape:
        return f"its output has the shape {list(output.shape)}, not {list(shape)}"
    output.detach().to("cpu", torch.float32).contiguous().numpy().tofile(folder / OUTPUT)
    return None


class OneDnn:
    """Under whatever ONEDNN_MAX_CPU_ISA this process was started with."""

    def __init__(self, problem: Problem, shape: Shape, folder: Path) -> None:
        self._problem, self._shape, self._folder = problem, shape, folder
        self._run: Callable[[], object] = lambda: None

    def answer(self, seed: int, budget_s: float) -> Reply:
        if budget_s:
            return {"time_s": timing.burst(self._run, budget_s=budget_s)}
        self._run = peers.onednn(self._problem, self._shape, answers.inputs(self._problem, self._shape, seed))
        with torch.backends.mkldnn.verbose(1):  # ONEDNN_VERBOSE has it on already. Leaving turns it off, for the timing
            result = self._run()
        fault = _save(result, self._problem.output(self._shape), self._folder)
        return {"fault": fault, "time_s": timing.once(self._run)}


def _users_traceback(error: BaseException) -> str:
    ours = Path(__file__).parents[1]
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not Path(frame.filename).is_relative_to(ours)]
    return "".join(report.format())


class Server:
    """The first request loads the contender, and the later ones call it."""

    def __init__(self, problem: Problem, shape: Shape, path: Path | None, folder: Path) -> None:
        self._load = partial(UsersKernel, problem, shape, path) if path else partial(OneDnn, problem, shape)
        self._folder = folder
        self._contender: UsersKernel | OneDnn | None = None

    def reply(self, request: dict[str, Any]) -> Reply:
        try:
            if self._contender:
                return self._contender.answer(**request)
            self._contender = self._load(self._folder)
        except user_code.Refusal as error:
            return {"refused": str(error), "output": "".join(getattr(error, "__notes__", ()))}
        except Exception as error:
            return {"raised": type(error).__name__, "output": _users_traceback(error)}
        return {}


def main(channel: Channel) -> None:
    setup = channel.receive()
    path = setup["path"] and Path(setup["path"])
    with peers.level_field(setup["threads"]):
        server = Server(find(setup["op"]), tuple(setup["shape"]), path, Path(setup["folder"]))
        while True:
            reply = server.reply(channel.receive())
            timing.settle()
            channel.send(reply)
