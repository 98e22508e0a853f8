"""Findings from what the operating system counted."""

import mmap
from collections.abc import Iterator

from ridgeline import units
from ridgeline.roofline.evidence import Evidence
from ridgeline.roofline.findings.registry import Cause, kind


@kind("page-faults", chapter="memories")
def page_faults(evidence: Evidence) -> Iterator[Cause]:
    usage = evidence.usage
    if usage and evidence.on_cpu and usage.page_faults and usage.page_faults > 100:
        yield Cause(
            title="Memory is given back to the system and faulted in again every step",
            detail=f"A step takes {usage.page_faults:,.0f} page faults, at least "
            f"{units.size(usage.page_faults * mmap.PAGESIZE)}, and {units.seconds(usage.system_s)} of CPU time in "
            "the kernel. This is inside the rows that write large outputs, not on top of them.",
            advice="Make the allocator keep its memory: on Linux, run with MALLOC_MMAP_MAX_=0 and "
            "MALLOC_TRIM_THRESHOLD_=17179869184, or preload tcmalloc.",
            at_stake_s=usage.system_s / max(1.0, usage.cores_busy),
            outside="ops",
        )


@kind("threads", chapter="latency")
def thread_count(evidence: Evidence) -> Iterator[Cause]:
    usage, system = evidence.usage, evidence.hardware and evidence.hardware.system
    if not (usage and system and evidence.on_cpu):
        return
    if (sharers := evidence.script.sharers if evidence.script else 1) is None:
        return
    threads, cores = usage.threads, max(1, system.usable_cores // sharers)
    each = f" for each of {sharers} ranks" if sharers > 1 else ""
    option = "OMP_NUM_THREADS=" if evidence.script else "--threads "
    advice = f"Try torch.set_num_threads({cores}), or {option}{cores}."
    if threads + ((evidence.script and evidence.script.workers) or 0) < cores:
        compute_s = sum(row.time_s for row in evidence.rows if row.bound == "compute")
        detail = (
            f"The floors are for {units.plural(threads, 'thread')}. Compute-bound ops take "
            f"{units.seconds(compute_s)}, which more cores could share."
        )
        title = f"torch uses {threads} of {cores} usable cores{each}"
        yield Cause(title, detail, advice, at_stake_s=compute_s * (1 - threads / cores), outside="ops")
    elif threads > cores:
        detail = (
            "Threads that share a core make each other wait at the end of every op. "
            "The time at stake is all that is above the floors."
        )
        title = f"torch runs {threads} threads on {units.plural(cores, 'usable core')}{each}"
        yield Cause(
            title, detail, advice, at_stake_s=sum(row.recoverable_s or 0 for row in evidence.rows), outside="ops"
        )
