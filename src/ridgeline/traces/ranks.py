"""What is kept of each rank's trace, and how the ranks of one job compare."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from ridgeline.cost.rows import LayerKey, Scored
from ridgeline.errors import InputError, warn
from ridgeline.grouping import grouped
from ridgeline.records import Collective, Hardware, Samples, Site, Straggler, Timeline
from ridgeline.records.timeline import Scatter
from ridgeline.traces import batches, ledger, memory, omissions, scatter, scoring, serving, table, timeline, tree, twins
from ridgeline.traces.architecture import Architecture
from ridgeline.traces.origins import Origins
from ridgeline.traces.reader import Reader

WORTH_NAMING = 0.02  # of the trace's length
ENGINE_OPS = ("vllm::", "sglang::", "sgl_kernel::", "_C_cache_ops::")
RANK_IN_NAME = re.compile(r"rank[-_]?(\d{1,9})", re.IGNORECASE)


@dataclass
class Rank:
    """All that is kept of one file, so that a job's traces need not fit in memory together."""

    name: str  # of its file, within the folder or archive
    number: int | None
    world_size: int | None
    hardware: Hardware | None
    scored: list[Scored]
    samples: dict[LayerKey, Samples]
    timelines: list[Timeline]
    scatter: Scatter
    kernel_s: float
    peak_memory_bytes: int | None
    peak: memory.Held | None
    python: dict[Site, float]
    sync_site: Site | None
    has_stacks: bool
    has_phases: bool
    has_graphs: bool
    is_served: bool
    notes: list[str]


class Given(NamedTuple):
    """What the user knows of a trace, and it doesn't say."""

    hardware: Hardware | None = None
    model: Architecture | None = None
    example: twins.Example | None = None


def _ledger(reader: Reader, name: str) -> ledger.Ledger:
    events = table.tabulate(reader)
    for caveat in events.caveats:
        warn(f"{name}: {caveat}")
    return ledger.build(tree.build(events))


def as_example(reader: Reader, name: str) -> twins.Example:
    found = _ledger(reader, name)
    if not len(found.tree.table.gpu) or not any(call.op.args and call.kernels() for call in found.calls):
        raise InputError(
            f"{name} has no GPU kernels whose ops have shapes, so --shapes-from can't use it. Record it with graphs "
            "off and record_shapes=True."
        )
    return twins.example_of(found)


def analyse(given: Given, reader: Reader, name: str) -> Rank:
    calls = twins.adopt(_ledger(reader, name), given.example)
    events = calls.tree.table
    hardware, choice = omissions.choose_hardware(events, given.hardware)
    if given.model:
        calls, said = serving.cost(calls, given.model, hardware)
        choice += said
    if given.example and not any(call.inferred == "eager trace" for call in calls.calls):
        choice.append(omissions.NO_TWINS)
    steps = timeline.host_steps(calls)
    floors, doubted = scoring.floors_of(calls, steps, hardware)
    origins = Origins(calls, steps)
    scored, samples = scoring.score(calls, steps, floors, origins)
    peak = memory.at_peak(calls, steps, origins)
    job = events.header.distributed
    rank = job.rank if job and job.rank is not None and job.rank >= 0 else None
    return Rank(
        name=name,
        number=rank,
        world_size=job.world_size if job else None,
        hardware=hardware,
        scored=scored,
        samples=samples,
        timelines=timeline.timelines(calls, steps, rank),
        scatter=scatter.measure(calls, steps),
        kernel_s=float(events.gpu.length[events.is_kernel()].sum()) * timeline.US,
        peak_memory_bytes=events.peak_memory_bytes,
        peak=peak,
        python=origins.python(),
        sync_site=origins.sync_site(),
        has_stacks=bool(origins.stacks),
        has_phases=origins.has_phases(),
        has_graphs=any("GraphLaunch" in name for name in events.api_names),
        is_served=any(batches.parse(each.name) or each.name.startswith(ENGINE_OPS) for each in events.signatures),
        notes=[
            *events.caveats,
            *choice,
            *omissions.notes(calls, scored, doubted, has_steps=bool(steps.names)),
            *omissions.of_origins(origins, timeline.extent(calls) * timeline.US),
        ],
    )


def number(found: Sequence[Rank], source: str) -> list[str]:
    """Gives a number to each rank whose trace has none, and refuses two traces of one rank."""
    unnumbered = [rank for rank in found if rank.number is None]
    for rank in unnumbered:
        matches = filter(None, map(RANK_IN_NAME.search, reversed(rank.name.split("/"))))
        rank.number = int(match[1]) if (match := next(matches, None)) else found.index(rank)
        rank.timelines = [msgspec.structs.replace(each, rank=rank.number) for each in rank.timelines]
    seen: dict[int | None, Rank] = {}
    for rank in found:
        if (other := seen.setdefault(rank.number, rank)) is not rank:
            raise InputError(
                f"{other.name} and {rank.name} in {source} are both rank {rank.number}. "
                "Give one file, or a folder or archive with one trace for each rank."
            )
    return ["Some traces have no rank, so they are numbered by their file names."] if unnumbered else []


def mean_samples(found: Sequence[Rank]) -> dict[LayerKey, Samples]:
    if len(found) == 1:
        return found[0].samples
    count = min((len(samples.times_s) for rank in found for samples in rank.samples.values()), default=0)
    totals: dict[LayerKey, np.ndarray] = defaultdict(lambda: np.zeros(count))
    for rank in found:
        for key, samples in rank.samples.items():
            totals[key] += samples.times_s[:count]
    return {key: Samples((total / len(found)).round(9).tolist()) for key, total in totals.items()}


def with_shared_waits(timelines: Sequence[Timeline]) -> list[Timeline]:
    """Against the fastest call on any rank, since a rank that always waits has no fast one of its own."""
    sized = (each for one in timelines for each in one.collectives if each.bytes and each.time_s)
    alike = grouped(sized, lambda each: (each.op, each.bytes, each.ranks))
    best_s = {
        key: min((each.time_s - (each.waiting_s or 0)) / each.calls for each in same) for key, same in alike.items()
    }

    def waited(each: Collective) -> Collective:
        if len(alike.get(key := (each.op, each.bytes, each.ranks), ())) < 2:
            return each
        return msgspec.structs.replace(each, waiting_s=max(0.0, each.time_s - each.calls * best_s[key]))

    return [msgspec.structs.replace(one, collectives=list(map(waited, one.collectives))) for one in timelines]


def step_times(timelines: Sequence[Timeline]) -> list[float]:
    """Each step's time on its slowest device. Steps go by number, or by position if no number is shared."""
    steps = [timeline.steps or [] for timeline in timelines]
    shared = set.intersection(*({step.name for step in each} for each in steps))
    aligned = [[step for step in each if step.name in shared or not shared] for each in steps]
    return [max(step.wall_s for step in alike) for alike in zip(*aligned, strict=False)]


def straggler(timelines: Sequence[Timeline]) -> Straggler | None:
    """A collective ends when the last rank joins it, so the late rank is the one that spends least time in them.

    That needs no common clock. Where the collectives don't tell, it is the rank with the most to compute.
    """
    if len({each.rank for each in timelines}) < 2:
        return None
    fewest = min(len(each.steps or ()) for each in timelines)

    def share(each: Timeline) -> float:
        """Of its trace, so that a rank which recorded more steps is judged on as many as the others."""
        return fewest / len(each.steps) if fewest and each.steps else 1.0

    margin_s = WORTH_NAMING * max(each.total.wall_s * share(each) for each in timelines)
    measures: dict[str, Callable[[Timeline], float]] = {
        "collectives": lambda each: -each.collective_s * share(each),
        "work": lambda each: (each.total.compute_s + each.total.copy_s) * share(each),
    }
    for sign, lateness_s in measures.items():
        if sign == "collectives" and not all(each.collectives for each in timelines):
            continue
        *others, last = sorted(timelines, key=lateness_s)
        lag_s = lateness_s(last) - statistics.median(map(lateness_s, others))
        if lag_s > margin_s and last.rank is not None:
            return Straggler(last.rank, lag_s, sign)  # type: ignore[arg-type]
    return None
