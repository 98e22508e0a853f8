"""Findings about time that goes on neither arithmetic nor memory traffic."""

import mmap
from collections.abc import Iterator

from ridgeline import units
from ridgeline.records import BETWEEN_OPS, Finding, Row
from ridgeline.roofline.evidence import Evidence
from ridgeline.roofline.findings.gpu import NAMELESS


def tiny_ops(evidence: Evidence) -> Iterator[Finding]:
    if evidence.times_kernels:  # there the host shows as the GPU's idle time
        return
    rows = evidence.select(lambda row: row.bound == "overhead")
    ops = [i for i in rows if evidence.rows[i].op != BETWEEN_OPS]
    between = next((evidence.rows[i] for i in rows if i not in ops), None)
    between_s, ops_s = between.time_s if between else 0, evidence.total(ops, "time_s")
    calls, everything = int(evidence.total(ops, "calls")), sum(row.calls for row in evidence.rows)
    if between and between_s > 200e-6 * everything:  # far more than dispatching that many ops could take
        worst = max(between.layers, key=lambda layer: layer.time_s, default=None)
        where = f", most of all in {worst.module}" if worst and worst.module else ""
        yield Finding(
            kind="outside-torch",
            title="Time is spent outside torch's ops",
            detail=f"No op is running for {units.seconds(between_s)}{where}. That is Python, I/O, freeing "
            "large tensors, or native code that torch's profiler can't see.",
            advice="A sampling profiler such as py-spy will show which lines.",
            at_stake_s=between_s,
            rows=[i for i in rows if i not in ops],
        )
        rows, between_s = ops, 0
    if rows:
        parts = [f"{units.seconds(between_s)} passes between ops."] if between_s else []
        if calls:
            parts.append(
                f"{units.plural(calls, 'op')} with almost nothing to do take {units.seconds(ops_s)}, "
                f"{units.seconds(ops_s / calls)} each."
            )
        yield Finding(
            kind="tiny-ops",
            title=f"Python and dispatch take {units.percent((ops_s + between_s) / evidence.wall_s)} of the time",
            detail=" ".join(parts),
            advice="Give each op more to do with a larger batch, or issue fewer with torch.compile.",
            at_stake_s=evidence.total(rows, "recoverable_s"),
            rows=rows,
        )


def _lacks_a_rule(row: Row, evidence: Evidence) -> bool:
    """Where a trace lacks the shapes or the scalars that a rule needs, its notes say so."""
    lacks_facts = evidence.timelines and (row.shapes is None or row.family) and row.family != "compiled"
    return row.is_uncosted and not lacks_facts and row.family not in NAMELESS


def uncosted(evidence: Evidence) -> Iterator[Finding]:
    for compiled in (False, True):
        rows = evidence.select(lambda row: _lacks_a_rule(row, evidence) and (row.family == "compiled") == compiled)  # noqa: B023
        if not rows:
            continue
        names = list(dict.fromkeys(evidence.rows[i].op for i in rows))
        time_s = evidence.total(rows, "time_s")
        yield Finding(
            kind="uncosted",
            title="Fused kernels have no floor" if compiled else "Some ops have no cost rule",
            detail=f"{units.seconds(time_s)} goes on {units.listing(names, most=3)}, whose work is unknown. "
            "That time is in neither the floor nor the recoverable total.",
            advice="torch.compile records no shapes for them. Profile the eager model to see their floors."
            if compiled
            else f"Register a rule with @ridgeline.rule({names[0]!r}).",
            at_stake_s=time_s,
            rows=rows,
        )


def page_faults(evidence: Evidence) -> Iterator[Finding]:
    usage = evidence.usage
    if usage and evidence.on_cpu and usage.page_faults and usage.page_faults > 100:
        yield Finding(
            kind="page-faults",
            title="Memory is given back to the system and faulted in again every step",
            detail=f"A step takes {usage.page_faults:,.0f} page faults, at least "
            f"{units.size(usage.page_faults * mmap.PAGESIZE)}, and {units.seconds(usage.system_s)} of CPU time in "
            "the kernel. This is inside the rows that write large outputs, not on top of them.",
            advice="Make the allocator keep its memory: on Linux, run with MALLOC_MMAP_MAX_=0 and "
            "MALLOC_TRIM_THRESHOLD_=17179869184, or preload tcmalloc.",
            at_stake_s=usage.system_s / max(1.0, usage.cores_busy),
        )


def idle_cores(evidence: Evidence) -> Iterator[Finding]:
    usage, system = evidence.usage, evidence.hardware and evidence.hardware.system
    if not (usage and system and evidence.on_cpu):
        return
    compute_s = evidence.total((i for i, row in enumerate(evidence.rows) if row.bound == "compute"), "time_s")
    threads, cores = usage.threads, system.usable_cores
    if threads < cores:
        yield Finding(
            kind="threads",
            title=f"torch uses {threads} of {cores} usable cores",
            detail=f"The floors are for {units.plural(threads, 'thread')}. Compute-bound ops take "
            f"{units.seconds(compute_s)}, which more cores could share.",
            advice=f"Try torch.set_num_threads({cores}), or --threads {cores}.",
            at_stake_s=compute_s * (1 - threads / cores),
        )
    elif threads > cores:
        yield Finding(
            kind="threads",
            title=f"torch runs {threads} threads on {units.plural(cores, 'usable core')}",
            detail="Threads that share a core make each other wait at the end of every op. "
            "The time at stake is all that is above the floors.",
            advice=f"Try torch.set_num_threads({cores}), or --threads {cores}.",
            at_stake_s=evidence.total(range(len(evidence.rows)), "recoverable_s"),
        )
