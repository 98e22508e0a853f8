"""`ridgeline.plan_training`: searches layouts on each GPU, and ranks them."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ridgeline import units
from ridgeline.errors import InputError
from ridgeline.forecast import backends, checkpoints, coefficients, decoder, loads
from ridgeline.forecast.collectives import Cluster
from ridgeline.forecast.decoder import Deployment
from ridgeline.forecast.engine_steps import Parts
from ridgeline.forecast.gpu_kernels import Device
from ridgeline.planning import arguments, models, scaling, training_answers, training_steps
from ridgeline.planning.arguments import MAX_GPUS, MAX_TOKENS, Choices, Plans
from ridgeline.planning.models import NoDecoder, Source
from ridgeline.planning.training_steps import CROWDED, FULLEST, RECOMPUTES, SHARDS, STATE_BYTES, Job, Layouts
from ridgeline.progress import stage
from ridgeline.records.plans import TrainingPlan, TrainingPlans
from ridgeline.roofline import loading

USUAL_BATCH_TOKENS = 2**20
MICRO_BATCHES, MAX_STAGES = 2 ** np.arange(10), 64
KEPT_A_GPU, KEPT = 3, 12
SHARD_NAMES = {"ddp": "none", "fsdp": "full"} | {
    f"{word}{at}": name for at, name in enumerate(SHARDS) for word in ("zero", "")
}
FOR_OTHERS = (
    "For data-parallel training of any model, save a profile of its step with `ridgeline run -o step.json "
    "train.py`, and "
    "plan from that file."
)


class Asked(NamedTuple):
    """None is searched."""

    gpus: int
    tp: int | None
    pp: int | None
    cp: int
    interleave: int
    micro_batch: int | None
    accumulate: int | None
    global_batch: int | None
    shard: str | None
    recompute: str | None


def _degrees(job: Job, cluster: Cluster, asked: Asked) -> Iterator[tuple[int, int]]:
    def fault(tp: int, pp: int) -> str | None:
        if asked.gpus % (tp * pp * asked.cp):
            return (
                f"--gpus {asked.gpus} is no multiple of --tp times --pp{' times --cp' * (asked.cp > 1)}, which is "
                f"{tp * pp * asked.cp}."
            )
        # A pipeline that is asked for may have stages with no layer.
        return decoder.fault(job.model, Deployment("bf16", devices=tp, stages=1 if asked.pp else pp))

    tps = [asked.tp] if asked.tp else [each for each in (1, 2, 4, 8, 16) if each <= cluster.node_gpus]
    pairs = list(itertools.product(tps, [asked.pp] if asked.pp else range(1, MAX_STAGES + 1)))
    if not (valid := [pair for pair in pairs if not fault(*pair)]):
        raise InputError(fault(*pairs[0]))
    yield from valid


def _layouts(job: Job, asked: Asked, tp: int, pp: int, sizes: Sequence[int]) -> Layouts | None:
    at = Layouts(asked.gpus, tp, pp, asked.cp, asked.interleave if pp > 1 else 1, 0, 0, 0, 0)
    wanted, batches = asked.global_batch or max(1, round(USUAL_BATCH_TOKENS / job.seq)), []
    for size in sizes:
        accumulate = asked.accumulate or max(1, round(wanted / (at.dp * size)))
        if asked.global_batch:
            is_near = at.dp * size * accumulate == wanted
        else:
            is_near = bool(asked.accumulate) or size == sizes[0] or at.dp * size <= wanted
        batches += [(size, accumulate)] * is_near
    shards = [SHARDS.index(asked.shard)] if asked.shard else range(len(SHARDS) if at.dp * at.cp > 1 else 1)
    recomputes = [RECOMPUTES.index(asked.recompute)] if asked.recompute else range(len(RECOMPUTES))
    rows = [(*batch, shard, recompute) for batch, shard, recompute in itertools.product(batches, shards, recomputes)]
    return Layouts(*at[:5], *np.array(rows, float).T) if rows else None


def _parts(job: Job, cluster: Cluster, asked: Asked) -> Parts:
    """Of every layout."""
    sizes = (
        [asked.micro_batch]
        if asked.micro_batch
        else [n for n in MICRO_BATCHES.tolist() if n == 1 or n * job.seq <= 2**19]
    )
    if asked.global_batch and not asked.micro_batch:
        sizes = sorted({*sizes, *(n for n in range(1, min(64, sizes[-1])) if asked.global_batch % n == 0)})
    found, kernels = [], dict[int, Parts]()
    for tp, pp in _degrees(job, cluster, asked):
        if at := _layouts(job, asked, tp, pp, sizes):
            kernels[tp] = kernels.get(tp) or training_steps.kernel_parts(
                job, cluster, tp, asked.cp, np.array(sizes, float)
            )
            own = {
                name: np.broadcast_to(times_s, len(sizes))[np.searchsorted(sizes, at.micro_batch)]
                for name, times_s in kernels[tp].items()
            }
            found.append(training_steps.parts_of(job, cluster, at, own))
    if not found:
        raise InputError(
            f"--global-batch {asked.global_batch} isn't the micro-batch, times the accumulation steps, times "
            "the copies "
            "of the model in any of these layouts. Choose a multiple, or leave it out."
        )
    return {name: np.concatenate([each[name] for each in found]) for name in found[0]}


def doubts(job: Job, cluster: Cluster) -> list[str]:
    hardware = cluster.hardware
    unmeasured = {
        "AMD GPUs": backends.is_amd(hardware),
        "Apple GPUs": backends.is_apple(hardware),
        "GPUs without NVLink": not hardware.link_bandwidth and not backends.is_apple(hardware),
        "GPUs before Ampere": not hardware.peak_flops.get("bf16"),
        "GPUs after Hopper": bool(hardware.peak_flops.get("fp4")),
        "experts": job.model.experts > 1,
        "recurrent layers": bool(job.model.states),
    }
    return [name for name, holds in unmeasured.items() if holds]


def best_plans(job: Job, cluster: Cluster, asked: Asked, most: int) -> Iterator[TrainingPlan]:
    """The best of each kind of layout, and the best that leaves some memory free. They have no hours or costs."""
    fitted, p, hardware = coefficients.calibrated("training"), _parts(job, cluster, asked), cluster.hardware
    step, memory = training_steps.step(fitted.terms, p), training_steps.memory(fitted.terms, p)
    total_bytes, samples = sum(memory.values()), p["micro_batch"] * p["accumulate"] * p["copies"] / p["cp"]
    fullness = (total_bytes - memory["allocator_cache"]) / p["memory_bytes"]
    is_over = fullness > FULLEST
    order = np.lexsort((np.where(is_over, fullness, step.time_s / samples), is_over))
    kinds = {(p["tp"][at], p["pp"][at], p["shard"][at]): at for at in order[::-1]}
    roomy = [at for at in order if fullness[at] <= CROWDED][:1]
    kept = {*[at for at in order if at in kinds.values()][:most], *roomy}
    chosen = [at for at in order if at in kept]
    flops, peak = job.flops_a_token, Device.of(hardware, job.deployment(cluster, 1).dtype).peak
    for at in (each for each in chosen if not is_over[each] or each == chosen[0]):
        step_s, floor_s = float(step.time_s[at]), float(training_steps.floor_s(p)[at])
        error = fitted.errors["split_step" if p["tp"][at] * p["pp"][at] > 1 else "step"]
        error = math.hypot(error, *[loads.DOUBT] * len(doubts(job, cluster)))
        held = {part: round(nbytes[at]) for part, nbytes in memory.items()}
        yield TrainingPlan(
            hardware=hardware.name,
            **{name: int(p[name][at]) for name in ("gpus", "tp", "pp", "cp", "micro_batch", "accumulate")},
            dp=int(p["copies"][at] / p["cp"][at]),
            shard=SHARDS[int(p["shard"][at])],
            recompute=RECOMPUTES[int(p["recompute"][at])],
            fits=None if hardware.memory_bytes is None else not is_over[at],
            step_s=step_s,
            step_low_s=max(floor_s, step_s * math.exp(-error)),
            step_high_s=step_s * math.exp(error),
            floor_s=floor_s,
            compute_s=float(step.compute_s[at]),
            communication_s=float(step.communication_s[at]),
            bubble_s=float(step.bubble_s[at]),
            tokens_per_s=float(samples[at] * job.seq / step_s),
            samples_per_s=float(samples[at] / step_s),
            utilisation=float(samples[at] * job.seq * flops / step_s / asked.gpus / peak),
            memory_bytes=sum(held.values()),
            memory=held,
            capacity_bytes=hardware.memory_bytes,
            hours=None,
            cost_per_hour=None,
            cost=None,
        )


def _ways_out(job: Job, cluster: Cluster, asked: Asked) -> Iterator[str]:
    """Those that were tried, and fit."""
    free = asked._replace(
        tp=None, pp=None, micro_batch=None, accumulate=None, global_batch=None, shard=None, recompute=None
    )

    def fits(tried: Job, layout: Asked) -> bool:
        return bool(next(best_plans(tried, cluster, layout, 1)).fits)

    if free != asked and fits(job, free):
        yield "another layout, if you leave that to the search"
        return
    if more := next(
        (n for n in (asked.gpus * 2**power for power in range(1, 9)) if fits(job, free._replace(gpus=n))), None
    ):
        yield f"--gpus {more}"
    lora = job._replace(lora_rank=job.lora_rank or 16, precision="mixed")
    tries = {
        "--chunked-loss": job._replace(chunked_loss=True),
        "--lora-rank 16": lora,
        "--lora-rank 16 --weights int4": lora._replace(weights="int4"),
    }
    if found := next((name for name, tried in tries.items() if tried != job and fits(tried, free)), None):
        yield found.removeprefix("--lora-rank 16 " * bool(job.lora_rank))


def _notes(job: Job, asked: Asked, best: TrainingPlan, cluster: Cluster) -> Iterator[str]:
    if best.fits is False and (ways := list(_ways_out(job, cluster, asked))):
        yield f"It would fit with {units.listing(ways, 'or with')}."
    if job.lora_rank:
        yield (
            f"Adapters on every linear layer have {units.count(job.trained)} parameters. The rest are frozen, in "
            f"{job.weights or '16 bits'}."
        )
    else:
        state = (
            "an fp32 copy and AdamW's two moments"
            if STATE_BYTES[job.precision] > 4
            else "AdamW's two moments in 16 bits"
        )
        yield (
            f"Each of {units.count(job.trained)} parameters takes {4 + STATE_BYTES[job.precision]} bytes before "
            f"sharding: a 16-bit weight, its gradient, and {state}."
        )
    if not (asked.accumulate or asked.global_batch):
        yield (
            f"A step is taken to have about {units.count(USUAL_BATCH_TOKENS)} tokens. --global-batch sets its "
            "sequences."
        )
    if job.precision == "fp8" and not cluster.hardware.peak_flops.get("fp8"):
        yield f"{best.hardware} has no fp8 arithmetic, so it trains in 16 bits."
    if unmeasured := doubts(job, cluster):
        yield f"Its interval is widened: no run that the model was fitted to has {units.listing(unmeasured, 'or')}."


def plan_training(
    model: Source,
    *,
    hardware: Choices = None,
    gpus: int = 8,
    seq: int | None = None,
    micro_batch: int | None = None,
    accumulate: int | None = None,
    tp: int | None = None,
    pp: int | None = None,
    shard: str | None = None,
    recompute: str | None = None,
    lora_rank: int | None = None,
    tokens: float | None = None,
    global_batch: int | None = None,
    cp: int | None = None,
    interleave: int | None = None,
    precision: str | None = None,
    weights: str | None = None,
    compiled: bool = False,
    chunked_loss: bool = False,
    steps: int | None = None,
    prices: Mapping[str, float] | float | None = None,
    node_gpus: int | None = None,
    network_gbps: float | None = None,
    trust_remote_code: bool = False,
) -> Plans[TrainingPlan, TrainingPlans]:
    """Ways to train `model` on so many GPUs, best first. The list also has `verdict`, `notes` and the whole `record`.

    `model` is a Hugging Face name, a folder, a config's path or a saved profile. `hardware` is a name or a file, a list
    of them, or None for the catalogue. A layout argument left None is searched. `tokens` or `steps` gives hours.
    """
    sizes: dict[str, Any] = {
        "tp": tp,
        "pp": pp,
        "cp": cp,
        "interleave": interleave,
        "micro_batch": micro_batch,
        "accumulate": accumulate,
        "global_batch": global_batch,
    }
    sizes = {name: arguments.count(f"--{name.replace('_', '-')}", value, MAX_GPUS) for name, value in sizes.items()}
    asked = Asked(
        gpus=arguments.count("--gpus", gpus, MAX_GPUS) or 8,
        **sizes | {name: sizes[name] or 1 for name in ("cp", "interleave")},
        shard=arguments.word("--shard", shard, SHARDS, SHARD_NAMES),
        recompute=arguments.word("--recompute", recompute, RECOMPUTES),
    )
    budget = training_answers.Budget(arguments.amount("--tokens", tokens), arguments.count("--steps", steps, 10**12))
    if all(budget):
        raise InputError("Give --tokens or --steps, and not both.")
    clusters, by_name = arguments.clusters(hardware, prices, node_gpus, network_gbps)
    kept = max(KEPT_A_GPU, KEPT // len(clusters))

    if isinstance(model, str | os.PathLike) and loading.is_saved(os.fspath(model)):
        fixed = {name: value for name, value in sizes.items() if name != "accumulate"}
        fixed |= {
            "seq": seq,
            "recompute": recompute,
            "lora_rank": lora_rank,
            "precision": precision,
            "weights": weights,
            "compile": compiled,
            "chunked_loss": chunked_loss,
        }
        if given := [f"--{name.replace('_', '-')}" for name, value in fixed.items() if value]:
            raise InputError(
                f"{model} has already run, so {units.listing(given)} can't change it. Plan from the model's config."
            )
        step = scaling.Measured.of(loading.load(model), budget)
        plans = [
            each for cluster in clusters for each in step.plans(cluster, asked.gpus, asked.shard, asked.accumulate or 1)
        ]
        plans, name, notes, settings = training_answers.ranked(plans, by_name, budget), step.name, step.notes, {}
    else:
        if not (length := arguments.count("--seq", seq, MAX_TOKENS)):
            raise InputError("Say how many tokens a sequence has, with --seq.")
        rank, frozen = arguments.count("--lora-rank", lora_rank, 2**16), checkpoints.parse("--weights", weights)
        mode = (
            arguments.word("--precision", precision, STATE_BYTES, {"amp": "mixed", "bfloat16": "bf16", "float8": "fp8"})
            or "mixed"
        )
        if frozen in decoder.WEIGHT_BYTES and not rank:
            raise InputError(f"Weights in {frozen} can't be trained. Add --lora-rank, to train adapters beside them.")
        try:
            trained = models.load(model, trust_remote_code=trust_remote_code)
        except NoDecoder as error:
            raise InputError(f"{error} {FOR_OTHERS}") from None
        frozen = frozen or (checkpoints.formats(trained.quantization, trained.name).weights if rank else None)
        job = Job(
            trained.decoder,
            length,
            mode,
            rank,
            frozen if frozen in decoder.WEIGHT_BYTES else None,
            bool(compiled),
            bool(chunked_loss),
            trained.adapted,
        )
        stage("Searching")
        plans = training_answers.ranked(
            [each for cluster in clusters for each in best_plans(job, cluster, asked, kept)], by_name, budget
        )
        cluster = next(each for each in clusters if each.hardware.name == plans[0].hardware)
        name, notes = trained.name, list(_notes(job, asked, plans[0], cluster))
        settings = {
            "parameters": job.model.parameters,
            "seq": length,
            "precision": mode,
            "lora_rank": rank,
            "weights": job.weights,
        }
    settings = {"gpus": asked.gpus, **settings, **budget._asdict()}
    record = TrainingPlans(
        name=name,
        settings={key: value for key, value in settings.items() if isinstance(value, str | int | float)},
        verdict=training_answers.verdict(plans[0], budget),
        notes=[*training_answers.risks(plans), *notes, *training_answers.notes(plans, clusters)],
        plans=plans,
    )
    return Plans(plans, record)
