"""Turns a CPU's raw rates into ceilings."""

from itertools import takewhile
from typing import NamedTuple

from ridgeline.hardware.survey import ONEDNN, Survey, capacity
from ridgeline.records import LEVELS, Hardware, MatmulRate, SweepPoint
from ridgeline.records.hardware import Origin
from ridgeline.sysinfo import System

# Multiply-adds an instruction set can issue for each fp32 one, at most. Best first.
SPEEDUPS = {
    "bf16": {"AMX": 16, "bf16": 2},
    "fp16": {"AMX-fp16": 16, "fp16": 2},
    "int8": {"AMX": 32, "i8mm": 8, "VNNI": 4, "dotprod": 4},
}
WITHOUT_INSTRUCTIONS = {"bf16": 1, "fp16": 1, "int8": 2}  # widened to fp32, or to 16-bit pairs
MAX_CACHE_BYTES = {"L1": 128 * 1024, "L2": 2 * 1024 * 1024}  # a core, where the machine reports no size
SAME_LEVEL = 0.85  # of the best rate
FASTER_THAN_DRAM = 1.2


class Level(NamedTuple):
    points: list[SweepPoint]  # the working sets that no nearer level helps with
    capacity_bytes: int | None


def _best(points: list[SweepPoint]) -> float:
    return max(point.best for point in points)


def _plateau_bytes(points: list[SweepPoint], limit_bytes: int) -> int:
    """The largest working set that is read about as fast as any."""
    best = max(point.read for point in points)
    return min(limit_bytes, max(point.bytes for point in points if point.read >= SAME_LEVEL * best))


def memory_levels(sweep: list[SweepPoint], system: System, threads: int) -> dict[str, Level]:
    """Splits the sweep by the level that serves it.

    The last cache's size is read off the curve: a virtual machine reports the whole socket's. So is any
    size that isn't reported, and such a level counts only if it is slower than the one before.
    """
    beyond = sweep[-1].read * FASTER_THAN_DRAM
    cached = list(takewhile(lambda point: point.read > beyond, sweep))
    reach = cached[-1].bytes if cached else 0
    levels: dict[str, Level] = {}
    nearer = 0
    for name in LEVELS[:-1]:
        if not (points := [point for point in cached if point.bytes >= 2 * nearer]):
            break
        if name == "L3":
            nearer = reach
        elif name in system.caches:
            nearer = min(nearer + capacity(system, name, threads), reach)
        else:
            nearer = min(nearer + _plateau_bytes(points, MAX_CACHE_BYTES[name] * threads), reach)
        before = next(reversed(levels), None)
        if before and name not in system.caches and _best(points) > SAME_LEVEL * _best(levels[before].points):
            levels[before] = levels[before]._replace(capacity_bytes=nearer)  # so that floors stay lower bounds
        else:
            levels[name] = Level(points, nearer)
    far = [point for point in sweep if point.bytes >= 4 * max(reach, sweep[-1].bytes // 16)]
    return levels | {"DRAM": Level(far or sweep[-1:], None)}


def cpu_hardware(survey: Survey, system: System, threads: int) -> Hardware:
    # A library can beat the FMA units where it has a matrix coprocessor, as on Apple silicon.
    fp32 = max(survey.fma_flops or 0, survey.matmul_flops["fp32"], survey.matmul_flops.get(ONEDNN, 0))
    peaks: dict[str, float | None] = {"fp32": fp32, "fp64": fp32 / 2}
    origin: dict[str, Origin] = {"peak_flops.fp32": "measured", "peak_flops.fp64": "estimated"}
    matmul = {"fp32": MatmulRate(survey.matmul_flops["fp32"], True, survey.matmul_flops.get(ONEDNN))}
    for dtype, speedups in SPEEDUPS.items():
        achieved = survey.matmul_flops.get(dtype, 0)
        # A flag isn't enough: the kernel may withhold AMX, or torch may not use the instructions.
        working = [
            speedup
            for name, speedup in speedups.items()
            if name in system.instruction_sets and achieved > matmul["fp32"].flops * max(0.6, speedup / 8)
        ]
        estimate = fp32 * max(working, default=WITHOUT_INSTRUCTIONS[dtype])
        peaks[dtype] = max(estimate, achieved)
        origin[f"peak_flops.{dtype}"] = "measured" if achieved > estimate else "estimated"
        if achieved:
            matmul[dtype] = MatmulRate(achieved, native=bool(working))

    levels = memory_levels(survey.sweep, system, threads)
    origin |= {f"bandwidth.{name}": "measured" for name in levels}
    origin |= {f"function_rates.{name}": "measured" for name in survey.function_rates}
    absent: dict[str, float | None] = dict.fromkeys(LEVELS)
    return Hardware(
        name=system.cpu,
        kind="cpu",
        threads=threads,
        peak_flops=peaks,
        bandwidth=absent | {name: _best(level.points) for name, level in levels.items()},
        read_bandwidth=absent | {name: max(p.read for p in level.points) for name, level in levels.items()},
        capacity_bytes={name: level.capacity_bytes for name, level in levels.items() if level.capacity_bytes},
        memory_bytes=system.memory_bytes,
        function_rates=survey.function_rates,
        origin=origin,
        method=survey.method,
        matmul=matmul,
        sweep=survey.sweep,
        system=system,
    )
