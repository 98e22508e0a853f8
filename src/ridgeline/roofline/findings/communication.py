"""Findings about ranks that wait for the network, or for one another."""

from collections.abc import Iterator

from ridgeline import units
from ridgeline.cost.floors import USUAL_NODE
from ridgeline.records import COLLECTIVE, Collective, Site, Straggler
from ridgeline.roofline import advice
from ridgeline.roofline.evidence import WORTH_SAYING, Evidence, Rows, Script
from ridgeline.roofline.findings.registry import Cause, kind

OF_GRADIENTS = ("all_reduce", "reduce_scatter")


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
        detail=f"Each of the others spends {lag} longer in collectives than it does, waiting for it to join."
        if late.sign == "collectives"
        else f"It spends {lag} longer on compute and copies than the others, which then have to wait for it.",
        advice="It idles more than the others, so look at its host: data loading, logging or checkpoints."
        if more_idle_s > more_work_s
        else "It computes for longer. Balance the shards or sequence lengths, check its GPU for throttling, and run "
        "`ridgeline diff` on its trace and another rank's.",
        at_stake_s=late.lag_s * len(others),
        site=Site(),
        outside="waits",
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
        outside="waits",
    )


def _remedy(evidence: Evidence, top: Collective, rows: Rows) -> str:
    of_gradients = evidence.is_training and top.op in OF_GRADIENTS
    if evidence.on_cpu:
        return advice.either(
            "join small collectives into one",
            "send less often, with accumulation under no_sync()" * of_gradients,
            advice.larger_batch(evidence, "so that each is needed less often"),
        )
    if of_gradients:
        is_wide = any(row.matmul_flops and row.dtype in ("fp32", "tf32") for row in evidence.rows)
        return advice.either("send less often, with accumulation under no_sync()", "send 16-bit gradients" * is_wide)
    if top.op == "all_to_all":
        crosses = any(row.level == "network" for row in rows.values()) or (top.ranks or 0) > USUAL_NODE
        return advice.either("overlap it with other work", "send a narrower dtype", "keep more within a node" * crosses)
    if evidence.is_training:
        return "Start them earlier, as FSDP's prefetching does, so that compute hides them."
    return "Split the model over fewer GPUs if it fits, and serve with more copies of it."


@kind("exposed-communication", chapter="latency")
def exposed_communication(evidence: Evidence) -> Iterator[Cause]:
    exposed_s = sum(timeline.total.communication_s for timeline in evidence.own_timelines)
    collectives = [collective for timeline in evidence.own_timelines for collective in timeline.collectives]
    if not (exposed_s and collectives):
        return
    top, rows = max(collectives, key=lambda each: each.time_s), evidence.select(lambda row: row.family == COLLECTIVE)
    total_s = sum(timeline.collective_s for timeline in evidence.own_timelines)
    detail = f"Collectives take {units.seconds(total_s)}, and no compute runs during {units.seconds(exposed_s)} of it."
    if rows and all(row.floor_s is not None for row in rows.values()):
        detail += f" Their links need {units.seconds(rows.floor_s)}."
    if (waiting_s := sum(each.waiting_s or 0 for each in collectives)) > WORTH_SAYING * total_s:
        detail += f" At least {units.seconds(waiting_s)} is waiting for other ranks, going by the fastest calls."
    detail += f" The most goes on {top.op}" + (f" of {units.size(top.bytes)}" if top.bytes else "")
    detail += f" among {top.ranks:,} ranks" if top.ranks else ""
    detail += f", at a bus bandwidth of {units.byte_rate(top.bus_bandwidth)}" if top.bus_bandwidth else ""
    in_a_node = any(
        (row.op, row.bytes, row.level) == (top.op, (top.bytes or 0) * row.calls, "link") for row in rows.values()
    )
    hardware = evidence.hardware
    if in_a_node and hardware and (top.ranks or 0) <= (hardware.linked_gpus or USUAL_NODE):
        detail += f" where links within a node give {units.byte_rate(hardware.link_among(top.ranks))}"
    remedy = _remedy(evidence, top, rows)
    if len(evidence.timelines) == 1:
        how = "a folder of all ranks' traces" if evidence.is_trace else "a report on all of them"
        remedy = f"Even the fastest call may be waiting for a late rank, which {how} would show. {remedy}"
    title, late_s = f"Communication is exposed for {evidence.share(exposed_s)} of the time", 0.0
    if evidence.is_trace and (late := evidence.straggler):
        late_s = min(exposed_s, late.lag_s * (len(evidence.timelines) - 1))
        detail += (
            f". The straggler accounts for up to {units.seconds(late_s)} of the exposed time, which isn't counted here"
        )
    yield Cause(title, f"{detail}.", remedy, rows, exposed_s - late_s, is_settled=True)
