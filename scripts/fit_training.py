"""Fits the training model's coefficients to ../shared/data/planning, and writes src/ridgeline/forecast/training.json.

Run it after fit_gpu_forecast.py, whose kernels' times it weighs.
"""

from functools import cache

import numpy as np
import planning_data
import training_runs
from calibrating import fit_terms, half_width, joined, left_out

from ridgeline import store
from ridgeline.forecast import coefficients
from ridgeline.forecast.coefficients import Calibrated
from ridgeline.forecast.collectives import Cluster
from ridgeline.hardware import choice
from ridgeline.planning import models, training_steps
from ridgeline.planning.training_steps import RECOMPUTES, SHARDS, Job, Layouts

SOURCE = (
    "Fitted to runs from llm-foundry (mosaicml), torchtitan and torchtune (pytorch), fms-fsdp "
    "(foundation-model-stack), "
    "Megatron (by way of calculon-ai) and Hugging Face's Ultra-Scale Playbook."
)
# A term's first guess, and how far from it, as a natural logarithm, it is likely to lie.
TIME = {
    "multiplying": (1, 0.1),
    "large_multiplying": (1.1, 0.15),
    "attention": (1, 0.2),
    "large_attention": (1.4, 0.2),
    "odd_attention": (1.5, 0.2),
    "passes": (2, 0.5),
    "casting": (1, 0.5),
    "compiled_passes": (0.6, 0.3),
    "adapters": (0.5, 0.3),
    "loss": (30, 0.5),
    "selective_again": (0.25, 0.5),
    "reducing": (1, 0.3),
    "ring": (0.5, 0.3),
    "handing": (1, 0.7),
    "bubble": (1, 0.1),
    "exchanging": (1, 0.3),
    "whole_gradients": (4, 0.3),
    "late_update": (1, 0.5),
    "contention": (0.1, 0.7),
    "optimizing": (1.5, 0.5),
    "turn_us": (20, 1),
    "late_turn_us": (30, 1),
    "sharded_turn_us": (3, 1),
    "step_ms": (10, 0.7),
    "issue_ms": (2, 0.3),
    "parallel_issue_ms": (3, 0.5),
    "spanning": (0.2, 1),
}
MEMORY = {
    "kept": (1, 0.05),
    "compiled_kept": (0.8, 0.3),
    "selective_kept": (0.5, 0.3),
    "logit_bytes": (8, 0.1),
    "working_layers": (1.5, 0.3),
    "summing_bytes": (2, 0.5),
    "bucket_bytes": (1, 0.5),
    "accumulating_slack": (1.5, 0.3),
    "slack": (0.25, 0.3),
    "unshared_power": (0.1, 0.5),
    "runtime_gb": (1, 0.5),
}
PLAYBOOK_WEIGHT = 0.15  # it has most of the runs, from one framework on one cluster


def _parts(run):
    given, model = run["arguments"], models.load(planning_data.config_path(run["model"]))
    job, cluster = (
        Job(model.decoder, *(given[key] for key in Job._fields[1:-1]), model.adapted),
        Cluster.of(choice.resolve(given["hardware"])),
    )
    varying = (
        given["micro_batch"],
        given["accumulate"],
        SHARDS.index(given["shard"]),
        RECOMPUTES.index(given["recompute"]),
    )
    at = Layouts(*(given[key] for key in Layouts._fields[:5]), *np.array(varying, float)[:, None])
    return training_steps.parts_of(
        job, cluster, at, training_steps.kernel_parts(job, cluster, at.tp, at.cp, at.micro_batch)
    )


class Runs:
    def __init__(self, runs):
        self.runs, self.parts = runs, joined([_parts(run) for run in runs])
        self.step_s, self.peak_bytes = (np.array([run[key] for run in runs], float) for key in ("step_s", "peak_bytes"))
        self.is_playbook = np.array([run["source"] == training_runs.PLAYBOOK for run in runs])
        self.is_timed = np.array([training_runs.is_timed(run) for run in runs])
        self.weights = np.where(self.is_playbook, PLAYBOOK_WEIGHT, 1)

    def time_errors(self, terms):
        return np.log(training_steps.step(terms, self.parts).time_s / self.step_s)

    def memory_errors_or_excess(self, terms):
        """A run with no published peak still fitted."""
        room = training_steps.FULLEST * self.parts["memory_bytes"]
        excess = np.maximum(0, np.log(sum(training_steps.memory(terms, self.parts).values()) / room))
        return np.where(np.isnan(self.peak_bytes), excess, self.memory_errors(terms))

    def memory_errors(self, terms):
        return np.log(sum(training_steps.memory(terms, self.parts).values()) / self.peak_bytes)


@cache
def data():
    return Runs(training_runs.runs())


@cache
def terms_without(key=None, value=None):
    runs, start = data(), terms_without() if key else None
    weights = runs.weights * [key is None or run[key] != value for run in runs.runs]
    has_batch = [bool(run["micro_batch"]) for run in runs.runs]  # or else 1 was assumed
    held = fit_terms(MEMORY, runs.memory_errors_or_excess, weights * has_batch, start)
    # The poor layouts say something too: which to avoid.
    weights = weights * np.where(runs.is_timed, 1, 0.1)
    return held | fit_terms(TIME, runs.time_errors, weights, start)


def fit(key=None, value=None):
    """Without the runs whose `key`, family or gpu, is `value`. Pipelines and tensor parallelism err more."""
    runs = data()

    def errors_without(*group):
        terms = terms_without(*group)
        timed = np.where(runs.is_timed, runs.time_errors(terms), np.nan)
        is_split = runs.parts["tp"] * runs.parts["pp"] > 1
        return np.array(
            [np.where(is_split, np.nan, timed), np.where(is_split, timed, np.nan), runs.memory_errors(terms)]
        )

    errors = left_out(runs.runs, errors_without, key, value)
    widths = dict(zip(("step", "split_step", "memory"), map(half_width, errors), strict=True))
    return Calibrated(SOURCE, terms_without(key, value), widths)


if __name__ == "__main__":
    store.write(coefficients.FOLDER / "training.json", store.to_json(fit()))
