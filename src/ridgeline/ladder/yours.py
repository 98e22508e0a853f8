"""Scores the user's kernel. Every answer is judged here, against inputs that the kernel has never seen."""

import os
import secrets
from pathlib import Path
from typing import Any

from ridgeline import progress
from ridgeline.errors import InputError
from ridgeline.kernels.folders import Problem, Shape
from ridgeline.ladder import answers
from ridgeline.ladder.entries import BURST_S, Entry, accept
from ridgeline.ladder.isolation import START_S, Failure, Worker
from ridgeline.records import Rung

WRONG_WHEN_TIMED = "it passed alone, but not when timed on changing inputs, as a kernel that reuses an answer would: "


def rung_for(path: Path) -> Rung:
    return Rung(name=os.fsencode(path.name).decode(errors="replace"), kind="yours")


class Yours(Entry):
    def __init__(self, worker: Worker, path: Path, problem: Problem, shape: Shape, timeout_s: float) -> None:
        super().__init__(rung_for(path))
        self._worker, self._problem, self._shape, self._timeout_s = worker, problem, shape, timeout_s
        self.output = ""  # the compiler's messages or a traceback, which hold paths and so stay out of the record

    def load(self) -> None:
        """Raises InputError for a file that can't be scored at all."""
        progress.stage(f"Loading {self.rung.name}")
        self._guarded(lambda: len(self._ask(max(START_S, self._timeout_s))))

    def _ask(self, timeout_s: float, **request: object) -> dict[str, Any]:
        try:
            reply = self._worker.ask(timeout_s, **request)
        except Failure as failure:
            if failure.status == "timed out":
                failure.detail += ". If it is only slow, raise --timeout or use a smaller --shape"
            raise
        self.output = reply.get("output", "")
        if "refused" in reply:
            refusal = InputError(reply["refused"])
            refusal.add_note(self.output)
            raise refusal
        if "raised" in reply:
            raise Failure("raised", reply["raised"])
        return reply

    def _attempt(self, budget_s: float, when: str) -> float:
        seed = secrets.randbits(63)
        reply = self._ask(self._timeout_s * (2 if budget_s else 1), seed=seed, budget_s=budget_s)
        if reply["fault"]:
            raise Failure("wrong", reply["fault"])
        first, *rest = answers.inputs(self._problem, self._shape, seed)
        answer = answers.Answer(self._problem, self._shape, [first.roll(-reply["turn"]), *rest])
        accept(self.rung, answer.judge(self._worker.output()), when)
        return max(float(reply["time_s"]), 1e-9)  # a coarse clock can read 0

    def _check(self) -> float:
        """Twice: the first call may compile or allocate, and the second shows an answer that was kept."""
        self._attempt(0, "")
        return self._attempt(0, "it was right once, but not on new inputs in the same arrays: ")

    def _burst(self) -> float:
        return self._attempt(BURST_S, WRONG_WHEN_TIMED)

    def check_again(self) -> None:
        self._guarded(lambda: self._attempt(0, "after the timing, on new inputs, "))
