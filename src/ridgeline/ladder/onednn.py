"""What oneDNN picks for a problem, and what each instruction set is worth to it."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator

import torch

from ridgeline import sysinfo
from ridgeline.errors import first_line
from ridgeline.kernels.folders import Problem, Shape
from ridgeline.ladder.answers import SEED, Answer
from ridgeline.ladder.entries import BURST_S, Entry, accept
from ridgeline.ladder.isolation import START_S, Failure, Worker
from ridgeline.records import Rung, Samples

NO_LIMIT = "oneDNN, no limit"
TIMEOUT_S = 600.0
EXECUTED = re.compile(r"^\w+_verbose,.*?\bexec,cpu,(?:matmul|inner_product|convolution),([^,]+),", re.MULTILINE)
BENCHDNN_LINE = re.compile(r"^ridgeline,([^,%]*),(\d[\d.]*(?:e[-+]?\d+)?)\s*$", re.MULTILINE)


def limits() -> Iterator[tuple[str, dict[str, str]]]:
    """A name and an environment for each x86 instruction set below this CPU's best, then for no limit."""
    verbose, found = {"ONEDNN_VERBOSE": "1"}, sysinfo.describe().instruction_sets
    for name, value, above in (("SSE4.1", "SSE41", "AVX2"), ("AVX", "AVX", "AVX2"), ("AVX2", "AVX2", "AVX-512")):
        if above in found:
            yield f"oneDNN, {name}", verbose | {"ONEDNN_MAX_CPU_ISA": value}
    yield NO_LIMIT, verbose


class Limited(Entry):
    """oneDNN reads its limit once, so each needs a process of its own."""

    def __init__(self, worker: Worker, name: str, answer: Answer) -> None:
        super().__init__(Rung(name=name, kind="instruction set"))
        self._worker, self._answer = worker, answer

    def _ask(self, budget_s: float) -> float:
        reply = self._worker.ask(TIMEOUT_S, seed=SEED, budget_s=budget_s)
        if cause := reply.get("raised") or reply.get("fault"):
            raise Failure("skipped", cause)
        return float(reply["time_s"])

    def load(self) -> None:
        self._guarded(lambda: len(self._worker.ask(START_S)))

    def _check(self) -> float:
        time_s = self._ask(0)
        accept(self.rung, self._answer.judge(self._worker.output()))
        self.rung.implementation = next(iter(EXECUTED.findall(self._worker.log())), None)
        return time_s

    def _burst(self) -> float:
        return self._ask(BURST_S)


def benchdnn(problem: Problem, shape: Shape) -> Rung | None:
    """oneDNN's own benchmark, if it is on PATH. It makes its own inputs and keeps its own time."""
    if not problem.benchdnn or not (program := shutil.which("benchdnn")):
        return None
    driver, *options = problem.benchdnn(*shape)
    command = [program, driver, "--mode=P", "--max-ms-per-prb=1000", "--perf-template=ridgeline,%impl%,%0time%"]
    rung = Rung(name="benchdnn", kind="instruction set", idea="its own inputs; a mean")
    try:
        env = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        with sysinfo.unpinned():
            done = subprocess.run(
                [*command, *options], capture_output=True, stdin=subprocess.DEVNULL, env=env, timeout=TIMEOUT_S
            )
        found = BENCHDNN_LINE.search(done.stdout.decode(errors="replace"))
        if done.returncode or not found or not float(found[2]):
            raise ValueError(f"it gave no time, and exit status {done.returncode}")
        rung.implementation, rung.samples = found[1], Samples([float(found[2]) / 1e3])
    except (OSError, subprocess.TimeoutExpired, ValueError) as error:
        rung.status = "skipped"
        rung.detail = first_line(error) if isinstance(error, ValueError) else f"it didn't run ({type(error).__name__})"
    return rung
