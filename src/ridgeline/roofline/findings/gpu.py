"""Findings about a GPU that waits, or that leaves its tensor cores idle."""

from collections.abc import Iterator

from ridgeline import units
from ridgeline.grouping import grouped
from ridgeline.records import BETWEEN_OPS, IdleCause, Site
from ridgeline.records.profile import TRANSFER
from ridgeline.roofline.advice import either, larger_batch, replaying
from ridgeline.roofline.evidence import LONG_GAP_S, Evidence, describe
from ridgeline.roofline.findings.registry import Cause, kind

STARVED, UNEXPLAINED = 0.05, 0.25  # of the time
BUSY_HOST = "That is more than dispatch takes, so the host is busy with something else."


def _idle_s(evidence: Evidence, cause: IdleCause) -> float:
    idle_s = sum(timeline.idle_causes.get(cause, 0) for timeline in evidence.own_timelines)
    if evidence.script and cause == "launch":  # the findings on its Python have named their part
        return min(idle_s, evidence.select(lambda row: row.op == BETWEEN_OPS).time_s)
    if cause == "launch":
        return max(0.0, idle_s - max(0.0, evidence.named_s - _idle_s(evidence, "data")))
    return idle_s


def _idle_site(evidence: Evidence, cause: IdleCause) -> Site | None:
    """The line with the most kernel time says nothing of why a GPU idles."""
    if cause == "launch" and evidence.is_trace:
        left = grouped(evidence.python.keys() - evidence.explained_sites, lambda site: site.place).values()
        return max(left, key=lambda sites: sum(map(evidence.python.__getitem__, sites)), default=[Site()])[0]
    site = evidence.sync_site if cause == "sync" else None
    return site or (Site() if evidence.is_trace else None)


def _starved(
    evidence: Evidence, cause: IdleCause, by: str, why: str, advice: str, less_s: float = 0
) -> Iterator[Cause]:
    if (idle_s := _idle_s(evidence, cause) - less_s) > STARVED * evidence.wall_s:
        detail = f"It is idle for {units.seconds(idle_s)}, {evidence.share(idle_s)} of the time, {why}."
        title, site = f"The GPU is starved by {by}", _idle_site(evidence, cause)
        yield Cause(title, detail, advice, at_stake_s=idle_s, site=site, outside="idle")


def _fewer_launches(evidence: Evidence) -> str:
    return either(replaying(evidence), larger_batch(evidence, ""))


@kind("starved-launch", chapter="threads")
def starved_by_launches(evidence: Evidence) -> Iterator[Cause]:
    idle_s, site = _idle_s(evidence, "launch"), _idle_site(evidence, "launch")
    stalled_s, gaps = evidence.stalled(idle_s, max(0.0, evidence.named_s - _idle_s(evidence, "data")))
    if stalled_s > STARVED * evidence.wall_s:
        detail = f"It is idle for {units.seconds(stalled_s)}, {evidence.share(stalled_s)} of the time, in {gaps}."
        title = "The GPU is starved while the host stalls"
        yield Cause(title, detail, _busy_host(evidence), at_stake_s=stalled_s, site=site, outside="idle")
    each_s = (idle_s - stalled_s) / max(1, sum(row.calls for row in evidence.rows))
    why = f"because the host hasn't issued the next kernel yet: {units.seconds(each_s)} a call"
    profiled = "The profiler slows the host too, most of all with with_stack=True, so an unprofiled run idles less."
    advice = _fewer_launches(evidence) + f" {profiled}" * evidence.is_trace
    advice = _busy_host(evidence) if each_s > LONG_GAP_S else advice
    yield from _starved(evidence, "launch", "launches", why, advice, less_s=stalled_s)
    if not any(timeline.idle_causes for timeline in evidence.own_timelines):
        yield from _waits_for_host(evidence)


def _busy_host(evidence: Evidence) -> str:
    return f"{BUSY_HOST} {'The report has it by line.' if evidence.has_lines else 'ridgeline run will show what.'}"


def _waits_for_host(evidence: Evidence) -> Iterator[Cause]:
    """A live run's idle time, which is that of unprofiled calls and so has no timeline to show its causes."""
    idle = evidence.select(lambda row: row.op == BETWEEN_OPS)
    if not evidence.times_kernels or idle.time_s <= STARVED * evidence.wall_s:
        return
    working = [row for row in evidence.rows if row.kernels]
    each_s = idle.time_s / sum(row.calls for row in working)
    advice = _busy_host(evidence) if each_s > LONG_GAP_S else _fewer_launches(evidence)
    if any(name.startswith("Memcpy DtoH") for row in working for name in row.kernels):
        advice += " The step also reads from the GPU, as .item() and .cpu() do, which lets its queue drain."
    title = f"The GPU waits for the host for {evidence.share(idle.time_s)} of the time"
    detail = f"No kernel is running for {units.seconds(idle.time_s)}: {units.seconds(each_s)} a call."
    yield Cause(title, detail, advice, idle, idle.time_s, outside="idle")


@kind("starved-sync", chapter="memories")
def starved_by_synchronisation(evidence: Evidence) -> Iterator[Cause]:
    ops = list(dict.fromkeys(op for each in evidence.own_timelines for op in each.waits_in))
    why = f"after the host stopped to wait for it in {units.listing(ops, most=3)} and so let the queue drain"
    advice = (
        "Keep .item(), .cpu(), nonzero and boolean masks out of the step, and copy from pinned memory with "
        "non_blocking=True."
    )
    if ops and all("Synchronize" in op for op in ops):
        advice = "Drop the call of synchronize(), unless it is there only for this recording."
    return _starved(evidence, "sync", "synchronisation", why, advice)


@kind("starved-allocation", chapter="memories")
def starved_by_allocation(evidence: Evidence) -> Iterator[Cause]:
    advice = (
        "If this is warm-up, skip it with the profiler's schedule. Otherwise drop any torch.cuda.empty_cache(), "
        "and try PYTORCH_ALLOC_CONF=expandable_segments:True."
    )
    return _starved(evidence, "allocation", "the allocator", "while the driver allocates or frees memory", advice)


@kind("unexplained-idle", chapter="memories")
def unexplained_idle(evidence: Evidence) -> Iterator[Cause]:
    idle_s = _idle_s(evidence, "other") - sum(each.unseen_s + each.latency_s for each in evidence.own_timelines)
    if idle_s > UNEXPLAINED * evidence.wall_s:
        yield Cause(
            title="The GPU idles although the host isn't late",
            detail=f"For {units.seconds(idle_s)} its next kernel was already queued, or has no launch event.",
            advice="Another process may share the GPU, or the trace may lack kernels: the profiler drops them once "
            "its buffers fill, so record fewer steps.",
            at_stake_s=idle_s,
            site=Site(),
            outside="idle",
        )


@kind("transfers", chapter="memories")
def transfers(evidence: Evidence) -> Iterator[Cause]:
    if rows := evidence.select(lambda row: row.family == TRANSFER):
        top = rows.longest
        speed = f", at {units.byte_rate(top.bytes / top.time_s)}" if top.bytes else ""
        exposed_s = sum(timeline.total.copy_s for timeline in evidence.own_timelines)
        yield Cause(
            title="Compute waits for copies to and from the GPU",
            detail=f"They take {units.seconds(rows.time_s)}. The largest is {describe(top)}{speed}.",
            advice="Copy from pinned memory (pin_memory=True) with non_blocking=True."
            if any("Pageable" in name for name in (top.op, *top.kernels))
            else "Copy the next batch on a second stream while this one computes, or send it in a narrower dtype.",
            rows=rows,
            at_stake_s=min(rows.time_s, exposed_s) if evidence.is_trace else rows.time_s,
        )


@kind("no-tensor-cores", chapter="bits")
def fp32_off_tensor_cores(evidence: Evidence) -> Iterator[Cause]:
    peaks = evidence.hardware.peak_flops if evidence.hardware and not evidence.on_cpu else {}
    rows = evidence.select(lambda row: row.matmul_flops and row.dtype == "fp32" and row.bound == "compute")
    dtype = next((name for name in ("tf32", "fp16") if (peaks.get(name) or 0) > 1.9 * (peaks.get("fp32") or 0)), None)
    if rows and dtype:
        gain = (peaks[dtype] or 0) / (peaks["fp32"] or 1)
        tf32 = "call torch.set_float32_matmul_precision('high')" * (dtype == "tf32")
        narrow = "run these in 16 bits too, like the others" if evidence.is_mixed else "run under torch.autocast"
        yield Cause(
            title="fp32 contractions leave the tensor cores idle",
            detail=f"They take {units.seconds(rows.time_s)}, at {units.flop_rate(rows.flops / rows.time_s)}. "
            f"This GPU's {dtype} peak is {gain:.1f}x its fp32 one.",
            advice=f"If accuracy allows, {', or '.join(filter(None, (tf32, narrow)))}.",
            rows=rows,
            at_stake_s=rows.time_s * (1 - 1 / gain),
        )
