"""Shapes for each ladder, and a way to run one kernel on them."""

from ridgeline.kernels.gpu.launchers import Emulator
from ridgeline.ladder import problems
from ridgeline.ladder.gpu import counted
from ridgeline.ladder.gpu.bench import Bench

ARCH = "sm_75"  # one of the two that all must compile for, so that the tests share their PTX
ROWS = [(1, 1), (3, 31), (9, 257), (65, 32)]
AWKWARD = {
    "matmul": [(1, 1, 1), (31, 33, 17), (129, 7, 3), (2, 3, 131)],
    "reduction": [(1,), (255,), (257,), (4099,), (12289,)],
    "softmax": ROWS,
    "layernorm": ROWS,
    "gelu": ROWS,
    "gelu-tanh": ROWS[1:3],
    "attention": [(1, 1, 1, 1), (2, 3, 7, 5), (1, 1, 65, 3), (1, 1, 9, 67)],
    "add-relu": ROWS,
}


def bench_for(op, shape, launcher=None):
    return Bench(problems.find(op), shape, launcher or Emulator(ARCH))


def checked(bench, entrant):
    counted.check(bench, entrant)
    return entrant.rung


def hazards_in(emulator):
    return [hazard for _, run in emulator._runs for hazard in run.tally.hazards]


def run_rung(op, name, shape, launcher=None):
    bench = bench_for(op, shape, launcher)
    return checked(bench, bench.lesson(next(each for each in bench.problem.lessons(on_gpu=True) if each.name == name)))
