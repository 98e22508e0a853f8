"""The time of a serving engine's step, which decodes some sequences and prefills parts of others' prompts.

A step is first broken into parts: its kernels' times by class, and counts of what else costs time. `step_s` weighs them
with coefficients that were fitted to whole runs. Everything is an array, with an element for each step.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ridgeline.cost.residency import Access
from ridgeline.forecast import backends, coefficients, cpu, engine_kernels, gpu_kernels
from ridgeline.forecast.collectives import Cluster
from ridgeline.forecast.decoder import Decoder, Deployment, largest_stage
from ridgeline.forecast.engine_kernels import DECODE, EXPERTS, LINEAR, PREFILL, Kernel
from ridgeline.forecast.gpu_kernels import Device, Number, Terms
from ridgeline.records import Hardware
from ridgeline.records.contractions import MatmulSize

Parts = dict[str, Number]
EVENNESS = 0.6  # of real routers, as `experts.busiest_rank` takes it
BUSY_ROWS = 200  # about where a product turns from streaming its weights to multiplying
# What each part is, in a planner's words.
LIMITS = {
    "streaming": "reading the weights",
    "experts_streaming": "reading the experts",
    "widened_streaming": "reading the experts",
    "multiplying": "matrix multiplications",
    "experts_multiplying": "matrix multiplications",
    "widened_multiplying": "matrix multiplications",
    "dispatching": "moving tokens to experts",
    "prefill": "attention over prompts",
    "decode": "reading the KV cache",
    "passes": "small kernels",
    "layers": "small kernels",
    "expert_layers": "small kernels",
    "odd_layers": "small kernels",
    "syncing": "communication",
    "sending": "communication",
}


class Mix(NamedTuple):
    """What a step holds. With data-parallel attention, the first two are the busiest rank's."""

    decodes: Number
    prompt_tokens: Number
    all_tokens: Number  # over all those ranks, which share the experts
    context: int  # of a sequence that decodes
    queries: int  # of a whole prompt, less what was cached
    prompt: int


def kernel_s(kernel: Kernel, hardware: Hardware, working_set: float) -> Number:
    """Of one call."""
    nbytes = kernel.fresh + kernel.persistent
    if hardware.kind == "cpu":
        return cpu.fused_s(cpu.ENGINE_SHARES, kernel.flops, nbytes / _bandwidth(hardware), hardware)
    if kernel.family == "mixing":
        return kernel.flops / backends.device(hardware, kernel.dtype).peak
    name = _class_of(kernel, hardware)
    accesses = [Access(kernel.persistent, np.maximum(nbytes, working_set), True), Access(kernel.fresh, nbytes, False)]
    terms, device = coefficients.load("gpu").classes[name].terms, backends.device(hardware, kernel.dtype)
    return gpu_kernels.FORMULAS[name](terms, device, accesses, kernel.size or kernel.flops)


def _bandwidth(hardware: Hardware) -> float:
    return hardware.read_bandwidth.get("DRAM") or hardware.bandwidth["DRAM"] or 1


def _class_of(kernel: Kernel, hardware: Hardware) -> str:
    if kernel.op == LINEAR:
        return (
            f"{kernel.variant} matmul" if kernel.variant else backends.matmul_class(hardware, kernel.dtype, thin=True)
        )
    if kernel.op == EXPERTS:
        return f"{kernel.variant} experts".strip()
    if kernel.op in (PREFILL, DECODE):
        return f"latent {kernel.op}" if kernel.variant else f"{kernel.op} attention"
    return "elementwise"


def floor_s(kernel: Kernel, hardware: Hardware, working_set: float) -> Number:
    """Activations may all stay in a cache, and so may weights that fit one."""
    streams = working_set > 2 * max(hardware.capacity_bytes.values(), default=0)
    peak = Device.of(hardware, kernel.dtype).peak
    return np.maximum(kernel.flops / peak, streams * kernel.persistent / (hardware.bandwidth["DRAM"] or 1))


def _kernels(model: Decoder, how: Deployment, mix: Mix) -> Iterator[tuple[Kernel, Number]]:
    """Each with the share of it that the step runs."""
    tokens, prompts = mix.decodes + mix.prompt_tokens, mix.prompt_tokens / mix.queries
    sequences = np.maximum(1, mix.decodes + prompts)
    for each in model.linears:
        rows = sequences if each.head or each.last_token_only else mix.all_tokens if each.experts > 1 else tokens
        yield engine_kernels.linear(model, each, how, rows, EVENNESS), 1
    for layer in model.attention:
        for count, queries, context in (mix.decodes, 1, mix.context), (prompts, mix.queries, mix.prompt):
            yield engine_kernels.attention(layer, how, np.maximum(1, count), queries, context), np.minimum(1, count)
    yield from ((kernel, 1) for kernel in engine_kernels.passes(model, how, sequences, tokens))


def _collectives(model: Decoder, how: Deployment, mix: Mix) -> Iterator[tuple[str, float, Number, int, int]]:
    """An op, its calls, its bytes, its ranks and how far apart those lie."""
    row_bytes, ranks = model.hidden * how.item_bytes, how.devices * how.attention_ranks
    nbytes, shared = (mix.decodes + mix.prompt_tokens) * row_bytes, model.expert_layers * (how.attention_ranks > 1)
    yield "all_reduce", 2 * model.layers - shared, nbytes, how.devices, 1  # after attention, and after the MLP
    chosen = max(each.rows_a_token for each in model.linears if each.experts == model.experts)
    if shared and how.expert_ranks == ranks > chosen:  # a token goes only to its experts' ranks
        yield "all_to_all", 2 * shared, nbytes * chosen / how.devices, ranks, 1
    elif shared:  # every rank gathers all the tokens, and scatters its sums
        yield "all_gather", 2 * shared, mix.all_tokens * row_bytes, ranks, 1
    if how.stages > 1:
        yield "send_recv", how.stages - 1, nbytes / how.devices, 2, ranks


def parts_of(model: Decoder, how: Deployment, cluster: Cluster, mix: Mix) -> Parts:
    """Through all of a pipeline's stages, each as slow as the largest."""
    hardware, parts = cluster.hardware, defaultdict[str, Number](float)
    kernels = list(_kernels(model, how, mix))
    working_set = sum(each.parameters * how.weight_item_bytes(each) for each in model.linears) / how.gpus
    for kernel, share in kernels:
        time_s = kernel.calls * share * kernel_s(kernel, hardware, working_set)
        parts["floor"] += kernel.calls * share * floor_s(kernel, hardware, working_set)
        if isinstance(kernel.size, MatmulSize):
            kind = "" if kernel.op == LINEAR else "widened_" if kernel.variant == "weight-only" else "experts_"
            busy = kernel.size.m / (kernel.size.m + BUSY_ROWS)
            parts[f"{kind}multiplying"] += busy * time_s
            parts[f"{kind}streaming"] += (1 - busy) * time_s
            parts["dispatching"] += (kernel.op == EXPERTS) * kernel.calls * kernel.fresh / _bandwidth(hardware)
        else:
            parts[kernel.op if kernel.family == "attention" else "passes"] += time_s
    for op, calls, nbytes, ranks, stride in _collectives(model, how, mix):
        latency_s, time_s = (calls * cluster.time_s(op, each, ranks, stride, custom=True) for each in (0, nbytes))
        parts["syncing"] += latency_s
        parts["sending"] += time_s - latency_s
    tokens, is_gpu = mix.decodes + mix.prompt_tokens, hardware.kind == "gpu"
    # Latent attention, an indexer and a recurrence each bring several small kernels more.
    odd = sum(each.calls for each in model.attention if each.latent_width or each.indexes)
    odd += max((each.calls for each in model.states), default=0)
    for name, count in ("layers", model.layers), ("expert_layers", model.expert_layers), ("odd_layers", odd):
        parts[name] = is_gpu * 1e-6 * count
    stretch = how.stages * largest_stage(model, how.stages)
    found = {name: stretch * parts[name] for name in LIMITS} | {"floor": parts["floor"], "hosted": is_gpu * 1.0}
    found["is_newest"] = Device.of(hardware, how.dtype).has_large_units and bool(hardware.peak_flops.get("fp4"))
    found |= {"sequences": mix.decodes, "tokens": tokens, "stages": how.stages}
    return {name: value + np.zeros_like(tokens, float) for name, value in found.items()}


def shares_s(c: Terms, parts: Parts) -> dict[str, Number]:
    """The step's time on the GPU, by part."""
    newest = c["newest_multiplying"] ** parts["is_newest"]  # whose kernels are furthest from their peak
    return {name: c["kernels"] * c[name] * parts[name] * (newest if "multiplying" in name else 1) for name in LIMITS}


def host_s(c: Terms, parts: Parts) -> Number:
    """To schedule and to sample, between steps."""
    return parts["hosted"] * (1e-3 * c["step_ms"] + 1e-6 * c["sequence_us"] * parts["sequences"])


def step_s(c: Terms, parts: Parts, launched: Number = 0) -> Number:
    """A step with a prompt is `launched` from Python, unless the engine has a graph that large. The GPU may wait."""
    layers = (parts["layers"] + parts["expert_layers"] + parts["odd_layers"]) / parts["stages"]
    launching_s = launched * c["launch_us"] * layers * (parts["tokens"] > c["graph_tokens"])
    return host_s(c, parts) + (sum(shares_s(c, parts).values()) ** 4 + launching_s**4) ** 0.25
