"""Puts scored calls, rows, findings and totals together into a Profile."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from ridgeline import units
from ridgeline.records import BETWEEN_OPS, Hardware, Profile, Row, Samples
from ridgeline.roofline.evidence import Evidence, Usage
from ridgeline.roofline.findings import find
from ridgeline.roofline.rows import LayerKey, Scored, build_rows

N = TypeVar("N", int, float)
BEATS_FLOOR = 1.1


def _known_total(rows: Sequence[Row], values: Iterable[N | None]) -> N | None:
    """Unknown, not zero, if every row that does any work is unknown."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    working = [v for row, v in zip(rows, listed, strict=True) if row.op != BETWEEN_OPS and row.family != "view"]
    return None if working and all(value is None for value in working) else sum(known)


def _beaten_floors(rows: Sequence[Row], wall_s: float) -> list[str]:
    beaten = [row for row in rows if row.time_s > 0.01 * wall_s and (row.efficiency or 0) > BEATS_FLOOR]
    if not beaten:
        return []
    worst = max(beaten, key=lambda row: row.efficiency or 0)
    return [
        f"{units.plural(len(beaten), 'row')} ran faster than the floor, {worst.short_op} by "
        f"{worst.efficiency:.2f}x. Either the ceilings are too low, or the op skips work that its rule counts."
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
) -> Profile:
    keyed = build_rows(scored, layer_samples)
    rows, wall_s = list(keyed.values()), samples.median_s
    evidence = Evidence(rows, {key: i for i, key in enumerate(keyed)}, scored, wall_s, hardware, usage)
    return Profile(
        name=name,
        wall_s=wall_s,
        floor_s=_known_total(rows, (row.floor_s for row in rows)),
        recoverable_s=_known_total(rows, (row.recoverable_s for row in rows)),
        uncosted_s=sum(row.time_s for row in rows if row.flops is None),
        flops=_known_total(rows, (row.flops for row in rows)),
        matmul_flops=_known_total(rows, (row.matmul_flops for row in rows)),
        bytes=_known_total(rows, (row.bytes for row in rows)),
        cores_busy=usage.cores_busy if usage else None,
        samples=samples,
        findings=find(evidence),
        notes=[*(hardware.notes if hardware else ()), *notes, *_beaten_floors(rows, wall_s)],
        rows=rows,
        hardware=hardware,
    )
