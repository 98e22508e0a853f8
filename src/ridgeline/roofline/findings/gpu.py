"""Findings about a GPU that waits, and about kernels that a trace can't explain."""

from collections.abc import Iterator

from ridgeline import units
from ridgeline.grouping import grouped
from ridgeline.records import BETWEEN_OPS, COLLECTIVE, IdleCause, Site, Straggler
from ridgeline.records.profile import DIRECT, REPLAYED, TRANSFER, UNLINKED
from ridgeline.roofline.evidence import LONG_GAP_S, Evidence, Script, describe
from ridgeline.roofline.findings.registry import NO_FLOOR, Cause, kind

STARVED, UNEXPLAINED = 0.05, 0.25  # of the time
BUSY_HOST = "That is more than dispatch takes, so the host is busy with something else."
REPLAY = "Replay the step as a CUDA graph (torch.compile with mode='reduce-overhead'), or raise the batch."


def _idle_s(evidence: Evidence, cause: IdleCause) -> float:
    idle_s = sum(timeline.idle_causes.get(cause, 0) for timeline in evidence.own_timelines)
    if evidence.script and cause == "launch":  # the findings on its Python have named their part
        return min(idle_s, evidence.select(lambda row: row.op == BETWEEN_OPS).time_s)
    if cause == "launch":
        named_s = sum(evidence.python.get(site, 0) for site in evidence.explained_sites)
        return max(0.0, idle_s - max(0.0, named_s - _idle_s(evidence, "data")))
    return idle_s


def _idle_site(evidence: Evidence, cause: IdleCause) -> Site | None:
    """The line with the most kernel time says nothing of why a GPU idles."""
    if cause == "launch" and evidence.is_trace:
        left = grouped(evidence.python.keys() - evidence.explained_sites, lambda site: site.place).values()
        return max(left, key=lambda sites: sum(map(evidence.python.__getitem__, sites)), default=[Site()])[0]
    site = evidence.sync_site if cause == "sync" else None
    return site or (Site() if evidence.is_trace else None)


def _starved(evidence: Evidence, cause: IdleCause, by: str, why: str, advice: str) -> Iterator[Cause]:
    if (idle_s := _idle_s(evidence, cause)) > STARVED * evidence.wall_s:
        detail = f"It is idle for {units.seconds(idle_s)}, {evidence.share(idle_s)} of the time, {why}."
        yield Cause(f"The GPU is starved by {by}", detail, advice, at_stake_s=idle_s, site=_idle_site(evidence, cause))


@kind("starved-launch", chapter="threads")
def starved_by_launches(evidence: Evidence) -> Iterator[Cause]:
    each_s = _idle_s(evidence, "launch") / max(1, sum(row.calls for row in evidence.rows))
    why = f"because the host hasn't issued the next kernel yet: {units.seconds(each_s)} a call"
    profiled = "The profiler slows the host too, most of all with with_stack=True, so an unprofiled run idles less."
    advice = _busy_host(evidence) if each_s > LONG_GAP_S else f"{REPLAY} {profiled}" if evidence.is_trace else REPLAY
    yield from _starved(evidence, "launch", "launches", why, advice)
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
    if each_s > LONG_GAP_S:
        advice = _busy_host(evidence)
    elif any(row.family == REPLAYED for row in working):
        advice = "The step replays a graph already, so put more of it in the graph, or raise the batch."
    else:
        advice = REPLAY
    if any(name.startswith("Memcpy DtoH") for row in working for name in row.kernels):
        advice += " The step also reads from the GPU, as .item() and .cpu() do, which lets its queue drain."
    title = f"The GPU waits for the host for {evidence.share(idle.time_s)} of the time"
    detail = f"No kernel is running for {units.seconds(idle.time_s)}: {units.seconds(each_s)} a call."
    yield Cause(title, detail, advice, idle, idle.time_s)


@kind("starved-sync", chapter="memories")
def starved_by_synchronisation(evidence: Evidence) -> Iterator[Cause]:
    ops = list(dict.fromkeys(op for each in evidence.own_timelines for op in each.waits_in))
    why = f"after the host stopped to wait for it in {units.listing(ops, most=3)} and so let the queue drain"
    advice = (
        "Keep .item(), .cpu(), nonzero and boolean masks out of the step, and copy from pinned memory with "
        "non_blocking=True."
    )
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
    if (idle_s := _idle_s(evidence, "other")) > UNEXPLAINED * evidence.wall_s:
        yield Cause(
            title="The GPU idles although the host isn't late",
            detail=f"For {units.seconds(idle_s)} its next kernel was already queued, or has no launch event.",
            advice="Another process may share the GPU, or the trace may lack kernels: the profiler drops them once "
            "its buffers fill, so record fewer steps.",
            at_stake_s=idle_s,
            site=Site(),
        )


@kind("straggler", chapter="reductions")
def straggler(evidence: Evidence) -> Iterator[Cause]:
    if not (late := evidence.straggler):
        return
    lag = units.seconds(late.lag_s)
    own = next(timeline.total for timeline in evidence.timelines if timeline.rank == late.rank)
    others = [timeline.total for timeline in evidence.timelines if timeline.rank != late.rank]
    more_idle_s = own.idle_s - sum(total.idle_s for total in others) / len(others)
    more_work_s = own.compute_s - sum(total.compute_s for total in others) / len(others)
    if script := evidence.script:
        yield _late_script(evidence, script, late, is_host=more_idle_s > more_work_s)
        return
    yield Cause(
        title=f"Rank {late.rank} is the straggler",
        detail=f"The others spend {lag} longer in collectives than it does, waiting for it to join."
        if late.sign == "collectives"
        else f"It spends {lag} longer on compute and copies than the others, which then have to wait for it.",
        advice="It idles more than the others, so look at its host: data loading, logging or checkpoints."
        if more_idle_s > more_work_s
        else "It computes for longer. Balance the shards or sequence lengths, check its GPU for throttling, and run "
        "`ridgeline diff` on its trace and another rank's.",
        at_stake_s=late.lag_s * len(others),
        site=Site(),
    )


def _late_script(evidence: Evidence, script: Script, late: Straggler, *, is_host: bool) -> Cause:
    detail = f"The others spend {units.seconds(late.lag_s)} a step longer in collectives, waiting for it to join."
    site, late_s = (script.rank == late.rank and script.lateness) or (Site(), 0.0)
    if site.frames:
        detail += f" {site.place} takes it {units.seconds(late_s)} longer than it takes them."
    hardware = "give it cores of its own" if evidence.on_cpu else "check its GPU for throttling"
    return Cause(
        title=f"Rank {late.rank} is the straggler",
        detail=detail,
        advice="It spends longer outside its ops. Share its loading or logging out evenly, or take it off the step."
        if is_host
        else f"Its ops take longer. Balance the batches or sequence lengths among the ranks, and {hardware}.",
        at_stake_s=late.lag_s,
        site=site,
    )


@kind("exposed-communication", chapter="latency")
def exposed_communication(evidence: Evidence) -> Iterator[Cause]:
    exposed_s = sum(timeline.total.communication_s for timeline in evidence.own_timelines)
    collectives = [collective for timeline in evidence.own_timelines for collective in timeline.collectives]
    if not (exposed_s and collectives):
        return
    top = max(collectives, key=lambda collective: collective.time_s)
    total_s = sum(timeline.collective_s for timeline in evidence.own_timelines)
    detail = (
        f"Collectives take {units.seconds(total_s)}, and no compute runs during "
        f"{units.seconds(exposed_s)} of it. The most goes on {top.op}"
    )
    detail += f" of {units.size(top.bytes)}" if top.bytes else ""
    detail += f", at a bus bandwidth of {units.byte_rate(top.bus_bandwidth)}" if top.bus_bandwidth else ""
    if top.bus_bandwidth and evidence.hardware and (link := evidence.hardware.link_among(top.ranks)):
        detail += f" where links within a node give {units.byte_rate(link)}"
    advice = (
        "Overlap them with compute, or send less: larger buckets, 16-bit gradients, or accumulation under no_sync()."
    )
    if evidence.on_cpu:
        advice = (
            "Send less often, with a larger batch or accumulation under no_sync(), and join small collectives into "
            "one. They run on threads of their own, so leave each rank a core for them."
        )
    if len(evidence.timelines) == 1:
        how = "a folder of all ranks' traces" if evidence.is_trace else "a report on all of them"
        advice = f"They include waiting for other ranks: {how} shows a late one. {advice}"
    title = f"Communication is exposed for {evidence.share(exposed_s)} of the time"
    yield Cause(title, f"{detail}.", advice, evidence.select(lambda row: row.family == COLLECTIVE), exposed_s)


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


def _without_op(evidence: Evidence, family: str, subject: str, why: str, advice: str) -> Iterator[Cause]:
    if rows := evidence.select(lambda row: row.family == family):
        cost = f"They take {units.seconds(rows.time_s)}, the most of it in {rows.longest.label}."
        detail = f"{units.plural(rows.calls, 'kernel')} {why}. {cost}"
        yield Cause(f"{subject} have no floor", detail, advice, rows, rows.time_s)


@kind("graph-kernel", chapter=NO_FLOOR)
def graph_kernels(evidence: Evidence) -> Iterator[Cause]:
    why = "were launched by a graph, which records no ops or shapes"
    advice = "Record one run with graphs off, such as vLLM's --enforce-eager or torch.compile's default mode."
    return _without_op(evidence, REPLAYED, "Kernels replayed from a graph", why, advice)


@kind("unlinked-kernel", chapter=NO_FLOOR)
def unlinked_kernels(evidence: Evidence) -> Iterator[Cause]:
    why = "have no launch event, most often because they were queued before recording began"
    advice = "Call torch.cuda.synchronize() before each prof.step(), so that the queue is empty when recording starts."
    return _without_op(evidence, UNLINKED, "Kernels with no launch event", why, advice)


@kind("direct-kernel", chapter=NO_FLOOR)
def direct_kernels(evidence: Evidence) -> Iterator[Cause]:
    why = "were launched by no op that was recorded"
    advice = "To cost your own kernels, wrap them in torch.library.custom_op and give that a rule."
    return _without_op(evidence, DIRECT, "Kernels launched outside any op", why, advice)


@kind("no-tensor-cores", chapter="bits")
def fp32_off_tensor_cores(evidence: Evidence) -> Iterator[Cause]:
    peaks = evidence.hardware.peak_flops if evidence.hardware and not evidence.on_cpu else {}
    rows = evidence.select(lambda row: row.matmul_flops and row.dtype == "fp32" and row.bound == "compute")
    dtype = next((name for name in ("tf32", "fp16") if (peaks.get(name) or 0) > 1.9 * (peaks.get("fp32") or 0)), None)
    if rows and dtype:
        gain = (peaks[dtype] or 0) / (peaks["fp32"] or 1)
        tf32 = "call torch.set_float32_matmul_precision('high'), or " * (dtype == "tf32")
        yield Cause(
            title="fp32 contractions leave the tensor cores idle",
            detail=f"They take {units.seconds(rows.time_s)}, at {units.flop_rate(rows.flops / rows.time_s)}. "
            f"This GPU's {dtype} peak is {gain:.1f}x its fp32 one.",
            advice=f"If accuracy allows, {tf32}run under torch.autocast.",
            rows=rows,
            at_stake_s=rows.time_s * (1 - 1 / gain),
        )
