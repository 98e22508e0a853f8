"""A decoder's latency, throughput and memory under a serving engine, at one batch and context."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Literal

from ridgeline import units
from ridgeline.cost.floors import Floor
from ridgeline.errors import InputError
from ridgeline.forecast import coefficients, decoder, engine_kernels, engine_steps, loads, predicting
from ridgeline.forecast.collectives import Cluster
from ridgeline.forecast.decoder import Decoder, Deployment
from ridgeline.forecast.loads import Lengths, Replica
from ridgeline.forecast.predicting import Timed
from ridgeline.records import Hardware
from ridgeline.records.prediction import USABLE_MEMORY, Serving, ServingPoint

ENGINES = {
    "gpu": "vLLM, with continuous batching",
    "cpu": "an engine with its own fused CPU kernels, as llama.cpp is",
}
CONTEXTS, MAX_PLOTTED_BATCH, MAX_BATCH = (1024, 8192, 32768), 1024, 2**20
USUAL_OUTPUT = 1024
ENGINE_DOUBT = math.log(1.25)  # judged, on top of its kernels' errors


def check(model: Decoder, how: Deployment, hardware: Hardware) -> None:
    if how.devices > 1 and hardware.kind == "cpu":
        raise InputError(f"--tp shares a model among GPUs, and {hardware.name} is a CPU.")
    if fault := decoder.fault(model, how):
        raise InputError(fault)


class Engine:
    """Its kernels alone, for a batch of like sequences."""

    def __init__(self, model: Decoder, how: Deployment, hardware: Hardware) -> None:
        check(model, how, hardware)
        self._model, self._how, self._hardware = model, how.on(hardware), hardware

    def timed(self, batch: int, queries: int, context: int) -> list[Timed]:
        kernels = list(engine_kernels.kernels(self._model, self._how, batch, queries, context))
        return list(predicting.time_ops(kernels, predicting.model_of(self._hardware, engine=True)))

    def compute_bound_batch(self) -> int | None:
        """Attention doesn't count: each sequence has its own cache, so a larger batch never changes its bound."""

        def is_compute_bound(batch: int) -> bool:
            return bound_of([each for each in self.timed(batch, 1, 1) if each.ops.family == "matmul"]) == "compute"

        batch = 1 + bisect_left(range(1, MAX_BATCH + 1), True, key=is_compute_bound)
        return batch if batch <= MAX_BATCH else None


def bound_of(timed: Sequence[Timed]) -> Literal["compute", "memory"]:
    floors = [each.floor.times(each.ops.calls) for each in timed if each.floor]
    return Floor(sum(each.compute_s for each in floors), sum(each.memory_s for each in floors), None).bound


class _Served:
    """`batch` users keep one request each in flight, whether or not the memory holds them all."""

    def __init__(self, model: Decoder, how: Deployment, hardware: Hardware, output: int) -> None:
        self.engine, self.output = Engine(model, how, hardware), output
        self.replica = Replica(model, how.on(hardware), Cluster.of(hardware))
        self.c = coefficients.calibrated("engine").of("vllm")
        if hardware.kind == "cpu":  # the fitted factors are for GPUs' kernels
            self.c |= dict.fromkeys([*engine_steps.LIMITS, "kernels"], 1.0) | {"dispatching": 0, "unmixed": 0}

    def phases(self, batch: int, context: int) -> loads.Phases:
        return self.replica.phases(Lengths(context, self.output, context, context), batch - 1)

    def point(self, batch: int, context: int) -> ServingPoint:
        phases, timed = self.phases(batch, context), self.engine.timed(batch, 1, context)
        token_s, error = loads.closed_loop(self.c, phases, batch).tpot_s.item(), loads.errors(self.replica)[1]
        step_s, nbytes = (
            loads.Times.of(self.c, phases).plain_s.item(),
            math.ceil(sum(self.replica.memory(batch, context).values())),
        )
        floor_s = min(step_s, predicting.interval(timed)[0])
        return ServingPoint(
            batch=batch,
            context=context,
            token_s=token_s,
            low_s=max(floor_s, token_s * math.exp(-error)),
            high_s=token_s * math.exp(error),
            step_s=step_s,
            floor_s=floor_s,
            tokens_per_s=batch / token_s,
            bound=bound_of(timed),
            memory_bytes=nbytes,
            fits=predicting.fits(nbytes, self.replica.cluster.hardware),
        )

    def largest_batch(self, context: int) -> int | None:
        room = self.replica.room(context)
        return room and min(room, MAX_BATCH)

    def sweep(self, context: int) -> Iterator[ServingPoint]:
        """Batches that double for as long as they fit, at this context and some usual ones."""
        for length in sorted({context, *(n for n in CONTEXTS if n <= (self.replica.model.positions or n))}):
            largest = self.largest_batch(length)
            most = MAX_PLOTTED_BATCH if largest is None else min(largest, MAX_PLOTTED_BATCH)
            yield from (self.point(2**power, length) for power in range(most.bit_length()))


def _flops(model: Decoder, how: Deployment, batch: int, queries: int, context: int) -> int:
    whole = engine_kernels.kernels(model, how._replace(devices=1), batch, queries, context)
    return sum(each.matmul_flops or 0 for each in whole)


def _notes(replica: Replica, point: ServingPoint) -> Iterator[str]:
    model, how, hardware = replica.model, replica.how, replica.cluster.hardware
    if point.fits is False:
        least = math.ceil(point.memory_bytes * how.devices / (USABLE_MEMORY * (hardware.memory_bytes or 1)))
        more = next(
            (
                n
                for n in (1, 2, 4, 8, 16, 32, 64, 128)
                if n >= least and not decoder.fault(model, how._replace(devices=n))
            ),
            None,
        )
        way_out = f"Try --tp {more}, or " if hardware.kind == "gpu" and more else "Try "
        yield (
            f"Serving it doesn't fit: each device needs {units.size(point.memory_bytes)}, so these times are as if it "
            f"did. {way_out}smaller --weights or --kv."
        )
    if how.widened:
        yield f"It has no {how.weights} arithmetic, so those weights are multiplied in {how.dtype}."
    if doubts := loads.errors(replica)[2]:
        yield f"The intervals are widened: no run that the model was fitted to has {units.listing(doubts, 'or')}."
    if model.unused:
        idle = sum(count for _, count in model.unused)
        yield (
            f"Text never runs {units.listing([name for name, _ in model.unused], most=3)}: {units.count(idle)} "
            f"parameters, {units.percent(idle / model.parameters)} of all. They take memory here, and no time."
        )
    if how.devices > 1 and not hardware.link_among(how.devices):
        yield "No link between GPUs is described, so all-reduces go over PCIe."


def serve(
    model: Decoder, how: Deployment, hardware: Hardware, batch: int, context: int, output: int | None = None
) -> Serving:
    """Each prompt has `context` tokens, and a decode step sees as many. An answer has `output`."""
    served = _Served(model, how, hardware, output or min(context, USUAL_OUTPUT))
    how, phases, point = served.replica.how, served.phases(batch, context), served.point(batch, context)
    first_token_s, error = loads.closed_loop(served.c, phases, batch).ttft_s.item(), loads.errors(served.replica)[0]
    shares_s = engine_steps.shares_s(served.c, phases.plain)
    return Serving(
        engine=ENGINES[hardware.kind],
        batch=batch,
        context=context,
        output_tokens=served.output,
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
        first_token_low_s=max((phases.chunks * phases.own["floor"]).item(), first_token_s * math.exp(-error)),
        first_token_high_s=first_token_s * math.exp(error),
        decode=point,
        all_reduce_s=(shares_s["syncing"] + shares_s["sending"]).item(),
        largest_batch=served.largest_batch(context),
        compute_bound_batch=served.engine.compute_bound_batch(),
        points=list(served.sweep(context)),
        notes=list(_notes(served.replica, point)),
    )
