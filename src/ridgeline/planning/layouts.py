"""The ways to lay a model out for serving."""

from collections.abc import Iterator
from typing import NamedTuple

from ridgeline.errors import InputError
from ridgeline.forecast import checkpoints, decoder
from ridgeline.forecast.collectives import Cluster
from ridgeline.forecast.decoder import NARROW, Decoder, Deployment
from ridgeline.forecast.loads import Replica
from ridgeline.planning.models import Model
from ridgeline.records import Hardware

STAGES = (1, 2, 3, 4, 6, 8, 12, 16)


def formats(model: Model, hardware: Hardware, weights: str | None, kv: str | None) -> Deployment:
    """Those that aren't given are the checkpoint's. Where the arithmetic is fp8 or fp4, the cache is fp8."""
    how = checkpoints.deployed(
        model.decoder, Deployment(model.dtype, weights, kv), model.quantization, model.name, model.matrices
    ).on(hardware)
    is_narrow = how.weights in NARROW and how.weights != "w8a8" and not how.widened
    return how._replace(kv="fp8") if is_narrow and not how.kv else how


class Degrees(NamedTuple):
    """None is searched. Once `tp` is given, a pipeline and data-parallel attention have to be asked for."""

    tp: int | None = None
    pp: int | None = None
    dp: int | None = None
    ep: int | None = None


def _given(model: Decoder, asked: Degrees, tp: int) -> Iterator[tuple[int, int, int, int]]:
    """As in vLLM, experts spread over more GPUs than `tp` bring data-parallel attention."""
    dp = asked.dp or max(1, (asked.ep or 1) // tp)
    for ep in [asked.ep] if asked.ep else {1, tp * dp} if model.experts >= tp * dp else [1]:
        yield tp, asked.pp or 1, dp, ep


def _searched(model: Decoder, cluster: Cluster, asked: Degrees) -> Iterator[tuple[int, int, int, int]]:
    node, is_linked = cluster.node_gpus, bool(cluster.hardware.link_bandwidth)
    for tp in (each for each in (1, 2, 4, 8, 16) if each <= node):
        for pp in [asked.pp] if asked.pp else STAGES:
            # Over NVLink, a pipeline is only for what one node can't hold.
            if asked.pp or pp == 1 or not is_linked or 2 * tp > min(node, 16):
                yield from _given(model, asked._replace(pp=pp), tp)
    if model.experts > 1 and not (asked.dp or asked.ep):
        yield from ((1, asked.pp or 1, dp, dp) for dp in (2, 4, 8, 16, 32, 64))


def deployments(model: Decoder, how: Deployment, cluster: Cluster, asked: Degrees) -> list[Deployment]:
    """All that an engine would accept, whether or not they fit."""
    degrees = _given(model, asked, asked.tp) if asked.tp else _searched(model, cluster, asked)
    found = [how._replace(devices=tp, stages=pp, attention_ranks=dp, expert_ranks=ep) for tp, pp, dp, ep in degrees]
    if not (valid := [each for each in dict.fromkeys(found) if not decoder.fault(model, each)]):
        raise InputError(decoder.fault(model, found[0]))
    return valid


def worth_timing(replicas: list[Replica], context: int) -> list[Replica]:
    """Those that fit, on up to four times as many GPUs as the least of them. Or else the one that comes nearest."""
    if not (fitting := [each for each in replicas if each.room(context) != 0]):
        return [min(replicas, key=lambda each: (sum(each.memory(1, context).values()), each.how.gpus))]
    most = max(fitting[0].cluster.node_gpus, 4 * min(each.how.gpus for each in fitting))
    return [each for each in fitting if each.how.gpus <= most]


def splits_blocks(model: Model, how: Deployment) -> bool:
    """Whether it cuts through the blocks of a checkpoint's scales, which engines refuse."""
    saved, layers = checkpoints.formats(model.quantization, model.name, is_needed=False), model.decoder.linears
    rows = (
        each
        for each in layers
        if each.n == model.decoder.hidden and how.is_quantised(each) and each.k % saved.block == 0
    )
    parts = (
        (each.k, how.sharing(model.decoder, each) // (how.expert_ranks if each.experts > 1 else 1)) for each in rows
    )
    return how.weights == saved.weights and saved.block > 1 and any(k % (count * saved.block) for k, count in parts)


class Engine(NamedTuple):
    name: str
    weights: str | None
    kv: str | None
    max_sequences: int
    max_step_tokens: int

    def replicas(self, model: Model, cluster: Cluster, degrees: Degrees) -> list[Replica]:
        found = deployments(model.decoder, formats(model, cluster.hardware, self.weights, self.kv), cluster, degrees)
        found = [how for how in found if not splits_blocks(model, how)] or found
        return [
            Replica(model.decoder, how, cluster, self.max_sequences, self.max_step_tokens).roomier() for how in found
        ]
