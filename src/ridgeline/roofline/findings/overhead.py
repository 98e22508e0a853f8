"""Findings about time that goes on neither arithmetic nor memory traffic, or on work that is unknown."""

from collections.abc import Iterator

from ridgeline import units
from ridgeline.records import BETWEEN_OPS, Row
from ridgeline.records.profile import DIRECT, REPLAYED, UNLINKED
from ridgeline.roofline.evidence import LONG_GAP_S, Evidence
from ridgeline.roofline.findings.python import by_line
from ridgeline.roofline.findings.registry import NO_FLOOR, Cause, kind


@kind("tiny-kernels", chapter="threads")
def tiny_kernels(evidence: Evidence) -> Iterator[Cause]:
    if evidence.times_kernels and (rows := evidence.select(lambda row: row.bound == "overhead" and row.kernels)):
        yield Cause(
            title="Kernels are too small to fill the GPU",
            detail=f"{units.plural(rows.calls, 'call')} with floors under 2 µs take {units.seconds(rows.time_s)}, "
            f"{units.seconds(rows.time_s / rows.calls)} each, most of it in {rows.places}.",
            advice="Give each more to do with a larger batch, or fuse them with torch.compile.",
            rows=rows,
        )


def _is_outside_torch(row: Row, evidence: Evidence) -> bool:
    return row.op == BETWEEN_OPS and row.time_s > LONG_GAP_S * sum(each.calls for each in evidence.rows)


@kind("outside-torch", chapter="threads")
def outside_torch(evidence: Evidence) -> Iterator[Cause]:
    rows = evidence.select(lambda row: row.bound == "overhead" and _is_outside_torch(row, evidence))
    if rows and not evidence.times_kernels:  # there the host shows as the GPU's idle time
        worst = max(rows.top.layers, key=lambda layer: layer.time_s, default=None)
        where = f", most of all in {worst.module}" if worst and worst.module else ""
        yield Cause(
            title="Time is spent outside torch's ops",
            detail=f"No op is running for {units.seconds(rows.time_s)}{where}. That is Python, I/O, freeing "
            "large tensors, or native code that torch's profiler can't see.",
            advice="The report has it by line." if evidence.has_lines else "ridgeline run will show which lines.",
            rows=rows,
            at_stake_s=rows.time_s,
        )


@kind("tiny-ops", chapter="threads")
def tiny_ops(evidence: Evidence) -> Iterator[Cause]:
    rows = evidence.select(lambda row: row.bound == "overhead" and not _is_outside_torch(row, evidence))
    if rows and not evidence.times_kernels:
        parts = [f"{units.seconds(row.time_s)} passes between ops." for row in rows.values() if row.op == BETWEEN_OPS]
        if ops := evidence.select(lambda row: row.bound == "overhead" and row.op != BETWEEN_OPS):
            parts.append(
                f"{units.plural(ops.calls, 'op')} with almost nothing to do take {units.seconds(ops.time_s)}, "
                f"{units.seconds(ops.time_s / ops.calls)} each."
            )
        title = f"Python and dispatch take {evidence.share(rows.time_s)} of the time"
        advice = "Give each op more to do with a larger batch, or issue fewer with torch.compile."
        left = {site: s for site, s in evidence.python.items() if site.frames and site not in evidence.explained_sites}
        yield Cause(title, " ".join(parts), advice, rows, site=by_line(left)[0][0] if left else None)


def _lacks_a_rule(row: Row, evidence: Evidence) -> bool:
    """Where a trace lacks the shapes or the scalars that a rule needs, its notes say so."""
    lacks_facts = evidence.is_trace and (row.shapes is None or row.family) and row.family != "compiled"
    return row.is_uncosted and not lacks_facts and row.family not in (REPLAYED, UNLINKED, DIRECT)


@kind("uncosted", chapter=NO_FLOOR)
def uncosted(evidence: Evidence) -> Iterator[Cause]:
    unknown = evidence.select(lambda row: _lacks_a_rule(row, evidence))
    for compiled, rows in unknown.by(lambda row: row.family == "compiled").items():
        names = list(dict.fromkeys(row.op for row in rows.values()))
        yield Cause(
            title="Fused kernels have no floor" if compiled else "Some ops have no cost rule",
            detail=f"{units.seconds(rows.time_s)} goes on {units.listing(names, most=3)}, whose "
            f"{'memory traffic' if rows.flops else 'work'} is unknown. "
            "That time is in neither the floor nor the recoverable total.",
            advice="torch.compile records no shapes for them. Profile the eager model to see their floors."
            if compiled
            else f"Register a rule with @ridgeline.rule({names[0]!r}).",
            rows=rows,
            at_stake_s=rows.time_s,
        )
