"""Findings about time that goes on neither arithmetic nor memory traffic."""

from collections.abc import Iterator

from ridgeline import units
from ridgeline.records import BETWEEN_OPS, Row, Site
from ridgeline.roofline.advice import compiling, either, larger_batch
from ridgeline.roofline.evidence import LONG_GAP_S, Evidence
from ridgeline.roofline.findings.python import by_line
from ridgeline.roofline.findings.registry import Cause, kind


@kind("tiny-kernels", chapter="threads")
def tiny_kernels(evidence: Evidence) -> Iterator[Cause]:
    if evidence.times_kernels and (rows := evidence.select(lambda row: row.bound == "overhead" and row.kernels)):
        yield Cause(
            title="Kernels are too small to fill the GPU",
            detail=f"{units.plural(rows.calls, 'call')} with floors under 2 µs take {units.seconds(rows.time_s)}, "
            f"{units.seconds(rows.time_s / rows.calls)} each, most of it in {rows.places}.",
            advice=either(
                larger_batch(evidence, "to give each more to do"),
                compiling(evidence, "fuse them", rows),
                otherwise="Only fewer kernels would help.",
            ),
            rows=rows,
        )


def _is_outside_torch(row: Row, evidence: Evidence) -> bool:
    return row.op == BETWEEN_OPS and row.time_s > LONG_GAP_S * sum(each.calls for each in evidence.rows)


def _stalled(evidence: Evidence) -> tuple[float, str]:
    """Long gaps amid time between ops that is otherwise dispatch."""
    rows = evidence.select(lambda row: row.op == BETWEEN_OPS and not _is_outside_torch(row, evidence))
    loading_s = sum(evidence.python.get(site, 0) for site in evidence.explained_sites if site.phase == "data")
    return evidence.stalled(rows.time_s, evidence.named_s - loading_s)


@kind("outside-torch", chapter="threads")
def outside_torch(evidence: Evidence) -> Iterator[Cause]:
    if evidence.times_kernels:  # there the host shows as the GPU's idle time
        return
    if rows := evidence.select(lambda row: _is_outside_torch(row, evidence)):
        worst = max(rows.top.layers, key=lambda layer: layer.time_s, default=None)
        where = f", most of all in {worst.module}" if worst and worst.module else ""
        yield Cause(
            title="Time is spent outside torch's ops",
            detail=f"No op is running for {units.seconds(rows.time_s)}{where}. That is Python, I/O, freeing "
            "large tensors, or native code that torch's profiler can't see.",
            advice="The report has it by line." if evidence.has_lines else "ridgeline run will show which lines.",
            rows=rows,
            at_stake_s=rows.time_s,
            outside="idle",
        )
    stalled_s, gaps = _stalled(evidence)
    if stalled_s:
        yield Cause(
            title=f"No op is recorded for {evidence.share(stalled_s)} of the time",
            detail=f"That is {units.seconds(stalled_s)}, in {gaps}. It is Python, I/O, or work that this trace doesn't "
            "hold, such as a GPU's or another thread's.",
            advice="The report has it by line." if evidence.has_lines else "ridgeline run will show which lines.",
            at_stake_s=stalled_s,
            site=Site(),
            outside="idle",
        )


@kind("tiny-ops", chapter="threads")
def tiny_ops(evidence: Evidence) -> Iterator[Cause]:
    rows = evidence.select(
        lambda row: (row.bound == "overhead" or row.op == BETWEEN_OPS) and not _is_outside_torch(row, evidence)
    )
    if rows and not evidence.times_kernels:
        stalled_s, _ = _stalled(evidence)
        between = (row.time_s - stalled_s for row in rows.values() if row.op == BETWEEN_OPS)
        parts = [f"{units.seconds(time_s)} passes between ops." for time_s in between]
        if ops := evidence.select(lambda row: row.bound == "overhead" and row.op != BETWEEN_OPS):
            parts.append(
                f"{units.plural(ops.calls, 'op')} with almost nothing to do take {units.seconds(ops.time_s)}, "
                f"{units.seconds(ops.time_s / ops.calls)} each."
            )
        title = f"Python and dispatch take {evidence.share(rows.time_s - stalled_s)} of the time"
        advice = either(larger_batch(evidence, "to give each op more to do"), compiling(evidence, "issue fewer"))
        left = {site: s for site, s in evidence.python.items() if site.frames and site not in evidence.explained_sites}
        # With no hardware there are no floors, but that of the time between ops is 0 on any.
        at_stake_s = sum(row.costliness_s for row in rows.values()) - stalled_s
        site = by_line(left)[0][0] if left else None
        yield Cause(title, " ".join(parts), advice, rows, at_stake_s, site, outside="idle")
