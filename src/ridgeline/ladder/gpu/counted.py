"""A GPU ladder without a GPU: each rung runs in the emulator, which checks it and counts what it does."""

import math
from collections import Counter
from pathlib import Path

from ridgeline.emulator import tally
from ridgeline.errors import InputError
from ridgeline.kernels.folders import Problem, Shape
from ridgeline.kernels.gpu.launchers import Emulator
from ridgeline.ladder.gpu import bench as benches
from ridgeline.ladder.gpu.bench import Bench, Entrant
from ridgeline.ladder.isolation import Failure, Worker
from ridgeline.ladder.yours import Yours
from ridgeline.progress import stage
from ridgeline.records import Rung
from ridgeline.records.emulation import MAX_STEPS, Counts
from ridgeline.records.ladder import EmulatedLadder

MAX_PRODUCTS, MAX_ELEMENTS, MAX_LOOP_TERMS = 2**27, 2**24, 2**16
STEPS_A_TERM = 60  # ample for the plainest rung's passes over one row


def climb(
    problem: Problem, shape: Shape, mine: Path | None, timeout_s: float, reason: str
) -> tuple[EmulatedLadder, str]:
    """With what the user's Python printed."""
    bench, work = on_emulator(problem, shape), benches.work_of(problem, shape)
    entrants = [bench.lesson(lesson) for lesson in problem.lessons(on_gpu=True)]
    output = ""
    if mine and mine.suffix.lower() == ".cu":
        entrants.append(bench.users_cuda(mine))
    for entrant in entrants[::-1]:  # the user's first, so that a file that doesn't compile costs no wait
        check(bench, entrant)
    rungs, notes = [entrant.rung for entrant in entrants], benches.notes_on(entrants)
    if mine and mine.suffix.lower() == ".py":
        rung, output = _interpreted(problem, shape, mine, timeout_s)
        rungs.append(rung)
        notes.append(f"{rung.name} has no counts: it ran on the CPU, with any Triton kernel in Triton's interpreter.")
    assert isinstance(bench.launcher, Emulator)
    ladder = EmulatedLadder(
        op=problem.name,
        formula=problem.formula,
        shape=dict(zip(problem.axes, shape, strict=True)),
        arch=bench.launcher.arch,
        reason=reason,
        flops=work.flops,
        bytes=work.bytes,
        tolerance=problem.tolerance(shape),
        rungs=rungs,
        notes=notes,
    )
    return ladder, output


def on_emulator(problem: Problem, shape: Shape) -> Bench:
    longest = (problem.longest_loop or problem.depth)(*shape)
    elements = max(map(math.prod, problem.arrays(*shape).values()))
    if problem.steps(shape) > MAX_PRODUCTS or elements > MAX_ELEMENTS or longest > MAX_LOOP_TERMS:
        raise InputError(
            "That shape needs a GPU: it would take the emulator too long. "
            f"Use a --shape nearer {'x'.join(map(str, problem.emulator_shape))}."
        )
    return Bench(problem, shape, Emulator(max_steps=MAX_STEPS + STEPS_A_TERM * longest))


def check(bench: Bench, entrant: Entrant) -> None:
    rung, emulator = entrant.rung, bench.launcher
    assert isinstance(emulator, Emulator)
    if rung.status != "ok":
        return
    stage(f"Emulating, {rung.name}")
    bench.reset()
    entrant.run()
    runs = emulator.finished()
    totals: Counter[str] = Counter()
    for run in runs:
        totals.update({name: getattr(run, name) for name in Counts.__struct_fields__ if name != "intensity"})
    longest = max(runs, key=lambda run: run.warp_instructions)
    rung.counts, rung.registers, rung.occupancy = Counts(**tally.fields(totals)), longest.registers, longest.occupancy
    rung.hazards = [hazard for run in runs for hazard in run.hazards]
    try:
        if rung.hazards:
            raise Failure("hazard", "; ".join(map(str, rung.hazards[:3])))
        bench.judge(entrant, None)
    except Failure as failure:
        failure.mark(rung)


def _interpreted(problem: Problem, shape: Shape, path: Path, timeout_s: float) -> tuple[Rung, str]:
    with Worker(problem, shape, path=path, env={"TRITON_INTERPRET": "1"}) as worker:
        entry = Yours(worker, path, problem, shape, timeout_s)
        entry.load()
        entry.check()
        return entry.rung, worker.log() + entry.output
