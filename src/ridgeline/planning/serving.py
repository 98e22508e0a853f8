"""`ridgeline.plan_serving`: searches layouts and replicas on each GPU, and ranks them."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ridgeline.errors import InputError
from ridgeline.forecast import checkpoints, coefficients, loads
from ridgeline.forecast.collectives import Cluster
from ridgeline.forecast.gpu_kernels import Terms
from ridgeline.forecast.loads import ENGINES
from ridgeline.planning import arguments, demands, layouts, measurements, models, recalibrating, serving_answers
from ridgeline.planning.arguments import MAX_GPUS, MAX_TOKENS, Choices, Plans
from ridgeline.planning.layouts import Degrees, Engine
from ridgeline.planning.models import Source
from ridgeline.planning.sizing import Sized, Sizer
from ridgeline.progress import stage
from ridgeline.records.plans import FrontierPoint, ServingPlan, ServingPlans

SPELLINGS = {"tensorrtllm": "trtllm", "tensorrt": "trtllm"}
KEPT_A_GPU, KEPT, FRONTIERS = 3, 12, 6
REPLAYED_PLANS = 8


def _rank(each: Sized, prices: Mapping[str, float]) -> tuple[Any, ...]:
    """Plans that meet the limits come first, and among them the cheapest. The rest go by how near they come."""
    sizer, demand = each.sizer, each.sizer.demand
    hardware, how = sizer.replica.cluster.hardware, sizer.replica.how
    if sizer.fits is False:
        return 3, sum(sizer.replica.memory(1, demand.longest).values()) / (hardware.memory_bytes or 1)
    latency_s = each.found.ttft_s + (demand.lengths.output - 1) * each.found.tpot_s
    if not each.meets:
        return (
            (1, round(math.log(each.strain) * 20), each.gpus, latency_s)
            if each.keeps_up
            else (2, -each.found.requests_per_s)
        )
    cost = (
        each.gpus
        * prices.get(hardware.name, 1)
        / (1 if demand.rate or demand.concurrency else each.found.requests_per_s)
    )
    # Between plans of one cost, a simple one has to be clearly slower to lose.
    intricacy = (how.stages > 1) + (how.attention_ranks > 1) + 2 * bool(each.prefill)
    return 0, bool(prices) and hardware.name not in prices, cost, latency_s * 1.1**intricacy


def _pooled(decoders: Sequence[Sizer], prefillers: Sequence[Sizer]) -> Iterator[Sized]:
    if pools := [each.decoding() for each in decoders]:
        best = min(pools, key=lambda pool: (max(1, pool.strain), pool.gpus, pool.found.tpot_s))
        plans = (each.prefilling(best) for each in prefillers)
        yield min(plans, key=lambda plan: (max(1, plan.strain), plan.gpus, plan.found.ttft_s))


def _frontier(sizers: Sequence[Sizer]) -> Iterator[FrontierPoint]:
    points = []
    for sizer in (each for each in sizers if each.fits is not False):
        curve, how = sizer.closed_curve(sizer.c), sizer.replica.how
        rates = curve.requests_per_s * sizer.demand.lengths.output / how.gpus
        points += [
            (1 / s, rate, users, sizer) for s, rate, users in zip(curve.tpot_s, rates, curve.in_flight, strict=True)
        ]
    most = 0.0
    for each_user, each_gpu, users, sizer in sorted(points, key=lambda point: -point[0]):
        if each_gpu > 1.03 * most:
            most, layout = each_gpu, serving_answers.pool(sizer.replica, 1).layout
            name = sizer.replica.cluster.hardware.name
            yield FrontierPoint(
                hardware=name,
                layout=layout,
                concurrency=float(users),
                tokens_per_s_user=float(each_user),
                tokens_per_s_gpu=float(each_gpu),
            )


def plan_serving(
    model: Source,
    *,
    hardware: Choices = None,
    input_tokens: float | None = None,
    output_tokens: float | None = None,
    concurrency: int | None = None,
    rate: float | None = None,
    ttft_s: float | None = None,
    tpot_s: float | None = None,
    tp: int | None = None,
    ep: int | None = None,
    weights: str | None = None,
    kv: str | None = None,
    engine: str = "vllm",
    pp: int | None = None,
    dp: int | None = None,
    replicas: int | None = None,
    disaggregate: bool | None = None,
    tail: bool = False,
    requests: Source | None = None,
    prefix_hit: float = 0,
    max_sequences: int | None = None,
    max_step_tokens: int | None = None,
    prices: Mapping[str, float] | float | None = None,
    measured: Source | Sequence[Source] | None = None,
    node_gpus: int | None = None,
    network_gbps: float | None = None,
    trust_remote_code: bool = False,
) -> Plans[ServingPlan, ServingPlans]:
    """Ways to serve `model` under a load, best first. The list also has `verdict`, `notes` and the whole `record`.

    `model` is a Hugging Face name, a folder or a config's path. `hardware` is a name or a file, a list of them, or
    None for the catalogue. A layout argument left None is searched. `concurrency` with a given `tp` means one replica.
    """
    notes: list[str] = []
    demand = demands.given((input_tokens, output_tokens), requests, concurrency, rate, prefix_hit, notes)
    degrees = Degrees(
        *(arguments.count(f"--{name}", n, MAX_GPUS) for name, n in zip(Degrees._fields, (tp, pp, dp, ep), strict=True))
    )
    demand = demand._replace(
        ttft_s=arguments.amount("--ttft-s", ttft_s, 1e6),
        tpot_s=arguments.amount("--tpot-s", tpot_s, 1e6),
        tail=bool(tail),
        replicas=arguments.count("--replicas", replicas, MAX_GPUS)
        or (1 if demand.concurrency and degrees.tp else None),
    )
    has_load = bool(demand.rate or demand.concurrency)
    if disaggregate and (degrees.pp or 1) > 1:
        raise InputError("Engines can't move a cache into a pipeline, so --disaggregate takes no --pp.")
    if disaggregate and (not has_load or requests):
        raise InputError("--disaggregate needs --rate or --concurrency, and mean lengths in place of --requests.")
    settings = Engine(
        arguments.word("--engine", engine, ENGINES, SPELLINGS) or ENGINES[0],
        checkpoints.parse("--weights", weights),
        checkpoints.parse("--kv", kv),
        arguments.count("--max-sequences", max_sequences) or loads.MAX_SEQUENCES,
        arguments.count("--max-step-tokens", max_step_tokens, MAX_TOKENS) or loads.MAX_STEP_TOKENS,
    )
    clusters, by_name = arguments.clusters(hardware, prices, node_gpus, network_gbps)
    served = models.load(model, trust_remote_code=trust_remote_code)
    c: Terms = coefficients.calibrated("engine").of(settings.name)
    narrowed: dict[str, float] = {}
    if measured:
        sources = [measured] if isinstance(measured, str | os.PathLike) else measured
        c, narrowed, note = recalibrating.correct(c, measurements.read(sources), served, settings, clusters, degrees)
        notes.append(note)

    def sizers_of(cluster: Cluster, asked: Degrees) -> list[Sizer]:
        found = settings.replicas(served, cluster, asked)
        return [Sizer(c, each, demand) for each in (found if asked.tp else layouts.worth_timing(found, demand.longest))]

    stage("Searching")
    shortlist, timed = list[Sized](), dict[str, list[Sizer]]()
    for cluster in clusters:
        sizers = timed[cluster.hardware.name] = sizers_of(cluster, degrees)
        found = [] if disaggregate else [each.roughly() for each in sizers]
        if disaggregate or (
            disaggregate is None
            and has_load
            and demand.lengths.output > 1
            and not (degrees.tp or requests or demand.replicas)
        ):
            # Engines' connectors move no cache into or out of a pipeline.
            is_free, unstaged = degrees == Degrees(), [each for each in sizers if each.replica.how.stages == 1]
            prefillers = unstaged if is_free and not disaggregate else sizers_of(cluster, Degrees(pp=1))
            pooled = _pooled(sizers_of(cluster, degrees._replace(pp=1)) if disaggregate else unstaged, prefillers)
            found += [each for each in pooled if disaggregate or each.meets]
        shortlist += sorted(found, key=lambda each: _rank(each, by_name))[: max(KEPT_A_GPU, KEPT // len(clusters))]
    shortlist.sort(key=lambda each: _rank(each, by_name))
    if demand.log and demand.rate:
        stage("Replaying the requests")
        bests = {each.sizer.replica.cluster.hardware.name: each for each in reversed(shortlist)}
        shortlist = sorted(shortlist, key=lambda each: not any(each is best for best in bests.values()))[
            :REPLAYED_PLANS
        ]
    ranked = sorted(
        (each if each.prefill else each.sizer.settled(each) for each in shortlist),
        key=lambda each: _rank(each, by_name),
    )

    plans = [serving_answers.plan_of(each, served, settings.name, by_name, narrowed) for each in ranked]
    leading = list(dict.fromkeys(plan.hardware for plan in plans))[:FRONTIERS]
    record = ServingPlans(
        name=served.name,
        settings=serving_answers.settings(demand, served.decoder.parameters, settings.name, prefix_hit),
        verdict=serving_answers.verdict(plans[0], ranked[0]),
        notes=[*notes, *serving_answers.notes(plans, ranked[0], served, settings)],
        plans=plans,
        frontier=[point for name in leading for point in _frontier(timed[name])],
    )
    return Plans(plans, record)
