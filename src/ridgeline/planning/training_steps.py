"""A training step's time and memory, for a decoder in a layout.

As for serving, a step is first broken into parts, and coefficients that were fitted to whole runs weigh them.
Everything is an array, with an element for each layout.
"""

import math
from typing import NamedTuple

import numpy as np

from ridgeline.forecast import decoder, engine_kernels, engine_steps
from ridgeline.forecast.collectives import Cluster
from ridgeline.forecast.decoder import Decoder, Deployment
from ridgeline.forecast.engine_steps import Parts
from ridgeline.forecast.gpu_kernels import Device, Number, Terms
from ridgeline.records.contractions import MatmulSize

SHARDS, RECOMPUTES = ("none", "optimizer", "gradients", "full"), ("none", "selective", "full")
OPTIMIZER, GRADIENTS, FULL = 1, 2, 3  # ZeRO's stages
# The bytes of AdamW's state for a parameter: two moments, and with mixed precision an fp32 copy of the weight.
STATE_BYTES = {"mixed": 12, "fp8": 12, "bf16": 4}
LOSS_CHUNKS = 8
CROWDED = 0.85  # of a GPU's memory. Beyond this, some measured runs took three times as long
FULLEST = 0.97  # of a GPU's memory, that a job can have


class Job(NamedTuple):
    model: Decoder
    seq: int
    precision: str = "mixed"
    lora_rank: int | None = None
    weights: str | None = None  # of a frozen model
    compiled: bool = False
    chunked_loss: bool = False
    adapted: int = 0  # an adapter's parameters for each of its rank

    def deployment(self, cluster: Cluster, tp: int) -> Deployment:
        how = Deployment("bf16", "fp8" if self.precision == "fp8" else self.weights, devices=tp).on(cluster.hardware)
        return how._replace(widened=True) if self.weights else how

    @property
    def trained(self) -> int:
        """Parameters."""
        whole = self.model.parameters - sum(count for _, count in self.model.unused)
        return self.lora_rank * self.adapted if self.lora_rank else whole

    @property
    def frozen_bytes(self) -> float:
        if self.lora_rank:
            return decoder.weight_bytes(self.model, Deployment("bf16", self.weights))
        return 2 * (self.model.parameters - self.trained)

    @property
    def flops_a_token(self) -> float:
        """Useful ones: nothing that is recomputed, and under a causal mask only the keys that are seen."""
        kernels = engine_kernels.kernels(self.model, Deployment("bf16"), 1, self.seq, self.seq)
        attention = sum(each.matmul_flops or 0 for each in kernels if each.family != "matmul") / self.seq
        linear = sum(2 * each.calls * each.rows_a_token * each.n * each.k for each in self.model.linears)
        return 3 * attention + (2 if self.lora_rank else 3) * linear


class Layouts(NamedTuple):
    """Those that differ only in the last four, which are arrays."""

    gpus: int
    tp: int
    pp: int
    cp: int
    interleave: int
    micro_batch: Number
    accumulate: Number
    shard: Number  # an index into SHARDS
    recompute: Number

    @property
    def dp(self) -> int:
        return self.gpus // (self.tp * self.pp * self.cp)


def kernel_parts(job: Job, cluster: Cluster, tp: int, cp: int, micro_batch: Number) -> Parts:
    """For a micro-batch, through all the layers."""
    model, hardware, how = job.model, cluster.hardware, job.deployment(cluster, tp)
    tokens, found = (
        micro_batch * job.seq / cp,
        dict.fromkeys(("forward", "backward", "head", "attention", "floor"), 0.0),
    )
    for layer in model.linears:
        kernel = engine_kernels.linear(model, layer, how, tokens)
        assert isinstance(kernel.size, MatmulSize)
        sizes = kernel.size, *kernel.size.gradients()[: 1 if job.lora_rank else 2]
        forward, *backward = (
            layer.calls * engine_steps.kernel_s(kernel._replace(size=s), hardware, math.inf) for s in sizes
        )
        found["head" if layer.head else "forward"] += forward
        found["head" if layer.head else "backward"] += sum(backward)
        found["floor"] += len(sizes) * layer.calls * engine_steps.floor_s(kernel, hardware, 0)
    for each in model.attention:
        kernel = engine_kernels.attention(each, how, micro_batch, job.seq, job.seq)
        found["attention"] += each.calls * engine_steps.kernel_s(kernel, hardware, 0) / cp
        found["floor"] += 3 * each.calls * engine_steps.floor_s(kernel, hardware, 0) / cp
    return found


def _kept_bytes(model: Decoder) -> float:
    """For a token's backward pass: the input of each product and each norm, and what a product feeds to other ops."""
    layers = (each for each in model.linears if not each.head)
    widths = sum(e.calls * e.rows_a_token * (e.k + (e.n if e.n != model.hidden else 0)) for e in layers)
    return 2 * (widths + 2 * model.layers * model.hidden)


def exchange_parts(
    cluster: Cluster, ranks: int, stride: int, weight_bytes: float, trained: float, layers: float
) -> Parts:
    """Among the copies of the model, a layer at a time: gathering all its weights, the trained ones, and gradients."""

    def time_s(op: str, nbytes: float) -> Number:
        return layers * cluster.time_s(op, nbytes / layers, ranks, stride)

    return {
        "gathering": time_s("all_gather", weight_bytes),
        "updating": time_s("all_gather", 2 * trained),
        "scattering": time_s("reduce_scatter", 2 * trained),
    }


def _stages(model: Decoder, pp: int) -> tuple[int, int]:
    """The layers of a pipeline's first stage, and of its last, which gives up some to make room for the head."""
    if pp == 1:
        return model.layers, model.layers
    work = {
        head: sum(e.calls * e.rows_a_token * e.n * e.k for e in model.linears if e.head == head)
        for head in (True, False)
    }
    head = model.layers * work[True] / work[False]
    splits = [(math.ceil((model.layers - last) / (pp - 1)), last) for last in range(model.layers // pp + 1)]
    return min(splits, key=lambda split: (max(split[0], split[1] + head), split[0]))


def parts_of(job: Job, cluster: Cluster, at: Layouts, kernels: Parts) -> Parts:
    model, hardware = job.model, cluster.hardware
    tokens, bandwidth, copies = at.micro_batch * job.seq / at.cp, hardware.bandwidth["DRAM"] or 1, at.dp * at.cp
    stream_bytes, kept = 2 * tokens * model.hidden, tokens * _kept_bytes(model) / at.tp
    logits = tokens * sum(each.n for each in model.linears if each.head) / at.tp
    adapters = (
        bool(job.lora_rank) * tokens * sum(e.calls * e.rows_a_token * (e.n + e.k) for e in model.linears if not e.head)
    )
    first, last = _stages(model, at.pp)
    # A stage holds whole layers, and the first and the last each hold a table of the vocabulary.
    table = max(each.parameters for each in model.linears if each.head) / model.parameters
    tables = 1 if table * 2 + sum(e.parameters for e in model.linears if not e.head) / model.parameters > 1 else 2
    held = 1 if at.pp == 1 else (1 - tables * table) * first / model.layers + table
    trained, frozen = job.trained * held / at.tp, job.frozen_bytes * held / at.tp
    cached = decoder.kv_bytes_per_token(model, Deployment("bf16", devices=at.tp)) / at.tp * at.micro_batch * job.seq
    parts = kernels | exchange_parts(cluster, copies, at.tp, 2 * trained + frozen, trained, model.layers / at.pp)
    parts |= {
        "passes": kept / bandwidth,
        "adapters": 2 * adapters / at.tp / bandwidth,
        "loss": logits / bandwidth,
        "reducing": 2 * model.layers * cluster.time_s("all_reduce", stream_bytes, at.tp),
        "ring": model.layers * cluster.time_s("all_gather", cached / model.layers, at.cp, at.tp),
        "handing": (at.pp > 1) * cluster.time_s("send_recv", stream_bytes / at.tp, 2, at.gpus // at.pp),
        "optimizing": trained * (4 + 2 * STATE_BYTES[job.precision]) / bandwidth,
        "has_large_units": Device.of(hardware, "bf16").has_large_units,
        "spans_nodes": at.pp > 1 and at.gpus > cluster.node_gpus,
        "is_odd": not model.plain_attention,
        "layers": model.layers,
        "first_layers": first,
        "last_layers": last,
        "copies": copies,
        "far_copies": copies * (copies * at.tp > cluster.node_gpus),
        "memory_bytes": hardware.memory_bytes or math.inf,
        "trained": trained,
        "frozen_bytes": frozen,
        "state_bytes": STATE_BYTES[job.precision],
        "kept_bytes": kept,
        "stream_bytes": stream_bytes / at.tp,
        "logits": logits / (LOSS_CHUNKS if job.chunked_loss else 1),
        "compiled": job.compiled,
        "is_narrow": job.precision == "fp8" and bool(hardware.peak_flops.get("fp8")),
    }
    return {name: value + np.zeros_like(tokens) for name, value in (parts | at._asdict()).items()}


class Step(NamedTuple):
    compute_s: Number
    communication_s: Number  # that nothing hides
    bubble_s: Number

    @property
    def time_s(self) -> Number:
        return self.compute_s + self.communication_s + self.bubble_s


def _longer(a: Number, b: Number) -> Number:
    return (a**4 + b**4) ** 0.25


def exposed_s(c: Terms, p: Parts, micro_s: Number) -> Number:
    """Of the exchanges among copies of the model. What runs behind a micro-batch still slows it a little."""

    def behind(exchange_s: Number, busy_s: Number) -> Number:
        return _longer(exchange_s, busy_s) - busy_s + c["contention"] * exchange_s

    gathering, updating, scattering = (c["exchanging"] * p[name] for name in ("gathering", "updating", "scattering"))
    # Gradients that are whole are summed in fp32, once, behind the last backward pass.
    once_s = behind(c["whole_gradients"] * scattering, micro_s / 3)
    each_s = behind(np.where(p["shard"] == FULL, 2 * gathering + scattering, scattering), micro_s)
    late_s = np.where(np.isin(p["shard"], (OPTIMIZER, GRADIENTS)), c["late_update"] * updating, 0)
    # A ring between nodes takes a turn for each rank, and waits for the slowest.
    turn_us = np.choose(p["shard"].astype(int), [c["turn_us"], c["late_turn_us"], *[c["sharded_turn_us"]] * 2])
    turns_s = 1e-6 * turn_us * p["far_copies"] * p["layers"] / p["pp"]
    return np.where(p["shard"] >= GRADIENTS, p["accumulate"] * (each_s + turns_s), once_s + turns_s) + late_s


def step(c: Terms, p: Parts) -> Step:
    again = np.choose(p["recompute"].astype(int), [0, c["selective_again"], 1])
    fused = np.where(p["compiled"], c["compiled_passes"], 1)
    multiplying = c["multiplying"] * c["large_multiplying"] ** p["has_large_units"]
    attention = c["attention"] * c["large_attention"] ** p["has_large_units"] * c["odd_attention"] ** p["is_odd"]
    layers_s = multiplying * (p["forward"] * (1 + again) + p["backward"]) + attention * p["attention"] * (3.5 + again)
    layers_s += fused * (c["passes"] + c["casting"] * p["is_narrow"]) * p["passes"] * (3 + again) + c["adapters"] * p[
        "adapters"
    ] * (3 + again)
    head_s = multiplying * p["head"] + fused * c["loss"] * p["loss"]
    waiting_s = c["reducing"] * p["reducing"] * (2 + again) + c["ring"] * p["ring"] * (3 + again)
    # Python issues each layer's ops, and takes longer over tensor parallelism's. Between nodes, stages wait for that.
    issuing_s = 1e-3 * p["layers"] * np.where(p["tp"] > 1, c["parallel_issue_ms"], c["issue_ms"]) * fused
    issuing_s = issuing_s * (1 + c["spanning"] * p["spans_nodes"] * (p["tp"] - 1))
    busy_s = _longer(layers_s + waiting_s, issuing_s)

    layer_s, stages = busy_s / p["layers"], p["pp"]
    micro_s = np.maximum(p["first_layers"] * layer_s, p["last_layers"] * layer_s + head_s)
    handing_s, count = 2 * c["handing"] * p["handing"] * p["interleave"], p["accumulate"]
    compute_s = (
        count * (busy_s - waiting_s + head_s) / stages
        + c["optimizing"] * p["optimizing"] / _among(p, OPTIMIZER)
        + 1e-3 * c["step_ms"]
    )
    communication_s = count * (waiting_s / stages + handing_s) + exposed_s(c, p, micro_s)
    bubble_s = count * (micro_s - (busy_s + head_s) / stages) + c["bubble"] * (stages - 1) / p["interleave"] * (
        micro_s + handing_s
    )
    return Step(np.maximum(compute_s, floor_s(p)), communication_s, np.maximum(0, bubble_s))


def floor_s(p: Parts) -> Number:
    return p["accumulate"] * p["floor"] / p["pp"]


def _among(p: Parts, stage: int) -> Number:
    return np.where(p["shard"] >= stage, p["copies"], 1)


def memory(c: Terms, p: Parts) -> dict[str, Number]:
    """The bytes on the fullest GPU. A pipeline's first stage has a micro-batch in flight for each stage."""
    layer_bytes = c["kept"] * p["kept_bytes"] / p["layers"] * np.where(p["compiled"], c["compiled_kept"], 1)
    kept = np.choose(p["recompute"].astype(int), [layer_bytes, c["selective_kept"] * layer_bytes, p["stream_bytes"]])
    first = np.minimum(p["pp"], p["accumulate"]) * p["first_layers"] * kept
    last = p["last_layers"] * kept + c["logit_bytes"] * p["logits"]
    activations, weights = (
        c["working_layers"] * layer_bytes + np.maximum(first, last),
        2 * p["trained"] + p["frozen_bytes"],
    )
    # Sharded weights are gathered a few layers at a time. Whole gradients are summed in a wider buffer.
    gathered = np.where((p["shard"] == FULL) & (p["copies"] > 1), 3 * weights / p["first_layers"], 0)
    summing = c["summing_bytes"] * (p["accumulate"] > 1) + c["bucket_bytes"] * (p["copies"] > 1)
    needed = {
        "weights": weights / _among(p, FULL),
        "gradients": 2 * p["trained"] / _among(p, GRADIENTS),
        "optimizer": p["state_bytes"] * p["trained"] / _among(p, OPTIMIZER),
        "activations": activations,
        "buffers": gathered + (p["shard"] < GRADIENTS) * summing * p["trained"] + 1e9 * c["runtime_gb"],
    }
    # The allocator keeps what it has freed, and gives that up when the memory is full.
    slack = c["slack"] * c["accumulating_slack"] ** (p["accumulate"] > 1) * p["tp"] ** c["unshared_power"]
    room = np.maximum(0, FULLEST * p["memory_bytes"] - sum(needed.values()))
    return needed | {"allocator_cache": np.minimum(room, slack * activations)}
