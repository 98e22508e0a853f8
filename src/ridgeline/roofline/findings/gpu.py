"""Findings about a GPU that waits, and about kernels that a trace can't explain."""

from collections.abc import Iterator

from ridgeline import units
from ridgeline.records import BETWEEN_OPS, COLLECTIVE, Finding, IdleCause
from ridgeline.records.profile import DIRECT, REPLAYED, TRANSFER, UNLINKED
from ridgeline.roofline.evidence import Evidence, describe

STARVED, UNEXPLAINED = 0.05, 0.25  # of the time
LONG_GAP_S = 200e-6  # far more than dispatching one op takes
BUSY_HOST = (
    "That is more than dispatch takes, so the host is busy with something else. A sampling profiler such as "
    "py-spy will show what."
)
REPLAY = "Replay the step as a CUDA graph (torch.compile with mode='reduce-overhead'), or raise the batch."
NAMELESS = {
    REPLAYED: (
        "Kernels replayed from a graph have no floor",
        "were launched by a graph, which records no ops or shapes",
        "Record one run with graphs off, such as vLLM's --enforce-eager or torch.compile's default mode.",
    ),
    UNLINKED: (
        "Kernels with no launch event have no floor",
        "have no launch event, most often because they were queued before recording began",
        "Call torch.cuda.synchronize() before each prof.step(), so that the queue is empty when recording starts.",
    ),
    DIRECT: (
        "Kernels launched outside any op have no floor",
        "were launched by no op that was recorded",
        "To cost your own kernels, wrap them in torch.library.custom_op and give that a rule.",
    ),
}


def starved(evidence: Evidence) -> Iterator[Finding]:
    def idle_s(cause: IdleCause) -> float:
        time_s = sum(timeline.idle_causes.get(cause, 0) for timeline in evidence.timelines)
        return time_s if time_s > STARVED * evidence.wall_s else 0

    def finding(cause: IdleCause, by: str, why: str, advice: str) -> Finding:
        share = units.percent(idle_s(cause) / evidence.wall_s)
        detail = f"It is idle for {units.seconds(idle_s(cause))}, {share} of the time, {why}."
        title = f"The GPU is starved by {by}"
        return Finding(kind=f"starved-{cause}", title=title, detail=detail, advice=advice, at_stake_s=idle_s(cause))

    if idle_s("launch"):
        each_s = idle_s("launch") / max(1, sum(row.calls for row in evidence.rows))
        yield finding(
            "launch",
            "launches",
            f"because the host hasn't issued the next kernel yet: {units.seconds(each_s)} a call",
            BUSY_HOST
            if each_s > LONG_GAP_S
            else f"{REPLAY} The profiler slows the host too, most of all with with_stack=True, so an unprofiled run "
            "idles less.",
        )
    if idle_s("sync"):
        ops = list(dict.fromkeys(op for each in evidence.timelines for op in each.waits_in))
        yield finding(
            "sync",
            "synchronisation",
            f"after the host stopped to wait for it in {units.listing(ops, most=3)} and so let the queue drain",
            "Keep .item(), .cpu(), nonzero and boolean masks out of the step, and copy from pinned memory with "
            "non_blocking=True.",
        )
    if idle_s("data"):
        advice = "Raise the DataLoader's num_workers, set pin_memory and persistent_workers, or preprocess ahead."
        yield finding("data", "the data loader", "while the host waits for the next batch", advice)
    if idle_s("allocation"):
        advice = (
            "If this is warm-up, skip it with the profiler's schedule. Otherwise drop any torch.cuda.empty_cache(), "
            "and try PYTORCH_ALLOC_CONF=expandable_segments:True."
        )
        yield finding("allocation", "the allocator", "while the driver allocates or frees memory", advice)
    if idle_s("other") > UNEXPLAINED * evidence.wall_s:
        yield Finding(
            kind="unexplained-idle",
            title="The GPU idles although the host isn't late",
            detail=f"For {units.seconds(idle_s('other'))} its next kernel was already queued, or has no launch event.",
            advice="Another process may share the GPU, or the trace may lack kernels: the profiler drops them once "
            "its buffers fill, so record fewer steps.",
            at_stake_s=idle_s("other"),
        )


def waits_for_host(evidence: Evidence) -> Iterator[Finding]:
    """A live run's idle time, which is that of unprofiled calls and so has no timeline to show its causes."""
    rows = evidence.select(lambda row: row.op == BETWEEN_OPS) if evidence.times_kernels else []
    if (idle_s := evidence.total(rows, "time_s")) <= STARVED * evidence.wall_s:
        return
    working = [row for row in evidence.rows if row.kernels]
    each_s = idle_s / sum(row.calls for row in working)
    if each_s > LONG_GAP_S:
        advice = BUSY_HOST
    elif any(row.family == REPLAYED for row in working):
        advice = "The step replays a graph already, so put more of it in the graph, or raise the batch."
    else:
        advice = REPLAY
    if any(name.startswith("Memcpy DtoH") for row in working for name in row.kernels):
        advice += " The step also reads from the GPU, as .item() and .cpu() do, which lets its queue drain."
    yield Finding(
        kind="starved-launch",
        title=f"The GPU waits for the host for {units.percent(idle_s / evidence.wall_s)} of the time",
        detail=f"No kernel is running for {units.seconds(idle_s)}: {units.seconds(each_s)} a call.",
        advice=advice,
        at_stake_s=idle_s,
        rows=rows,
    )


def exposed_communication(evidence: Evidence) -> Iterator[Finding]:
    exposed_s = sum(timeline.total.communication_s for timeline in evidence.timelines)
    collectives = [collective for timeline in evidence.timelines for collective in timeline.collectives]
    if not (exposed_s and collectives):
        return
    top = max(collectives, key=lambda collective: collective.time_s)
    total_s = sum(timeline.collective_s for timeline in evidence.timelines)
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
    if len(evidence.timelines) == 1:
        advice = f"They include waiting for other ranks: a folder of all ranks' traces shows a late one. {advice}"
    yield Finding(
        kind="exposed-communication",
        title=f"Communication is exposed for {units.percent(exposed_s / evidence.wall_s)} of the time",
        detail=f"{detail}.",
        advice=advice,
        at_stake_s=exposed_s,
        rows=evidence.select(lambda row: row.family == COLLECTIVE),
    )


def straggler(evidence: Evidence) -> Iterator[Finding]:
    if not (late := evidence.straggler):
        return
    lag = units.seconds(late.lag_s)
    own = next(timeline.total for timeline in evidence.timelines if timeline.rank == late.rank)
    others = [timeline.total for timeline in evidence.timelines if timeline.rank != late.rank]
    more_idle_s = own.idle_s - sum(total.idle_s for total in others) / len(others)
    more_work_s = own.compute_s - sum(total.compute_s for total in others) / len(others)
    yield Finding(
        kind="straggler",
        title=f"Rank {late.rank} is the straggler",
        detail=f"The others spend {lag} longer in collectives than it does, waiting for it to join."
        if late.sign == "collectives"
        else f"It spends {lag} longer on compute and copies than the others, which then have to wait for it.",
        advice="It idles more than the others, so look at its host: data loading, logging or checkpoints."
        if more_idle_s > more_work_s
        else "It computes for longer. Balance the shards or sequence lengths, check its GPU for throttling, and run "
        "`ridgeline diff` on its trace and another rank's.",
        at_stake_s=late.lag_s * len(others),
    )


def transfers(evidence: Evidence) -> Iterator[Finding]:
    if rows := evidence.select(lambda row: row.family == TRANSFER):
        top = evidence.rows[max(rows, key=lambda i: evidence.rows[i].time_s)]
        speed = f", at {units.byte_rate(top.bytes / top.time_s)}" if top.bytes and top.time_s else ""
        time_s = evidence.total(rows, "time_s")
        exposed_s = sum(timeline.total.copy_s for timeline in evidence.timelines)
        yield Finding(
            kind="transfers",
            title="Compute waits for copies to and from the GPU",
            detail=f"They take {units.seconds(time_s)}. The largest is {describe(top)}{speed}.",
            advice="Copy from pinned memory (pin_memory=True) with non_blocking=True."
            if any("Pageable" in name for name in (top.op, *top.kernels))
            else "Copy the next batch on a second stream while this one computes, or send it in a narrower dtype.",
            at_stake_s=min(time_s, exposed_s) if evidence.timelines else time_s,
            rows=rows,
        )


def tiny_kernels(evidence: Evidence) -> Iterator[Finding]:
    rows = evidence.select(lambda row: row.bound == "overhead" and row.kernels) if evidence.times_kernels else []
    if rows:
        calls, time_s = int(evidence.total(rows, "calls")), evidence.total(rows, "time_s")
        yield Finding(
            kind="tiny-kernels",
            title="Kernels are too small to fill the GPU",
            detail=f"{units.plural(calls, 'call')} with floors under 2 µs take {units.seconds(time_s)}, "
            f"{units.seconds(time_s / calls)} each, most of it in {evidence.places(rows)}.",
            advice="Give each more to do with a larger batch, or fuse them with torch.compile.",
            at_stake_s=evidence.total(rows, "recoverable_s"),
            rows=rows,
        )


def nameless_kernels(evidence: Evidence) -> Iterator[Finding]:
    for family, (title, why, advice) in NAMELESS.items():
        if rows := evidence.select(lambda row: row.family == family):  # noqa: B023
            time_s, top = evidence.total(rows, "time_s"), max(rows, key=lambda i: evidence.rows[i].time_s)
            yield Finding(
                kind=family.replace(" ", "-"),
                title=title,
                detail=f"{units.plural(int(evidence.total(rows, 'calls')), 'kernel')} {why}. They take "
                f"{units.seconds(time_s)}, the most of it in {evidence.rows[top].label}.",
                advice=advice,
                at_stake_s=time_s,
                rows=rows,
            )


def fp32_off_tensor_cores(evidence: Evidence) -> Iterator[Finding]:
    peaks = evidence.hardware.peak_flops if evidence.hardware and not evidence.on_cpu else {}
    rows = evidence.select(lambda row: row.matmul_flops and row.dtype == "fp32" and row.bound == "compute")
    dtype = next((name for name in ("tf32", "fp16") if (peaks.get(name) or 0) > 1.9 * (peaks.get("fp32") or 0)), None)
    if rows and dtype:
        gain, time_s = (peaks[dtype] or 0) / (peaks["fp32"] or 1), evidence.total(rows, "time_s")
        yield Finding(
            kind="no-tensor-cores",
            title="fp32 contractions leave the tensor cores idle",
            detail=f"They take {units.seconds(time_s)}, at {units.flop_rate(evidence.total(rows, 'flops') / time_s)}. "
            f"This GPU's {dtype} peak is {gain:.1f}x its fp32 one.",
            advice="If accuracy allows, "
            + ("call torch.set_float32_matmul_precision('high'), or " if dtype == "tf32" else "")
            + "run under torch.autocast.",
            at_stake_s=time_s * (1 - 1 / gain),
            rows=rows,
        )
