"""One profile from the traces of a job's ranks."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from ridgeline.cost.rows import LayerKey, Scored
from ridgeline.errors import InputError, warn
from ridgeline.records import Hardware, Profile, Samples, Timeline
from ridgeline.records.timeline import Scatter
from ridgeline.roofline.assemble import assemble
from ridgeline.traces import ledger, omissions, ranks, scatter, scoring, table, timeline, tree
from ridgeline.traces.reader import Reader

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
    notes: list[str]


def analyse(reader: Reader, name: str, asked: Hardware | None) -> Rank:
    events = table.tabulate(reader)
    for caveat in events.caveats:
        warn(f"{name}: {caveat}")
    calls = ledger.build(tree.build(events))
    hardware, choice = omissions.choose_hardware(events, asked)
    steps = timeline.host_steps(calls)
    scored, samples = scoring.score(calls, steps, hardware)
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
        notes=[*events.caveats, *choice, *omissions.notes(calls, scored, has_steps=bool(steps.names))],
    )


def _numbered(found: Sequence[Rank], source: str) -> list[str]:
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


def _mean_samples(found: Sequence[Rank]) -> dict[LayerKey, Samples]:
    if len(found) == 1:
        return found[0].samples
    count = min((len(samples.times_s) for rank in found for samples in rank.samples.values()), default=0)
    totals: dict[LayerKey, np.ndarray] = defaultdict(lambda: np.zeros(count))
    for rank in found:
        for key, samples in rank.samples.items():
            totals[key] += samples.times_s[:count]
    return {key: Samples((total / len(found)).round(9).tolist()) for key, total in totals.items()}


def combine(name: str, found: Sequence[Rank]) -> Profile:
    notes = _numbered(found, name) if len(found) > 1 else []
    found = sorted(found, key=lambda rank: rank.number or 0)
    timelines = [each for rank in found for each in rank.timelines]
    if len(timelines) > 1:
        notes.append(f"Rows, work and findings add up the {len(timelines)} devices. The time is the longest one's.")
    if 1 < len(found) < (world := found[0].world_size or 0):
        notes.append(f"These are {len(found)} of the job's {world} ranks, so a slower one may be missing.")
    if len({rank.hardware and rank.hardware.name for rank in found}) > 1:
        notes.append("The ranks' hardware differs. Each has its own floors, and the roofs shown are the first one's.")
    wall_s = max(each.total.wall_s for each in timelines)
    steps_s = ranks.step_times(timelines)
    if len({len(each.steps or ()) for each in timelines} | {len(steps_s)}) > 1:
        notes.append("The devices' traces cover different steps. Only those that they share are counted as steps.")
    return assemble(
        name,
        [item for rank in found for item in rank.scored],
        _mean_samples(found),
        Samples(steps_s or [wall_s]),
        next(filter(None, (rank.hardware for rank in found)), None),
        notes=list(dict.fromkeys([*(note for rank in found for note in rank.notes), *notes])),
        timelines=timelines,
        straggler=ranks.straggler(timelines),
        steps=len(steps_s) or None,
        scatter=scatter.mean([rank.scatter for rank in found]),
        kernel_s=sum(rank.kernel_s for rank in found),  # 0 in a CPU's trace
        peak_memory_bytes=max(filter(None, (rank.peak_memory_bytes for rank in found)), default=None),
    )
