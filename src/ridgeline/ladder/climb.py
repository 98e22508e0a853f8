"""Runs one ladder: checks every contender, then times them in turns."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import torch

from ridgeline import sysinfo, timing, units
from ridgeline.errors import InputError
from ridgeline.hardware.interference import busy_now
from ridgeline.hardware.machine import measure_cpu
from ridgeline.kernels import contenders, rungs
from ridgeline.kernels.contenders import Contender
from ridgeline.kernels.folders import Lesson, Problem, Shape
from ridgeline.ladder import answers, onednn, peers, scoring
from ridgeline.ladder.entries import Entry, Local, c_call
from ridgeline.ladder.isolation import Worker
from ridgeline.ladder.yours import Yours
from ridgeline.progress import stage
from ridgeline.records import Ladder, Rung, Samples
from ridgeline.records.ladder import Kind
from ridgeline.records.samples import NOISY_SPREAD

ROUNDS = 7
PATIENCE_S = 10.0  # for one call of a lower rung
ARRAY_COPIES = 10  # of each array: float64 references, the peers' layouts and the errors


class Outcome(NamedTuple):
    ladder: Ladder
    users_output: str  # what their kernel printed, and any traceback


class Bench:
    """One set of inputs, with its answer."""

    def __init__(self, problem: Problem, shape: Shape) -> None:
        self.problem, self.shape = problem, shape
        self.given, self.out = answers.inputs(problem, shape, answers.SEED), torch.empty(problem.output(shape))
        self.answer = answers.Answer(problem, shape, self.given)

    def enter(self, contender: Contender, kind: Kind) -> Local:
        own = answers.Answer(self.problem, self.shape, contender.rounded()) if contender.rounded else None
        return Local(Rung(name=contender.name, kind=kind, idea=contender.idea), contender, self.out, self.answer, own)

    def lesson(self, lesson: Lesson) -> Local:
        function = rungs.function(lesson.source, self.problem.symbol)
        run = c_call(function, self.problem, self.shape, self.given, self.out)
        return self.enter(Contender(lesson.name, lesson.idea, run), "rung")

    def top_rungs(self) -> list[Local]:
        top = contenders.of(self.problem).top(self.out, *self.given, *self.problem.scalars(self.shape))
        return [self.enter(c, "rung") for c in top]

    def peers(self) -> list[Local]:
        return [self.enter(c, "peer") for c in peers.libraries(self.problem, self.shape, self.given, self.out)]


def climb(problem: Problem, shape: Shape, threads: int, mine: Path | None = None, timeout_s: float = 30) -> Outcome:
    processes = 1 + bool(mine) + bool(problem.benchdnn)
    floats = ARRAY_COPIES * processes * problem.elements(shape) + problem.working_floats(*shape)
    check_fits(floats, sysinfo.available_memory_bytes(), "memory")
    with peers.level_field(threads), ExitStack() as workers:
        yours = None
        if mine:  # first, so that a file that doesn't compile costs no wait
            worker = workers.enter_context(Worker(problem, shape, path=mine, env={}))
            (yours := Yours(worker, mine, problem, shape, timeout_s)).load()
        hardware = measure_cpu(threads)
        stage("Building the rungs (cached afterwards)")
        bench = Bench(problem, shape)
        ours, libraries = bench.top_rungs(), bench.peers()
        costs = {entry.rung.name: scoring.costed(entry.contender.run, hardware) for entry in ours or libraries[:1]}
        main = next(iter(costs.values()))
        costs |= {name: scoring.shortened(main, share) for name, share in problem.shortcuts(*shape).items()}
        asked = problem.benchdnn and peers.has_onednn(problem)
        entries = [*_lessons(bench), *ours, *filter(None, [yours]), *libraries]
        entries += _instruction_sets(bench, workers) if asked else []
        for entry in entries:
            entry.check()
        busy = busy_now(threads)  # not during the timing, when our own workers would count as other programs
        time_in_turns(entries)
        busy = busy or busy_now(threads)
        if yours:
            yours.check_again()
        found = [entry.rung for entry in entries]
        found += filter(None, [onednn.benchdnn(problem, shape)])
        users_output = worker.log() + yours.output if yours else ""

    picked = next((rung.implementation for rung in found if rung.name == onednn.NO_LIMIT), None)
    for rung in found:
        scoring.rate(rung, costs.get(rung.name, main))
        if rung.name == "oneDNN":
            rung.implementation = picked
    notes = [*scoring.loose_roofs(costs, hardware), *_caveats(problem, found, busy)]
    return Outcome(scoring.ladder(problem, shape, main, found, notes, hardware, threads), users_output)


def time_in_turns(entries: Sequence[Entry]) -> None:
    stage("Timing")
    timers = {entry: entry.time for entry in entries if not entry.slow}
    samples = timing.take_turns(timers, rounds=ROUNDS)
    for entry in entries:
        if entry.rung.status == "ok":
            entry.rung.samples = samples.get(entry) or Samples([entry.first_s])


def check_fits(floats: int, free: int, where: str) -> None:
    if (needed := 4 * floats) > free:
        raise InputError(
            f"That shape is too large for {where}: with its float64 check it needs about {units.size(needed)}, "
            f"and {units.size(free)} is free. Use a smaller --shape."
        )


def _lessons(bench: Bench) -> Iterator[Entry]:
    """A naive loop can take an hour on a large shape, and C can't be interrupted. So try it on the default first."""
    problem = bench.problem
    growth = problem.steps(bench.shape) / problem.steps(problem.default)
    trial = Bench(problem, problem.default) if growth > 8 and problem.rungs else None
    for lesson in problem.lessons():
        if trial:
            (entry := trial.lesson(lesson)).check()
            if entry.first_s * growth > PATIENCE_S:
                entry.rung.status = "skipped"
                entry.rung.detail = (
                    f"a call would take about {units.seconds(entry.first_s * growth)}, so it was only checked, "
                    f"at {'x'.join(map(str, problem.default))}"
                )
                yield entry
                continue
        yield bench.lesson(lesson)


def _instruction_sets(bench: Bench, workers: ExitStack) -> list[onednn.Limited]:
    stage("Starting oneDNN under each instruction set")
    entries = []
    for name, env in onednn.limits():
        worker = workers.enter_context(Worker(bench.problem, bench.shape, path=None, env=env))
        entries.append(onednn.Limited(worker, name, bench.answer))
    for entry in entries:
        entry.load()
    return entries


def _caveats(problem: Problem, found: Sequence[Rung], busy: bool) -> Iterator[str]:
    if not peers.has_onednn(problem):
        yield f"oneDNN is left out: this torch has no way to run its {problem.name}."
    yield from problem.notes
    spreads = sorted(rung.samples.spread or 0 for rung in found if rung.time_s)
    if busy:  # threads that wait for a core take whole scheduler ticks, so even a steady time can be far too long
        yield "Other programs were using the cores, which slows threaded kernels most. Run it again when they are idle."
    elif spreads and spreads[len(spreads) // 2] > NOISY_SPREAD:
        yield "The machine's speed varied from round to round. Trust the ratios more than the times."
