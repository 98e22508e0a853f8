"""A decoder's latency, throughput and memory under a serving engine."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Literal

from ridgeline import units
from ridgeline.cost.floors import Floor, all_reduce_floor
from ridgeline.errors import InputError
from ridgeline.forecast import decoder, engine_kernels, predicting
from ridgeline.forecast.coefficients import Estimate
from ridgeline.forecast.decoder import Decoder, Deployment
from ridgeline.forecast.gpu import MUCH_DOUBT, SOME_DOUBT
from ridgeline.forecast.predicting import USABLE_MEMORY, Timed
from ridgeline.records import COLLECTIVE, Hardware, OpGroup
from ridgeline.records.prediction import Serving, ServingPoint

ENGINES = {
    "gpu": "a fused engine that replays CUDA graphs, as vLLM and TensorRT-LLM do",
    "cpu": "an engine with its own fused CPU kernels, as llama.cpp is",
}
CONTEXTS, MAX_PLOTTED_BATCH, MAX_BATCH = (1024, 8192, 32768), 1024, 2**20
PREFILL_CHUNK = 2048  # tokens, whose activations need room
# Judged: an all-reduce's latency for each step round its ring, and the share of a link that it gets.
RING_STEP_S, LINK_SHARE = 2.5e-6, 0.75
ENGINE_DOUBT = math.log(1.25)  # judged, on top of its kernels' errors
UNVALIDATED = (
    "No measurement here validates a whole engine's times: they are the sum of its kernels', and leave out "
    "scheduling, sampling and the network."
)


def check(model: Decoder, how: Deployment, hardware: Hardware) -> None:
    for option, name in ("--weights", how.weights), ("--kv", how.kv):
        if name in ("fp8", "fp4") and not hardware.peak_flops.get(name):
            raise InputError(f"{hardware.name} has no {name} arithmetic. Use {option} int{name[2]}, or other hardware.")
    if how.devices > 1 and hardware.kind == "cpu":
        raise InputError(f"--tp shares a model among GPUs, and {hardware.name} is a CPU.")
    # An indexer has fewer heads than the layer that it serves, and is copied if they don't divide.
    if uneven := next((each.heads for each in model.attention if each.heads % how.devices and not each.indexes), None):
        raise InputError(
            f"--tp {how.devices} can't share {uneven} attention heads equally. Use a number that divides it."
        )


class Engine:
    def __init__(self, model: Decoder, how: Deployment, hardware: Hardware) -> None:
        check(model, how, hardware)
        self._model, self._how, self._hardware = model, how, hardware

    def timed(self, batch: int, queries: int, context: int) -> list[Timed]:
        kernels = list(engine_kernels.kernels(self._model, self._how, batch, queries, context))
        timed = list(predicting.time_ops(kernels, predicting.model_of(self._hardware, engine=True)))
        quantised = {"matmul": self._how.weights, "attention": self._how.kv}
        for at, each in enumerate(timed):
            if quantised.get(each.ops.family or "") in decoder.QUANTISED_BYTES and self._hardware.kind == "gpu":
                timed[at] = each._replace(estimate=each.estimate.doubted("quantised kernels", SOME_DOUBT))
        return [*timed, self._all_reduce(batch * queries)] if self._how.devices > 1 else timed

    def _all_reduce(self, tokens: int) -> Timed:
        """After attention and after the MLP."""
        nbytes, calls = tokens * self._model.hidden * self._how.item_bytes, 2 * self._model.layers
        floor = all_reduce_floor(nbytes, self._how.devices, self._hardware)
        time_s = 2 * math.log2(self._how.devices) * RING_STEP_S + floor.time_s / LINK_SHARE
        ops = OpGroup(op="all_reduce", family=COLLECTIVE, calls=calls, flops=0, matmul_flops=0, bytes=calls * nbytes)
        return Timed(ops, floor, Estimate(time_s, COLLECTIVE, MUCH_DOUBT, 0, "all-reduces"))

    def memory_bytes(self, batch: int, context: int) -> int:
        """On each device. Beside the weights and the cache lie a chunk's activations and every sequence's logits."""
        model, how = self._model, self._how
        widest = max((each.rows_a_token * (each.n + each.k) for each in model.linears if not each.head), default=0)
        logits = 4 * sum(each.n for each in model.linears if each.head)
        shared = decoder.weight_bytes(model, how) + min(PREFILL_CHUNK, context) * widest * how.item_bytes
        return math.ceil((shared + batch * (decoder.kv_bytes(model, how, context) + logits)) / how.devices)

    def largest_batch(self, context: int) -> int | None:
        if not (memory := self._hardware.memory_bytes):
            return None
        batches = range(1, MAX_BATCH + 1)
        return bisect_left(batches, True, key=lambda batch: self.memory_bytes(batch, context) > USABLE_MEMORY * memory)

    def compute_bound_batch(self) -> int | None:
        """Attention doesn't count: each sequence has its own cache, so a larger batch never changes its bound."""

        def is_compute_bound(batch: int) -> bool:
            return bound_of([each for each in self.timed(batch, 1, 1) if each.ops.family == "matmul"]) == "compute"

        batch = 1 + bisect_left(range(1, MAX_BATCH + 1), True, key=is_compute_bound)
        return batch if batch <= MAX_BATCH else None

    def point(self, batch: int, context: int) -> ServingPoint:
        timed = self.timed(batch, 1, context)
        floor_s, low_s, time_s, high_s = predicting.interval(timed, ENGINE_DOUBT)
        return ServingPoint(
            batch=batch,
            context=context,
            token_s=time_s,
            low_s=low_s,
            high_s=high_s,
            floor_s=floor_s,
            tokens_per_s=batch / time_s,
            bound=bound_of(timed),
            memory_bytes=(nbytes := self.memory_bytes(batch, context)),
            fits=predicting.fits(nbytes, self._hardware),
        )

    def sweep(self, context: int) -> Iterator[ServingPoint]:
        """Batches that double for as long as they fit, at this context and some usual ones."""
        for length in sorted({context, *(n for n in CONTEXTS if n <= (self._model.positions or n))}):
            largest = self.largest_batch(length)
            most = MAX_PLOTTED_BATCH if largest is None else min(largest, MAX_PLOTTED_BATCH)
            yield from (self.point(2**power, length) for power in range(most.bit_length()))


def bound_of(timed: Sequence[Timed]) -> Literal["compute", "memory"]:
    floors = [each.floor.times(each.ops.calls) for each in timed if each.floor]
    return Floor(sum(each.compute_s for each in floors), sum(each.memory_s for each in floors), None).bound


def _flops(model: Decoder, how: Deployment, batch: int, queries: int, context: int) -> int:
    whole = engine_kernels.kernels(model, how._replace(devices=1), batch, queries, context)
    return sum(each.matmul_flops or 0 for each in whole)


def serve(model: Decoder, how: Deployment, hardware: Hardware, batch: int, context: int) -> Serving:
    """The prompt has `context` tokens, and a decode step sees as many."""
    engine = Engine(model, how, hardware)
    prefill, decode = engine.timed(batch, context, context), engine.timed(batch, 1, context)
    _, low_s, first_token_s, high_s = predicting.interval(prefill, ENGINE_DOUBT)
    point, notes = engine.point(batch, context), [UNVALIDATED, *predicting.doubts(decode)]
    if model.unused:
        idle = sum(count for _, count in model.unused)
        notes.append(
            f"Text never runs {units.listing([name for name, _ in model.unused], most=3)}: {units.count(idle)} "
            f"parameters, {units.percent(idle / model.parameters)} of all. They take memory here, and no time."
        )
    if how.devices > 1 and not hardware.link_among(how.devices):
        notes.append("No link between GPUs is described, so all-reduces go over PCIe.")
    if point.fits is False:
        least = math.ceil(point.memory_bytes * how.devices / (USABLE_MEMORY * (hardware.memory_bytes or 1)))
        way_out = f"Try --tp {2 ** math.ceil(math.log2(least))}, or " if hardware.kind == "gpu" else "Try "
        notes.insert(
            0,
            f"Serving it doesn't fit: each device needs {units.size(point.memory_bytes)}, so these times are as if it "
            f"did. {way_out}smaller --weights or --kv.",
        )
    return Serving(
        engine=ENGINES[hardware.kind],
        batch=batch,
        context=context,
        tensor_parallel=how.devices,
        weights=how.weights or how.dtype,
        kv=how.kv or how.dtype,
        parameters=model.parameters,
        active_parameters=model.active_parameters,
        weight_bytes=decoder.weight_bytes(model, how),
        kv_bytes_per_token=decoder.kv_bytes_per_token(model, how),
        kv_bytes=batch * decoder.kv_bytes(model, how, context),
        prefill_flops=_flops(model, how, batch, context, context),
        decode_flops=_flops(model, how, batch, 1, context),
        first_token_s=first_token_s,
        first_token_low_s=low_s,
        first_token_high_s=high_s,
        decode=point,
        all_reduce_s=sum(each.time_s for each in decode if each.ops.family == COLLECTIVE),
        largest_batch=engine.largest_batch(context),
        compute_bound_batch=engine.compute_bound_batch(),
        points=list(engine.sweep(context)),
        notes=notes,
    )
