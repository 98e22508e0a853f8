"""A table of chips, which of them a name means, and how much weaker one's GPU is than another's."""

import difflib
import math
import re
from collections.abc import Sequence
from pathlib import Path

from ridgeline import tables, units
from ridgeline.errors import InputError
from ridgeline.records.routing import Chip, Slowdown

COUNTS, SCORES = ("gpu_cores", "cpu_cores"), ("gpu_score", "cpu_score", "bandwidth_gbs")
STEPS = (1, 1.15, 1.3, 1.5, 1.75, 2, 2.5, 3, 4)
WITHIN, ACROSS, FROM_CORES = 1.25, 1.5, 2.0  # margins: a GPU path chosen wrongly costs more than one missed
MAX_CHIPS = 1000
SPELLING = re.compile(r"(?P<name>[^:]*[^:\s])\s*(?::\s*(?P<gpu>[1-9]\d{0,5})\s*(?::\s*(?P<cpu>[1-9]\d{0,5}))?)?")


def read(path: Path) -> list[Chip]:
    table = tables.read(path, ("name", *COUNTS))
    if len(table.lines) > MAX_CHIPS:
        raise InputError(f"{path} has {len(table.lines):,} chips, and the limit is {MAX_CHIPS:,}.")
    columns = {name: at for name in (*COUNTS, *SCORES) if (at := table.column(name)) is not None}
    mark, chips = table.decimal_mark(columns.values()), []
    for line in table.lines:
        figures = {}
        for name, at in columns.items():
            if name in COUNTS or line.cells[at]:
                figures[name] = value = tables.number(line.cells[at], mark) or 0.0
                if not 1e-9 < value < 1e12 or (name in COUNTS and not value.is_integer()):
                    noun = "a whole number" if name in COUNTS else "empty or a number"
                    shown = f"{line.cells[at]!r:.40}" if line.cells[at] else "empty"
                    raise table.fault(line, f"{name} is {shown}, and must be {noun} above 0.")
        if not (title := line.cells[table.column("name") or 0]):
            raise table.fault(line, "name is empty, and must be a chip's.")
        chips.append(Chip(title, int(figures["gpu_cores"]), int(figures["cpu_cores"]), *map(figures.get, SCORES)))
    return chips


def beside(timings: Path) -> Path | None:
    found = [path for path in timings.parent.glob("*") if path.name.lower().endswith("chips.csv")]
    return found[0] if len(found) == 1 else None


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()).removeprefix("apple")


def _fullest(chips: Sequence[Chip]) -> Chip:
    return max(chips, key=lambda chip: (chip.gpu_cores, chip.cpu_cores))


def find(spelled: str, chips: Sequence[Chip]) -> Chip:
    """NAME[:GPU_CORES[:CPU_CORES]]. With both counts it needn't be in the table."""
    if not (parts := SPELLING.fullmatch(spelled.strip())):
        raise InputError(f"Write a chip as NAME, NAME:GPU_CORES or NAME:GPU_CORES:CPU_CORES, not {spelled!r:.60}.")
    name, gpu, cpu = parts["name"], int(parts["gpu"] or 0), int(parts["cpu"] or 0)
    named = [chip for chip in chips if _key(chip.name) == _key(name)]
    if matches := [chip for chip in named if gpu in (0, chip.gpu_cores) and cpu in (0, chip.cpu_cores)]:
        return _fullest(matches)
    if cpu:
        return Chip(name, gpu, cpu)
    near = [f"{chip.name}:{chip.gpu_cores}" for chip in named]
    near = near or difflib.get_close_matches(f"Apple {name}", list(dict.fromkeys(chip.name for chip in chips)))
    cause = f"No chip in the table (--chips) is called {spelled!r:.60}."
    cause = cause if chips else "There is no table of chips. Give one with --chips."
    guess = f" Did you mean {units.listing(near, 'or')}?" if near else ""
    raise InputError(f"{cause}{guess} To go by core counts alone, write NAME:GPU_CORES:CPU_CORES.")


def guess(path: Path, chips: Sequence[Chip]) -> Chip | None:
    """From a file's name, such as m5pro_eigh.csv."""
    words = re.findall(r"[^\W_]+", path.stem.casefold())
    runs = {_key("".join(words[start:end])) for end in range(len(words) + 1) for start in range(end)}
    longest = max((key for chip in chips if (key := _key(chip.name)) in runs), key=len, default=None)
    return _fullest([chip for chip in chips if _key(chip.name) == longest]) if longest else None


def generation(chip: Chip) -> str:
    """The name up to its first number: m5 for an M5 Pro."""
    found = re.match(r"\D*\d+", chip.name)
    return _key(found[0] if found else chip.name)


def nearest(target: Chip, anchors: Sequence[Chip]) -> Chip:
    def distance(anchor: Chip) -> tuple[bool, bool, float]:
        ratio = max(anchor.gpu_cores / target.gpu_cores, target.gpu_cores / anchor.gpu_cores)
        return anchor != target, generation(anchor) != generation(target), ratio

    return min(anchors, key=distance)


def step_up(factor: float) -> float:
    return float(next((step for step in STEPS if factor <= step or math.isclose(factor, step)), STEPS[-1]))


def slowdown(target: Chip, anchor: Chip) -> Slowdown:
    if target.gpu_score and target.cpu_score and anchor.gpu_score and anchor.cpu_score:
        scored, cpu = True, target.cpu_score / anchor.cpu_score
        q = q_bandwidth = target.gpu_score / anchor.gpu_score / cpu
        if target.bandwidth_gbs and anchor.bandwidth_gbs:
            q_bandwidth = min(q, target.bandwidth_gbs / anchor.bandwidth_gbs / cpu)
        margin = WITHIN if generation(target) == generation(anchor) else ACROSS
    else:
        scored, margin = False, FROM_CORES
        q = q_bandwidth = (target.gpu_cores / target.cpu_cores) / (anchor.gpu_cores / anchor.cpu_cores)
    margin = 1.0 if target == anchor else margin
    return Slowdown(
        chip=target,
        anchor=anchor,
        basis="measured" if target == anchor else "benchmarks" if scored else "core counts",
        q=q,
        q_bandwidth=q_bandwidth,
        margin=margin,
        compute=step_up(margin / q),
        bandwidth=step_up(margin / q_bandwidth),
    )


def beyond_the_steps(slow: Slowdown) -> str | None:
    if (needed := slow.margin / slow.q_bandwidth) <= STEPS[-1]:
        return None
    return (
        f"{slow.chip.title} needs a slowdown of {needed:.1f}, and the largest step is {STEPS[-1]}. "
        "Its policy may send too much to the GPU. Calibrate it, or measure it."
    )
