"""`ridgeline.plan_serving`: searches layouts and replicas on each GPU, and ranks them."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ridgeline import units
from ridgeline.errors import InputError
from ridgeline.forecast import checkpoints, coefficients, loads
from ridgeline.forecast.collectives import Cluster
from ridgeline.forecast.gpu_kernels import Terms
from ridgeline.forecast.loads import ENGINES, Lengths, Replica
from ridgeline.hardware import choice
from ridgeline.planning import arguments, layouts, measurements, models, request_logs, serving_answers
from ridgeline.planning.arguments import MAX_GPUS, MAX_TOKENS, Choices, Plans
from ridgeline.planning.layouts import Degrees
from ridgeline.planning.models import Model, Source
from ridgeline.planning.sizing import Demand, Sized, Sizer
from ridgeline.progress import stage
from ridgeline.records.plans import FrontierPoint, ServingPlan, ServingPlans

SPELLINGS = {"tensorrtllm": "trtllm", "tensorrt": "trtllm"}
KEPT_A_GPU, KEPT, FRONTIERS = 3, 12, 6
REPLAYED_PLANS, REPLAYED_REQUESTS = 8, 3000


class Engine(NamedTuple):
    name: str
    weights: str | None
    kv: str | None
    max_sequences: int
    max_step_tokens: int

    def replicas(self, model: Model, cluster: Cluster, degrees: Degrees) -> list[Replica]:
        how = layouts.formats(model, cluster.hardware, self.weights, self.kv)
        found = layouts.deployments(model.decoder, how, cluster, degrees)
        return [
            Replica(model.decoder, each, cluster, self.max_sequences, self.max_step_tokens).roomier() for each in found
        ]


def _demand(
    lengths: tuple[Any, Any], requests: Source | None, concurrency: Any, rate: Any, prefix_hit: Any, notes: list[str]
) -> Demand:
    concurrency, rate = arguments.count("--concurrency", concurrency), arguments.amount("--rate", rate, 1e7)
    if concurrency and rate:
        raise InputError("Give --rate or --concurrency, and not both: either one sets the other.")
    if isinstance(prefix_hit, bool) or not isinstance(prefix_hit, int | float) or not 0 <= prefix_hit <= 1:
        raise InputError(
            f"--prefix-hit is the share of prompt tokens that are cached, from 0 to 1, not {prefix_hit!r:.40}."
        )
    if requests is None:
        prompt, output = map(arguments.amount, ("--input-tokens", "--output-tokens"), lengths, [MAX_TOKENS] * 2)
        if not (prompt and output):
            raise InputError(
                "Give the requests' mean lengths with --input-tokens and --output-tokens, or a CSV with --requests."
            )
        return Demand(Lengths.of(max(1, round(prompt)), max(1, round(output)), prefix_hit), rate, concurrency)
    if lengths != (None, None):
        raise InputError("--requests has the lengths, so leave out --input-tokens and --output-tokens.")
    log = request_logs.read(requests)
    log = log.at_rate(rate) if rate else log
    if not concurrency and (busiest := log.busiest(REPLAYED_REQUESTS)) is not log:
        notes.append(
            f"The plans are for the busiest {REPLAYED_REQUESTS:,} of the {len(log.prompts):,} requests in a "
            f"row. All of them average {units.figure(log.rate or 0)} a second."
        )
        log = busiest if busiest.arrivals_s is not None and busiest.arrivals_s[-1] else log
    # A long answer is in the batch for longer, so it counts for more in the mean context.
    context = round(float(np.average(log.prompts + log.outputs / 2, weights=log.outputs)))
    means = Lengths.of(round(log.prompts.mean()), round(log.outputs.mean()), prefix_hit)._replace(context=context)
    return Demand(means, None if concurrency else log.rate, concurrency, log=log)


def _corrected(
    c: Terms,
    sources: Sequence[Source],
    model: Model,
    engine: Engine,
    clusters: list[Cluster],
    degrees: Degrees,
    hit: float,
) -> tuple[measurements.Correction, set[str], str]:
    """And the GPUs that were measured, and a note."""
    runs, measured = measurements.read(sources), set()

    def sizer_of(run: measurements.Run) -> Sizer:
        own = Degrees(**run.degrees) if "tp" in run.degrees else degrees
        if not own.tp or not (run.hardware or len(clusters) == 1):
            raise InputError(
                "--measured doesn't say what it ran on. Name one --hardware and --tp, or give the file `gpu` "
                "and `tp`: as "
                "columns, or with `vllm bench serve --metadata gpu=H100-SXM tp=4`."
            )
        name = choice.resolve(run.hardware).name if run.hardware else clusters[0].hardware.name
        cluster = next((each for each in clusters if each.hardware.name == name), None) or Cluster.of(
            choice.resolve(name)
        )
        measured.add(name)
        demand = run.demand._replace(lengths=Lengths.of(*run.demand.lengths[:2], hit))
        sizer = Sizer(c, engine.replicas(model, cluster, own._replace(ep=own.ep or 1))[0], demand)
        if sizer.fits is False:
            raise InputError(
                f"{model.name} doesn't fit on {name} with --tp {own.tp}, as --measured has it. Check the "
                "model, and --weights."
            )
        return sizer

    found = measurements.correct(c, runs, sizer_of)
    scales, added_ms = found.terms, found.terms["first_token_ms"] - c["first_token_ms"]
    note = (
        f"Recalibrated on your {units.plural(len(runs), 'run')}: decoding takes {scales['decode_scale']:.2f}x as long, "
        f"prefill {scales['prefill_scale']:.2f}x, and a first token {added_ms:+.0f} ms. The error on those "
        "runs goes from "
        f"{found.before:.0%} to {found.after:.0%}."
    )
    return (
        found,
        measured,
        note + " Other GPUs get the same corrections." * any(e.hardware.name not in measured for e in clusters),
    )


def _rank(each: Sized, prices: Mapping[str, float]) -> tuple[Any, ...]:
    """Plans that meet the limits come first, and among them the cheapest. The rest go by how near they come."""
    sizer, demand = each.sizer, each.sizer.demand
    hardware, how = sizer.replica.cluster.hardware, sizer.replica.how
    if sizer.fits is False:
        return 3, sum(sizer.replica.memory(1, sizer.longest).values()) / (hardware.memory_bytes or 1)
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
    if pools := [each.decoding() for each in decoders if each.fits is not False or len(decoders) == 1]:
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
    demand = _demand((input_tokens, output_tokens), requests, concurrency, rate, prefix_hit, notes)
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
        correction, names, note = _corrected(c, sources, served, settings, clusters, degrees, prefix_hit)
        c, narrowed = correction.terms, dict.fromkeys(names, correction.after)
        notes.append(note)

    def sizers_of(cluster: Cluster, asked: Degrees) -> list[Sizer]:
        found = settings.replicas(served, cluster, asked)
        longest = Sizer(c, found[0], demand).longest
        return [Sizer(c, each, demand) for each in (found if asked.tp else layouts.worth_timing(found, longest))]

    stage("Searching")
    shortlist, timed = list[Sized](), dict[str, list[Sizer]]()
    for cluster in clusters:
        sizers = timed[cluster.hardware.name] = sizers_of(cluster, degrees)
        found = [] if disaggregate else [each.roughly() for each in sizers]
        if disaggregate or (disaggregate is None and has_load and not (degrees.tp or requests or demand.replicas)):
            pooled = _pooled(sizers, sizers_of(cluster, Degrees()) if degrees.tp else sizers)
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
        notes=[*notes, *serving_answers.notes(plans, ranked[0], served, kv_is_chosen=not settings.kv)],
        plans=plans,
        frontier=[point for name in leading for point in _frontier(timed[name])],
    )
    return Plans(plans, record)
