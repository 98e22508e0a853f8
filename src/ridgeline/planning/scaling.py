"""Data-parallel training of any model, from a saved profile of one step."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ridgeline.errors import InputError
from ridgeline.forecast import coefficients, loads, predicting
from ridgeline.forecast.collectives import Cluster
from ridgeline.forecast.gpu_kernels import Device
from ridgeline.forecast.step import PARTS, Step
from ridgeline.planning import training_steps
from ridgeline.planning.training_answers import Budget
from ridgeline.planning.training_steps import FULL, FULLEST, GRADIENTS, OPTIMIZER, SHARDS
from ridgeline.records import COLLECTIVE, Profile
from ridgeline.records.plans import TrainingPlan

BUCKET_BYTES = 25 * 2**20  # DDP's
STAGES = {"weights": FULL, "gradients": GRADIENTS, "optimizer": OPTIMIZER}  # from which each is sharded


class Measured(NamedTuple):
    name: str
    step: Step
    held: dict[str, int]  # the most bytes of each part, on one device with no sharding
    samples: float | None  # in the step
    tokens: float | None
    notes: list[str]

    @staticmethod
    def of(profile: Profile, budget: Budget) -> "Measured":
        held = {
            part: max((point.bytes.get(kind, 0) for point in profile.memory_curve or ()), default=0)
            for kind, part in PARTS.items()
            if part in STAGES
        }
        if not any(row.phase == "backward" for row in profile.rows):
            raise InputError(f"{profile.name} has no backward pass, so it isn't a profile of training.")
        if not (held["gradients"] and profile.peak_memory_bytes):
            raise InputError(
                f"{profile.name} doesn't say how large its gradients are. Profile the script with `ridgeline run`."
            )
        step, pace = Step.of_profile(profile), profile.throughput
        step.rows = [row for row in step.rows if row.family != COLLECTIVE]
        at_peak = sum(nbytes for part, nbytes in (step.memory or {}).items() if part in STAGES)
        held["activations"] = max(0, (step.peak_memory_bytes or 0) - at_peak)
        samples, tokens = (
            (rate and rate / pace.steps_per_s / pace.ranks for rate in (pace.samples_per_s, pace.tokens_per_s))
            if pace
            else (None, None)
        )
        if budget.tokens and not tokens:
            raise InputError(f"{profile.name} doesn't say how many tokens a step has. Use --steps.")
        notes = ["Each GPU runs the profile's own step, in its dtypes, with data that is never late.", *step.notes]
        if pace and pace.ranks > 1:
            notes.append(
                f"The profile is of one of {pace.ranks} ranks. If they shard the model, memory is understated."
            )
        return Measured(profile.name, step, held, samples, tokens, notes)

    def plans(self, cluster: Cluster, gpus: int, shard: str | None, accumulate: int) -> Iterator[TrainingPlan]:
        """The least sharding that fits comes first, unless more is clearly faster."""
        fitted, hardware = coefficients.calibrated("training"), cluster.hardware
        c, alone = fitted.terms, predicting.forecast(self.step, hardware, "eager")
        updating_s = sum(row.time_s for row in alone.rows if row.phase == "optimizer")
        micro_s, buckets = alone.time_s - updating_s, math.ceil(self.held["gradients"] / BUCKET_BYTES)
        # The fitted terms are for two bytes a parameter. DDP sums gradients as they are.
        p = training_steps.exchange_parts(
            cluster, gpus, 1, self.held["weights"], self.held["gradients"] / 2, min(buckets, 32)
        )
        p |= {
            "accumulate": accumulate,
            "far_copies": gpus * (gpus > cluster.node_gpus),
            "layers": min(buckets, 32),
            "pp": 1,
        }
        c = {**c, "whole_gradients": 2}
        dtype = max(alone.rows, key=lambda row: row.matmul_flops or 0).dtype
        plans = []
        for stage in [SHARDS.index(shard)] if shard else range(len(SHARDS) if gpus > 1 else 1):
            waiting_s = float(training_steps.exposed_s(c, p | {"shard": np.array(stage)}, micro_s)) * (gpus > 1)
            compute_s = accumulate * micro_s + updating_s / (gpus if stage >= OPTIMIZER else 1)
            step_s = compute_s + waiting_s
            memory = {
                part: nbytes // (gpus if stage >= STAGES.get(part, math.inf) else 1)
                for part, nbytes in self.held.items()
            }
            memory["buffers"] = (
                round(1e9 * c["runtime_gb"]) + (gpus > 1) * memory["gradients"]
            )  # DDP's buckets are a copy
            error = math.hypot(math.log(alone.high_s / alone.time_s) * compute_s, 2 * loads.DOUBT * waiting_s) / step_s
            floor_s = accumulate * sum(row.floor_s or 0 for row in alone.rows if row.phase != "optimizer")
            plan = TrainingPlan(
                hardware=hardware.name,
                gpus=gpus,
                dp=gpus,
                micro_batch=None,
                accumulate=accumulate,
                shard=SHARDS[stage],
                recompute=None,
                fits=sum(memory.values()) <= FULLEST * hardware.memory_bytes if hardware.memory_bytes else None,
                step_s=step_s,
                step_low_s=max(floor_s, step_s * math.exp(-error)),
                step_high_s=step_s * math.exp(error),
                floor_s=floor_s,
                compute_s=compute_s,
                communication_s=waiting_s,
                bubble_s=0,
                tokens_per_s=self.tokens and self.tokens * gpus * accumulate / step_s,
                samples_per_s=self.samples and self.samples * gpus * accumulate / step_s,
                utilisation=accumulate * alone.matmul_flops / step_s / Device.of(hardware, dtype).peak,
                memory_bytes=sum(memory.values()),
                memory=memory,
                capacity_bytes=hardware.memory_bytes,
                hours=None,
                cost_per_hour=None,
                cost=None,
            )
            plans.append((plan.memory_bytes if plan.fits is False else 0, step_s * 1.02**stage, stage, plan))
        return (plan for *_, plan in sorted(plans))
