"""Sets measured rungs against the roof and against the fastest peer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ridgeline import timing, units
from ridgeline.capture.profiler import Capture
from ridgeline.capture.runner import calls_of
from ridgeline.cost.floors import Floor
from ridgeline.kernels.folders import Problem, Shape
from ridgeline.records import Hardware, Ladder, Rung, Work
from ridgeline.roofline.attribution import score
from ridgeline.timing.comparison import Ratio, speedups

LOOSE_ROOF_RATIO = 1.5
LEEWAY = 1.15  # a ceiling is itself measured, on a machine whose speed wanders


class Costed(NamedTuple):
    work: Work
    floor: Floor


def costed(run: timing.Step, hardware: Hardware) -> Costed:
    """From the cost model, as a profile of the same call would have it."""
    capture = Capture()
    with capture.running(), capture.step():
        run()
    scored = score(calls_of(capture, capture.steps()[0]), hardware)
    calls = [Costed(item.call.cost, item.floor) for item in scored if item.call.cost and item.floor]
    return max(calls, key=lambda call: call.floor.time_s)


def shortened(call: Costed, share: float) -> Costed:
    """For a rung that gets the same result from only that share of the arithmetic."""
    return call._replace(floor=call.floor._replace(compute_s=share * call.floor.compute_s))


def rate(rung: Rung, call: Costed) -> None:
    rung.floor_s = call.floor.time_s
    if rung.status == "ok":
        rung.time_s = rung.samples.median_s
        rung.flops_per_s, rung.bytes_per_s = call.work.flops / rung.time_s, call.work.bytes / rung.time_s
        rung.roof_share = rung.floor_s / rung.time_s


def compare(rungs: Sequence[Rung]) -> str | None:
    """Fills in the speed-ups, and returns the name of the peer that they are over."""
    peers = [rung for rung in rungs if rung.kind == "peer" and rung.time_s]
    best = min(peers, key=lambda rung: rung.samples.median_s, default=None)
    for rung in rungs:
        if best and rung.time_s:
            rung.speedup = Ratio.of_rounds(speedups(best.samples, rung.samples)).value
    return best.name if best else None


def doubt(rungs: Sequence[Rung]) -> list[str]:
    """Nothing beats the roof. If a trusted kernel seems to, the roof is too low. If only the user's does, it fails."""
    trusted = max((rung.roof_share or 0 for rung in rungs if rung.kind != "yours"), default=0)
    for rung in rungs:
        if rung.kind == "yours" and (rung.roof_share or 0) > LEEWAY * max(1, trusted):
            rung.status = "above the roof"
            rung.detail = (
                f"it took {units.seconds(rung.time_s)}, and this work needs {units.seconds(rung.floor_s)} here. "
                "Either it skips work, or the ceilings are too low: measure them with ridgeline machine --refresh"
            )
    if names := [rung.name for rung in rungs if rung.kind != "yours" and (rung.roof_share or 0) > 1]:
        return [
            f"Above the roof: {units.listing(names)}. The machine is faster now than when its ceilings were measured. "
            "Measure them again with ridgeline machine --refresh."
        ]
    return []


def ladder(
    problem: Problem, shape: Shape, call: Costed, rungs: list[Rung], notes: list[str], hardware: Hardware, threads: int
) -> Ladder:
    """Of rungs that have been rated."""
    return Ladder(
        op=problem.name,
        formula=problem.formula,
        shape=dict(zip(problem.axes, shape, strict=True)),
        device="cuda" if hardware.kind == "gpu" else "cpu",
        threads=threads,
        flops=call.work.flops,
        bytes=call.work.bytes,
        floor_s=call.floor.time_s,
        bound=call.floor.bound,
        level=call.floor.level if call.floor.bound == "memory" else None,
        tolerance=problem.tolerance(shape),
        best_peer=compare(rungs),
        rungs=rungs,
        notes=[*doubt(rungs), *notes],
        hardware=hardware,
    )


def loose_roofs(calls: Mapping[str, Costed], hardware: Hardware) -> Iterator[str]:
    """A floor must allow for a cache that holds the data, even where it is so full that it seldom will."""
    for name, (work, floor) in calls.items():
        point = max((p for p in hardware.sweep if p.bytes <= work.bytes), key=lambda p: p.bytes, default=None)
        if point and floor.memory_s > floor.compute_s and work.bytes / floor.time_s > LOOSE_ROOF_RATIO * point.best:
            yield (
                f'The roof of rung "{name}" is loose: its {units.size(work.bytes)} barely fit in cache, and a probe '
                f"over {units.cache_size(point.bytes)} reached only {units.byte_rate(point.best)}."
            )
