"""Findings about time that has no floor: what it goes on, and what would give it one."""

from collections.abc import Iterator

from ridgeline import units
from ridgeline.records import BETWEEN_OPS, COLLECTIVE, Row
from ridgeline.records.profile import BY_NAME, DIRECT, REPLAYED, UNLINKED
from ridgeline.roofline.evidence import MAX_OF_A_KIND, Evidence, Rows, describe
from ridgeline.roofline.findings.registry import NO_FLOOR, Cause, kind

LARGE = 0.1  # of the time
GIVE_MODEL = "Pass --model with the served model's config or name"


def _by_role(rows: Rows) -> str:
    roles = sorted(rows.by(lambda row: row.role).items(), key=lambda pair: pair[1].time_s, reverse=True)
    parts = [f"{role or 'others'} {units.seconds(each.time_s)}" for role, each in roles[:5]]
    return (
        f"By their names: {units.listing(parts)}."
        if any(role for role, _ in roles)
        else f"The most is in {rows.longest.label}."
    )


def _without_op(evidence: Evidence, family: str, subject: str, why: str, advice: str) -> Iterator[Cause]:
    if rows := evidence.select(lambda row: row.family == family):
        detail = f"{units.plural(rows.calls, 'kernel')} {why}. They take {units.seconds(rows.time_s)}. {_by_role(rows)}"
        yield Cause(f"{subject} have no floor", detail, advice, rows, rows.time_s)


@kind("graph-kernel", chapter=NO_FLOOR)
def graph_kernels(evidence: Evidence) -> Iterator[Cause]:
    why = "were launched by a graph, which records no ops or shapes"
    advice = "For their floors, record the same work once with graphs off, and pass that trace as --shapes-from."
    if evidence.context.is_served and not evidence.context.has_model:
        advice = f"{GIVE_MODEL}, or --shapes-from with a trace of the same batch with graphs off."
    return _without_op(evidence, REPLAYED, "Kernels replayed from a graph", why, advice)


@kind("unlinked-kernel", chapter=NO_FLOOR)
def unlinked_kernels(evidence: Evidence) -> Iterator[Cause]:
    why = "have no launch event, as when they were queued before recording began, and no twin in a linked step"
    advice = "Call torch.cuda.synchronize() once, just before recording starts, so that the queue is empty then."
    return _without_op(evidence, UNLINKED, "Kernels with no launch event", why, advice)


@kind("direct-kernel", chapter=NO_FLOOR)
def direct_kernels(evidence: Evidence) -> Iterator[Cause]:
    why = "were launched by no op that was recorded"
    advice = "To cost your own kernels, wrap them in torch.library.custom_op and give that a rule."
    if evidence.context.is_served and not evidence.context.has_model:
        advice = f"{GIVE_MODEL}."
    return _without_op(evidence, DIRECT, "Kernels launched outside any op", why, advice)


def _lacks_a_rule(row: Row, evidence: Evidence) -> bool:
    """Where a trace lacks the shapes or the scalars that a rule needs, its notes say so."""
    lacks_facts = evidence.is_trace and (row.shapes is None or row.family) and row.family != "compiled"
    return row.is_uncosted and not lacks_facts and row.family not in BY_NAME


@kind("uncosted", chapter=NO_FLOOR)
def uncosted(evidence: Evidence) -> Iterator[Cause]:
    unknown = evidence.select(lambda row: _lacks_a_rule(row, evidence))
    for compiled, rows in unknown.by(lambda row: row.family == "compiled").items():
        names, context = list(dict.fromkeys(row.op for row in rows.values())), evidence.context
        if compiled and evidence.is_trace and evidence.on_cpu:
            advice = "A trace doesn't show their buffers. ridgeline run and ridgeline.profile see them."
        elif compiled:
            advice = "This torch records no shapes for them. A profile with compilation off shows their ops' floors."
        elif context.is_served and not context.has_model and rows.longest.role in ("experts", "attention"):
            advice = f"{GIVE_MODEL}."
        else:
            advice = f"Register a rule with @ridgeline.rule({names[0]!r})."
        yield Cause(
            title="Fused kernels have no floor" if compiled else "Some ops have no cost rule",
            detail=f"{units.seconds(rows.time_s)} goes on {units.listing(names, most=3)}, whose "
            f"{'memory traffic' if rows.flops else 'work'} is unknown. "
            "That time is in neither the floor nor the recoverable total.",
            advice=advice,
            rows=rows,
            at_stake_s=rows.time_s,
        )


@kind("large-op", chapter=NO_FLOOR, suggests_fix=False)
def large_op(evidence: Evidence) -> Iterator[Cause]:
    """Without a floor nothing says that it is slow, but it is still where the time goes."""
    unjudged = evidence.select(lambda row: row.floor_s is None and row.op != BETWEEN_OPS and row.family != COLLECTIVE)
    ops = sorted(unjudged.by(lambda row: row.label).items(), key=lambda pair: pair[1].time_s, reverse=True)
    for label, rows in ops[:MAX_OF_A_KIND]:
        if rows.time_s > LARGE * evidence.wall_s:
            top = rows.longest
            speed = f", at {units.flop_rate(top.flops / top.time_s)}" if top.matmul_flops and top.flops else ""
            yield Cause(
                title=f"{label} takes {evidence.share(rows.time_s)} of the time",
                detail=f"The most is {describe(top)}: {units.seconds(top.time_s)} in "
                f"{units.plural(top.calls, 'call')}{speed}. No floor says how much of that is needed.",
                advice="For its floor, pass --hardware."
                if top.bytes is not None and not evidence.hardware
                else "For its floor, record with record_shapes=True, on torch 2.1 or later.",
                rows=rows,
                at_stake_s=rows.time_s,
            )
