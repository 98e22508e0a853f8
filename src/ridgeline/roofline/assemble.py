"""Puts scored calls, rows, findings and totals together into a Profile."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from ridgeline import units
from ridgeline.cost.rows import LayerKey, Scored, build_rows
from ridgeline.hardware.machine import BUSY
from ridgeline.records import (
    BETWEEN_OPS,
    COLLECTIVE,
    Finding,
    Hardware,
    Profile,
    Row,
    Samples,
    Site,
    Straggler,
    Timeline,
)
from ridgeline.records.notes import Hint, Noise, folded
from ridgeline.records.profile import REPLAYED
from ridgeline.roofline import breakdown
from ridgeline.roofline.evidence import Context, Evidence, Script, Usage
from ridgeline.roofline.findings import find
from ridgeline.roofline.memory.use import Memory, fields_of

N = TypeVar("N", int, float)
BEATS_FLOOR = 1.1


def _works(row: Row) -> bool:
    """A bare copy's size is known even in a trace with no shapes, and mustn't pass for the total."""
    is_bare_copy = row.shapes is None and row.flops is not None
    return row.op != BETWEEN_OPS and row.family not in ("view", COLLECTIVE) and not is_bare_copy


def _known_total(rows: Sequence[Row], values: Iterable[N | None]) -> N | None:
    """Unknown, not zero, if every row that does any work is unknown."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    working = [value for row, value in zip(rows, listed, strict=True) if _works(row)]
    return None if working and all(value is None for value in working) else sum(known)


def _beaten_floors(rows: Sequence[Row], wall_s: float) -> list[str]:
    total_s = sum(row.floor_s or 0 for row in rows)
    large = [row for row in rows if row.time_s > 0.01 * wall_s or (row.floor_s or 0) > 0.05 * total_s]
    beaten = [row for row in large if (row.efficiency or 0) > BEATS_FLOOR]
    if not beaten:
        return []
    worst = max(beaten, key=lambda row: row.efficiency or 0)
    return [
        f"{units.plural(len(beaten), 'row')} ran faster than the floor, {worst.short_op} by {worst.efficiency:.2f}x. "
        "Either the ceilings are too low, the op skips work that its rule counts, or some of it went untimed. The "
        "headline takes their own times for their floors."
    ]


def assemble(
    name: str,
    scored: Sequence[Scored],
    layer_samples: Mapping[LayerKey, Samples],
    samples: Samples,
    hardware: Hardware | None,
    *,
    usage: Usage | None = None,
    notes: Sequence[str] = (),
    timelines: Sequence[Timeline] = (),
    straggler: Straggler | None = None,
    python: Mapping[Site, float] | None = None,
    script: Script | None = None,
    memory: Memory | None = None,
    sync_site: Site | None = None,
    context: Context | None = None,
    diagnose: Callable[[Evidence], list[Finding]] = find,
    **observed: Any,
) -> Profile:
    """`observed` has the other fields of a Profile: those that its source knows, and the calls don't show.

    `python` shares out the time between ops, and is None where there were no stacks to tell whose it is.
    """
    keyed = build_rows(scored, layer_samples)
    rows, positions = list(keyed.values()), {key: i for i, key in enumerate(keyed)}
    walls_s = [samples.mean_s] if script else [timeline.total.wall_s for timeline in timelines] or [samples.median_s]
    evidence = Evidence(
        rows, positions, scored, sum(walls_s), hardware, usage, timelines, straggler, python or {}, script, memory
    )
    evidence.sync_site = sync_site
    evidence.context = context or Context(has_graphs=any(row.family == REPLAYED for row in rows))
    observed |= fields_of(memory, evidence.wall_s) if memory else {}
    of_hardware = [Noise(note) if note == BUSY else note for note in hardware.notes] if hardware else []
    return Profile(
        name=name,
        wall_s=max(walls_s),
        floor_s=_known_total(rows, (row.floor_s for row in rows)) if hardware else None,
        recoverable_s=_known_total(rows, (row.recoverable_s for row in rows)) if hardware else None,
        uncosted_s=sum(row.time_s for row in rows if row.is_uncosted),
        flops=_known_total(rows, (row.flops for row in rows)),
        matmul_flops=_known_total(rows, (row.matmul_flops for row in rows)),
        bytes=_known_total(rows, (row.bytes for row in rows)),
        cores_busy=usage.cores_busy if usage else None,
        samples=samples,
        timelines=list(timelines),
        rank=script.rank if script else None,
        straggler=straggler,
        run=script and script.run,
        phases=breakdown.phases(scored, python),
        lines=None if python is None else breakdown.lines(scored, python),
        activities=None if python is None else breakdown.activities(python),
        findings=diagnose(evidence) if evidence.wall_s else [],
        notes=folded([*of_hardware, *notes, *_beaten_floors(rows, evidence.wall_s)]),
        hints=folded(note for note in notes if isinstance(note, Hint)),
        rows=rows,
        hardware=hardware,
        **observed,
    )
