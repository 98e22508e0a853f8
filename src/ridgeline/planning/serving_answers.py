"""A sized layout as a plan, and the words that go with the best one."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import asdict

from ridgeline import units
from ridgeline.forecast import checkpoints, loads
from ridgeline.forecast.decoder import QUANTISED_BYTES
from ridgeline.forecast.loads import Replica
from ridgeline.planning import commands
from ridgeline.planning.demands import Demand
from ridgeline.planning.layouts import Engine, splits_blocks
from ridgeline.planning.models import Model
from ridgeline.planning.sizing import HEADROOM, Sized
from ridgeline.records.plans import Percentiles, Pool, ServingPlan

TTFT, TPOT = "the first token's limit", "the limit on time a token"
NARROWEST = 0.5  # of an interval, after a user's own runs
LEEWAY = 1.5
BINDING = 0.8  # of a limit


def pool(replica: Replica, replicas: int) -> Pool:
    how = replica.how
    return Pool(replicas=replicas, tp=how.devices, pp=how.stages, dp=how.attention_ranks, ep=how.expert_ranks)


def _limited_by(each: Sized) -> str:
    """Whatever more load on the same GPUs would run into first."""
    sizer, demand = each.sizer, each.sizer.demand
    if sizer.fits is False:
        return "memory"
    if each.running >= BINDING * sizer.capacity or not each.keeps_up:
        return sizer.capped_by
    ttft, tpot = demand.strains(each.found)
    if max(ttft, tpot) < 1 and not each.prefill:
        curve, running = sizer.closed_curve(sizer.c), sizer.phases.running
        if demand.rate:
            rates = np.linspace(0, HEADROOM * (opened := sizer.open_curve(sizer.c)).most, len(running))
            curve, running = opened.at(rates, each.replicas), np.interp(rates, opened.rates, opened.running)
        if not (at := int(np.argmax(demand.strain(curve) > 1))):
            return sizer.capped_by if running[-1] > sizer.capacity / 2 else "throughput"
        ttft, tpot = (strain[at] for strain in demand.strains(curve))
    if each.prefill and max(ttft, tpot) < BINDING:
        return "throughput"
    return sizer.capped_by if not max(ttft, tpot) else TTFT if ttft > tpot else TPOT


def _gpus_at(each: Sized, error: float) -> int | None:
    """That the load would need if every step were so much slower."""
    sizer, demand = each.sizer, each.sizer.demand
    if demand.replicas or each.prefill or not (each.meets and (demand.rate or demand.concurrency)):
        return None
    c = {**sizer.c, **{name: sizer.c.get(name, 1) * math.exp(error) for name in ("decode_scale", "prefill_scale")}}
    if not sizer.with_replicas(replicas := sizer.needed(c), c, exactly=False).meets:
        return None
    scaled = round(each.replicas * replicas / sizer.needed(sizer.c))  # a replay may have settled on another number
    return (max if error > 0 else min)(each.replicas, max(1, scaled)) * sizer.replica.how.gpus


def plan_of(
    each: Sized, model: Model, engine: str, prices: Mapping[str, float], measured: Mapping[str, float]
) -> ServingPlan:
    """`measured` has the error that is left on a user's own runs, by GPU."""
    sizer, found, replica, lengths = each.sizer, each.found, each.sizer.replica, each.sizer.demand.lengths
    name, how, phases = replica.cluster.hardware.name, replica.how, sizer.at(each.running)
    ttft_error, tpot_error, _ = loads.errors(replica, is_pooled=bool(each.prefill))
    if name in measured:
        ttft_error, tpot_error = (math.hypot(NARROWEST * error, measured[name]) for error in (ttft_error, tpot_error))
    prefiller = each.prefill[0] if each.prefill else replica
    alone = prefiller.phases(lengths, 0)
    # A log's requests differ, so only an idle replica's floor holds for them all.
    ttft_floor_s = min(found.ttft_s, (alone.chunks * alone.own["floor"]).item())
    tpot_floor_s = min(found.tpot_s, (alone if each.replayed else phases).plain["floor"].item())
    memory = {part: round(nbytes) for part, nbytes in replica.memory(each.running, lengths.context).items()}
    tokens_per_s, price = found.requests_per_s * lengths.output, prices.get(name)
    starts = [(replica, "decode" if each.prefill else None), *[(prefiller, "prefill")] * bool(each.prefill)]
    seen = each.replayed and dict(zip(("ttft_s", "tpot_s", "latency_s"), each.replayed[:3], strict=True))
    return ServingPlan(
        **asdict(pool(replica, each.replicas)),
        hardware=name,
        gpus=each.gpus,
        gpus_low=_gpus_at(each, -tpot_error),
        gpus_high=_gpus_at(each, tpot_error),
        prefill=each.prefill and pool(*each.prefill),
        weights=how.weights or how.dtype,
        kv=how.kv or how.dtype,
        fits=each.fits,
        meets=each.meets,
        ttft_s=found.ttft_s,
        ttft_low_s=max(ttft_floor_s, found.ttft_s * math.exp(-ttft_error)),
        ttft_high_s=found.ttft_s * math.exp(ttft_error),
        ttft_p99_s=found.ttft_p99_s,
        ttft_floor_s=ttft_floor_s,
        tpot_s=found.tpot_s,
        tpot_low_s=max(tpot_floor_s, found.tpot_s * math.exp(-tpot_error)),
        tpot_high_s=found.tpot_s * math.exp(tpot_error),
        tpot_p99_s=found.tpot_p99_s,
        tpot_floor_s=tpot_floor_s,
        latency_s=float(each.replayed.latency_s.mean())
        if each.replayed
        else found.ttft_s + (lengths.output - 1) * found.tpot_s,
        replayed={key: Percentiles(*np.quantile(times_s, (0.5, 0.9, 0.99)).tolist()) for key, times_s in seen.items()}
        if seen
        else None,
        concurrency=found.in_flight,
        requests_per_s=found.requests_per_s,
        tokens_per_s=tokens_per_s,
        limited_by=_limited_by(each),
        token_shares=loads.token_shares(sizer.c, phases, decodes_only=bool(each.prefill)),
        memory_bytes=sum(memory.values()),
        memory=memory,
        cost_per_hour=price and price * each.gpus,
        cost_per_million_tokens=price and price * each.gpus / 3600 / tokens_per_s * 1e6,
        command="\n".join(
            commands.command(model, one, engine, sizer.demand.longest, one.capacity(lengths)[0], role)
            for one, role in reversed(starts)
        ),
    )


def settings(demand: Demand, parameters: int, engine: str, prefix_hit: float) -> dict[str, str | float]:
    given = {
        "parameters": parameters,
        "engine": engine,
        "input_tokens": demand.lengths.prompt,
        "output_tokens": demand.lengths.output,
        "rate": demand.rate,
        "concurrency": demand.concurrency,
        "requests": demand.log and len(demand.log.prompts),
        "prefix_hit": prefix_hit,
        "ttft_s": demand.ttft_s,
        "tpot_s": demand.tpot_s,
        "limits_on": (demand.ttft_s or demand.tpot_s) and ("p99" if demand.tail else "mean"),
    }
    return {key: value for key, value in given.items() if isinstance(value, str | int | float) and value}


def verdict(plan: ServingPlan, sized: Sized) -> str:
    demand, replica = sized.sizer.demand, sized.sizer.replica
    gpus = f"{plan.gpus:,} x {plan.hardware}" + f" ({plan.layout})" * (plan.gpus > 1)
    if plan.fits is False:
        needs = sum(replica.memory(1, demand.longest).values())
        return (
            f"It doesn't fit: on {gpus}, the weights and one request need {units.size(needs)} on each GPU, of "
            f"{units.size(replica.memory_share * (replica.cluster.hardware.memory_bytes or 0))} usable."
        )
    if not sized.keeps_up and sized.prefill:
        return f"{gpus} can't keep up: the decode pool lacks the memory or the network for this load."
    if not sized.keeps_up:
        most = sized.sizer.open_curve(sized.sizer.c).most * plan.replicas
        return (
            f"{gpus} can't keep up: it serves at most {units.figure(most)} requests a second and is limited by "
            f"{plan.limited_by}."
        )
    ttft_s, tpot_s = (plan.ttft_p99_s, plan.tpot_p99_s) if demand.tail else (plan.ttft_s, plan.tpot_s)
    of = " at p99" * demand.tail
    if not plan.meets:
        missed = zip(("first token", "time a token"), (ttft_s, tpot_s), (demand.ttft_s, demand.tpot_s), strict=True)
        misses = [
            f"a {name} of {units.seconds(s)}{of} against {units.seconds(limit)}"
            for name, s, limit in missed
            if limit and s > limit
        ]
        return f"Nothing meets the limits. The nearest is {gpus}, with {units.listing(misses)}: {_why(plan, sized)}."
    load = (
        f"{float(units.figure(demand.rate)):,g} requests a second"
        if demand.rate
        else units.plural(round(plan.concurrency), "user")
    )
    if demand.log and demand.rate and not demand.is_sustained:
        load = f"these {len(demand.log.prompts):,} requests"
    cost = ""
    if plan.cost_per_hour and plan.cost_per_million_tokens:
        cost = (
            f", for {units.money(plan.cost_per_hour)} an hour or {units.money(plan.cost_per_million_tokens)} a "
            "million tokens"
        )
    return (
        f"{gpus} serves {load}, with the first token in {units.seconds(ttft_s)} and then one every "
        f"{units.seconds(tpot_s)}{of}{cost}."
    )


def _why(plan: ServingPlan, sized: Sized) -> str:
    ttft, tpot = sized.sizer.demand.strains(sized.found)
    if tpot >= ttft:
        part, share = next(iter(plan.token_shares.items()))
        return f"{units.percent(share)} of each token goes on {part}"
    idle_s = loads.closed_loop(sized.sizer.c, sized.sizer.at(1), 1).ttft_s.item()
    if idle_s > plan.ttft_s / 2:
        return f"even on an idle replica, the prompt takes {units.seconds(idle_s)}"
    return (
        f"requests queue, limited by {plan.limited_by}"
        if plan.limited_by == sized.sizer.capped_by
        else "prompts queue behind each other"
    )


def notes(plans: Sequence[ServingPlan], sized: Sized, model: Model, engine: Engine) -> Iterator[str]:
    best, sizer, how = plans[0], sized.sizer, sized.sizer.replica.how
    saved = checkpoints.formats(model.quantization, model.name, is_needed=False)
    if best.fits is False:
        yield "Its times are as if it did. Try more GPUs for a replica, --weights fp8 or int4, or shorter requests."
    if doubts := loads.errors(sizer.replica, is_pooled=bool(sized.prefill))[2]:
        yield f"Its intervals are widened: no run that the model was fitted to has {units.listing(doubts, 'or')}."
    if best.prefill and (single := next((plan for plan in plans if plan.meets and not plan.prefill), None)):
        yield (
            f"With one pool, which is simpler to run, the best is {single.gpus:,} x {single.hardware} "
            f"({single.layout})."
        )
    if best.gpus_high is None and best.gpus_low:
        yield "It is near the limits even when idle. If the engine is at the slow end of its interval, it misses them."
    if best.meets and not (sized.prefill or sized.replayed or sizer.demand.replicas):
        relaxed = sizer.needed(sizer.c, LEEWAY)
        if 2 * relaxed <= best.replicas:
            yield (
                f"Most of these GPUs only keep queues short. With limits {LEEWAY} times as long, "
                f"{relaxed * how.gpus:,} would do."
            )
    if sizer.demand.longest > (model.decoder.positions or sizer.demand.longest):
        yield (
            f"A request has {sizer.demand.longest:,} tokens, and the config allows {model.decoder.positions:,}. An "
            "engine will refuse it."
        )
    if sizer.fits is None:
        yield f"The memory of {best.hardware} is unknown, so the plan takes it that everything fits."
    if how.weights != saved.weights:
        part = "experts" if how.spared[0] == 1 else "weights"
        if how.weights != "fp8" or saved.weights or engine.name == "trtllm":
            yield (
                f"The checkpoint is in {saved.weights or model.dtype}. This plan needs one whose {part} are in "
                f"{best.weights}."
            )
    if how.kv in QUANTISED_BYTES and (how.kv != "fp8" or engine.name == "trtllm"):
        yield (
            f"The command has no flag for a KV cache in {how.kv}. Set that in the engine's own way, or far fewer "
            "requests fit."
        )
    if splits_blocks(model, how):
        yield (
            "An engine will refuse this layout, which cuts through the checkpoint's blocks of scales. Lower "
            "--tp, or add --ep."
        )
    if how.dtype == "fp16" and model.dtype == "bf16" and not engine.weights:
        yield (
            f"{best.hardware} has no bf16. Some models, such as Gemma's, overflow in fp16, and engines refuse "
            "them there."
        )
    most = sizer.open_curve(sizer.c).most * best.replicas
    if best.meets and sized.replayed and (sizer.demand.rate or 0) > most:
        yield (
            f"The log ends before its queue grows long. These GPUs sustain only {units.figure(most)} requests a "
            "second. To plan for a rate that lasts, add --rate."
        )
    if how.widened:
        yield f"{best.hardware} has no {how.weights} arithmetic, so those weights are multiplied in {how.dtype}."
    if not engine.kv and how.kv and not saved.kv:
        yield (
            f"With {how.weights} arithmetic, the KV cache is taken to be {how.kv}. --kv {how.dtype} keeps it in "
            "16 bits."
        )
    if how.gpus > sizer.replica.cluster.node_gpus or sized.prefill:
        yield (
            f"Each GPU is taken to have {sizer.replica.cluster.network * 8 / 1e9:g} Gb/s to other nodes. "
            "--network-gbps changes that."
        )
    if len({plan.hardware for plan in plans}) > 1:
        if not best.cost_per_hour:
            yield (
                "Plans are ranked by their number of GPUs. To rank by cost, give an hour of each: "
                '--price "H100 SXM=2.50".'
            )
        elif unpriced := list(dict.fromkeys(plan.hardware for plan in plans if not plan.cost_per_hour)):
            yield f"With no price, {units.listing(unpriced, most=4)} can't be ranked by cost: such plans come last."
