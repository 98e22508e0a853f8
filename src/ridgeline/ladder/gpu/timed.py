"""A GPU ladder on a GPU: each rung is checked, then timed by the device with a cold L2, beside PyTorch."""

import math
import secrets
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from ridgeline import timing, units
from ridgeline.cost import floors
from ridgeline.errors import InputError, first_line
from ridgeline.hardware import events, gpu, library
from ridgeline.kernels import contenders
from ridgeline.kernels.folders import Problem, Shape
from ridgeline.kernels.gpu import tritons
from ridgeline.kernels.gpu.driver import Gpu
from ridgeline.ladder import scoring
from ridgeline.ladder.climb import ROUNDS, Outcome
from ridgeline.ladder.entries import SLOW_S
from ridgeline.ladder.gpu import bench as benches
from ridgeline.ladder.gpu.bench import Bench, Entrant
from ridgeline.ladder.gpu.cold_timer import ColdTimer
from ridgeline.ladder.gpu.visitor import Visitor
from ridgeline.ladder.isolation import Failure
from ridgeline.progress import stage
from ridgeline.records import Ladder, Rung, Samples

CALLS_A_ROUND = 3
# Of each array, in floats: the inputs as they were, the float64 reference, and its errors.
INPUT_COPIES, OUTPUT_COPIES = 5, 12
LOST = "Nothing else is shown, since the GPU doesn't recover from that within a process."
IN_CACHE = "The output fits in L2, where it can stay until after the clock stops. The roof is then too low."


def climb(problem: Problem, shape: Shape, device: str, mine: Path | None, timeout_s: float) -> Outcome:
    launcher = Gpu(device)
    _check_fits(problem, shape, launcher.device)
    hardware, work = gpu.measure_gpu(launcher.device), benches.work_of(problem, shape)
    l2_bytes, visitor = hardware.capacity_bytes.get("L2", 0), Visitor(mine) if mine else None
    with library.exact_precision("fp32", launcher.device):
        bench = Bench(problem, shape, launcher)
        cold = ColdTimer(launcher.device, l2_bytes)
        entrants = _race_with(visitor, bench, cold, timeout_s) if visitor else _race(bench, cold)
    notes = [*benches.notes_on(entrants), *(visitor.notes if visitor else ())]
    for entrant in entrants:
        scoring.rate(entrant.rung, scoring.Bill(work, floors.cold_floor(work, entrant.precision.dtype, hardware)))
    rungs, floor = [entrant.rung for entrant in entrants], floors.cold_floor(work, "fp32", hardware)
    if work.bytes < 2 * l2_bytes and floor.bound == "memory" and bench.out.numel() > 1:
        notes.append(IN_CACHE)
    ladder = Ladder(
        op=problem.name,
        formula=problem.formula,
        shape=dict(zip(problem.axes, shape, strict=True)),
        device="cuda",
        threads=1,
        flops=work.flops,
        bytes=work.bytes,
        floor_s=floor.time_s,
        bound=floor.bound,
        level=floor.level if floor.bound == "memory" else None,
        tolerance=problem.tolerance(shape),
        best_peer=scoring.compare(rungs),
        rungs=rungs,
        notes=[*scoring.doubt(rungs), *notes],
        hardware=hardware,
    )
    return Outcome(ladder, visitor.traceback if visitor else "")


def _check_fits(problem: Problem, shape: Shape, device: str) -> None:
    floats = INPUT_COPIES * sum(map(math.prod, problem.inputs(shape)))
    floats += OUTPUT_COPIES * math.prod(problem.output(shape)) + problem.gpu_working_floats(*shape)
    if (needed := 4 * floats) > (free := gpu.free_memory_bytes(device)):
        raise InputError(
            f"That shape is too large for the GPU: with its float64 check it needs about {units.size(needed)}, "
            f"and {units.size(free)} is free. Use a smaller --shape."
        )


def _race(bench: Bench, cold: ColdTimer, *yours: Entrant) -> list[Entrant]:
    lessons, libraries = list(_lessons(bench)), list(_peers(bench))
    for entrant in [*lessons, *libraries]:
        _check(bench, entrant)
    entrants = [*lessons, *yours, *libraries]
    _time(entrants, cold)
    return entrants


def _race_with(visitor: Visitor, bench: Bench, cold: ColdTimer, timeout_s: float) -> list[Entrant]:
    """The user's kernel is checked first, and again at the end, when an answer that it kept would be stale."""
    try:
        yours = visitor.enter(bench)
        _check(bench, yours, timeout_s)
        if yours.rung.status != "timed out":
            entrants = _race(bench, cold, yours)
            bench.refill(secrets.randbits(63))
            _check(bench, yours, timeout_s)
            return entrants
    except Exception as error:  # a fault shows in whichever call comes next, as any of several errors
        if not events.has_crashed():
            raise
        Failure("crashed", first_line(error).partition(". ")[0].rstrip(".")).mark(visitor.rung)
    visitor.notes.append(LOST)
    return [Entrant(visitor.rung, lambda: None)]


def _optional(run: Callable[[], object]) -> Callable[[], object]:
    """Triton builds its launcher with the host's C compiler, and the other rungs can do without."""

    def attempt() -> object:
        try:
            return run()
        except Exception as error:
            raise Failure("skipped", f"Triton can't run it here ({first_line(error)})") from None

    return attempt


def _lessons(bench: Bench) -> Iterator[Entrant]:
    for lesson in bench.problem.lessons(on_gpu=True):
        entrant = bench.lesson(lesson)
        yield entrant if lesson.source.endswith(".cu") else entrant._replace(run=_optional(entrant.run))


def _peers(bench: Bench) -> Iterator[Entrant]:
    theirs, given = contenders.of(bench.problem), [*bench.given, *bench.problem.scalars(bench.shape)]
    yield Entrant(Rung(name="PyTorch", kind="peer"), partial(theirs.torch, bench.out, *given))
    if bench.problem.has_triton and tritons.is_installed():
        compiled = torch.compile(theirs.reference, dynamic=False)
        yield Entrant(Rung(name="torch.compile", kind="peer"), _optional(partial(compiled, *given)))


def _check(bench: Bench, entrant: Entrant, timeout_s: float = math.inf) -> None:
    if entrant.rung.status != "ok":
        return
    stage(f"Checking against float64, {entrant.rung.name}")
    try:
        bench.reset()
        result = entrant.run()
        if not events.finishes_within(timeout_s):
            raise Failure("timed out", f"it was still running after {timeout_s:g} s")
        bench.judge(entrant, result)
    except Failure as failure:
        failure.mark(entrant.rung)


def _time(entrants: list[Entrant], cold: ColdTimer) -> None:
    def turn(entrant: Entrant, calls: int) -> float:
        try:
            if entrant.rung.status == "ok":
                return statistics.median(cold(entrant.run) for _ in range(calls))
        except Failure as failure:
            failure.mark(entrant.rung)
        return math.nan

    stage("Timing")
    first_s = [turn(entrant, 1) for entrant in entrants]
    quick = [at for at, each in enumerate(entrants) if first_s[at] < SLOW_S or each.rung.kind == "peer"]
    samples = timing.take_turns({at: partial(turn, entrants[at], CALLS_A_ROUND) for at in quick}, rounds=ROUNDS)
    for at, entrant in enumerate(entrants):
        if entrant.rung.status == "ok":
            entrant.rung.samples = samples.get(at) or Samples([first_s[at]])
