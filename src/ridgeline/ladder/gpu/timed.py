"""A GPU ladder on a GPU: each rung is checked, then timed by the device with a cold L2, beside PyTorch."""

import math
import secrets
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from ridgeline.cost import floors
from ridgeline.errors import first_line
from ridgeline.hardware import events, gpu, library
from ridgeline.kernels import contenders
from ridgeline.kernels.folders import Problem, Shape
from ridgeline.kernels.gpu import tritons
from ridgeline.kernels.gpu.driver import Gpu
from ridgeline.ladder import scoring
from ridgeline.ladder.climb import Outcome, check_fits, time_in_turns
from ridgeline.ladder.entries import Entry
from ridgeline.ladder.gpu import bench as benches
from ridgeline.ladder.gpu.bench import Bench, Entrant
from ridgeline.ladder.gpu.cold_timer import ColdTimer
from ridgeline.ladder.gpu.visitor import Visitor
from ridgeline.ladder.isolation import Failure
from ridgeline.records import Rung

CALLS_A_ROUND = 3
# Of each array, in floats: the inputs as they were, the float64 reference, and its errors.
INPUT_COPIES, OUTPUT_COPIES = 5, 12
LOST = "Nothing else is shown, since the GPU doesn't recover from that within a process."
OUTPUT_IN_CACHE = "The output fits in L2, where it can stay until after the clock stops. The roof is then too low."


def climb(problem: Problem, shape: Shape, device: str, mine: Path | None, timeout_s: float) -> Outcome:
    launcher = Gpu(device)
    floats = INPUT_COPIES * sum(map(math.prod, problem.inputs(shape)))
    floats += OUTPUT_COPIES * math.prod(problem.output(shape)) + problem.gpu_working_floats(*shape)
    check_fits(floats, gpu.free_memory_bytes(launcher.device), "the GPU")
    hardware, work = gpu.measure_gpu(launcher.device), benches.work_of(problem, shape)
    l2_bytes, visitor = hardware.capacity_bytes.get("L2", 0), Visitor(mine) if mine else None
    with library.exact_precision("fp32", launcher.device):
        bench = Bench(problem, shape, launcher)
        cold = ColdTimer(launcher.device, l2_bytes)
        entrants = _race_with(visitor, bench, cold, timeout_s) if visitor else _race(bench, cold)
    notes = [*benches.notes_on(entrants), *(visitor.notes if visitor else ())]
    for entrant in entrants:
        scoring.rate(entrant.rung, scoring.Costed(work, floors.cold_floor(work, entrant.precision.dtype, hardware)))
    rungs, floor = [entrant.rung for entrant in entrants], floors.cold_floor(work, "fp32", hardware)
    if work.bytes < 2 * l2_bytes and floor.bound == "memory" and bench.out.numel() > 1:
        notes.append(OUTPUT_IN_CACHE)
    ladder = scoring.ladder(problem, shape, scoring.Costed(work, floor), rungs, notes, hardware, threads=1)
    return Outcome(ladder, visitor.traceback if visitor else "")


class OnGpu(Entry):
    def __init__(self, entrant: Entrant, bench: Bench, cold: ColdTimer, timeout_s: float = math.inf) -> None:
        super().__init__(entrant.rung)
        self.entrant, self._bench, self._cold, self._timeout_s = entrant, bench, cold, timeout_s

    def _check(self) -> float:
        self._bench.reset()
        result = self.entrant.run()
        if not events.finishes_within(self._timeout_s):
            raise Failure("timed out", f"it was still running after {self._timeout_s:g} s")
        self._bench.judge(self.entrant, result)
        return self._cold(self.entrant.run)

    def _burst(self) -> float:
        return statistics.median(self._cold(self.entrant.run) for _ in range(CALLS_A_ROUND))


def _race(bench: Bench, cold: ColdTimer, *yours: OnGpu) -> list[Entrant]:
    lessons, libraries = ([OnGpu(each, bench, cold) for each in some] for some in (_lessons(bench), _peers(bench)))
    for entry in [*lessons, *libraries]:
        entry.check()
    time_in_turns(entries := [*lessons, *yours, *libraries])
    return [entry.entrant for entry in entries]


def _race_with(visitor: Visitor, bench: Bench, cold: ColdTimer, timeout_s: float) -> list[Entrant]:
    """The user's kernel is checked first, and again at the end, when an answer that it kept would be stale."""
    try:
        (yours := OnGpu(visitor.enter(bench), bench, cold, timeout_s)).check()
        if yours.rung.status != "timed out":
            entrants = _race(bench, cold, yours)
            bench.refill(secrets.randbits(63))
            yours.check()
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
