"""Three corrections that make the serving model agree with a user's own runs."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ridgeline import units
from ridgeline.errors import InputError
from ridgeline.forecast.collectives import Cluster
from ridgeline.forecast.gpu_kernels import Terms
from ridgeline.hardware import choice
from ridgeline.planning.layouts import Degrees, Engine
from ridgeline.planning.measurements import Run
from ridgeline.planning.models import Model
from ridgeline.planning.sizing import Sizer

PULL = np.array([0.1, 0.15, 0.05])  # of each correction towards none, against a run's error
WEIGHTS = np.array([0.5, 1])  # of a first token, which is the noisier, and of the later ones
FRONT_MS = 50  # the unit of the third correction
WORST_FIT = 0.35
NAMED_SIZE = re.compile(r"(?i)(?<![\da-z.])(\d+(?:\.\d+)?)b(?![a-z])")  # as in Llama-3.1-8B


class Correction(NamedTuple):
    terms: Terms
    errors: dict[str, float]  # the mean that is left, by measured GPU
    note: str


def _check_model(run: Run, model: Model) -> None:
    sizes = [1e9 * float(size) for size in NAMED_SIZE.findall((run.model or "").rpartition("/")[2])]
    ours = model.decoder.parameters, model.decoder.active_parameters
    if sizes and not any(2 / 3 < size / own < 3 / 2 for size in sizes for own in ours):
        raise InputError(
            f"--measured has a run of {run.model!r:.60}, and {model.name} has {units.count(ours[0])} "
            "parameters. Measure that model."
        )


def _sizer(c: Terms, run: Run, model: Model, engine: Engine, clusters: Sequence[Cluster], degrees: Degrees) -> Sizer:
    _check_model(run, model)
    own = Degrees(**run.degrees) if "tp" in run.degrees else degrees
    if not own.tp or not (run.hardware or len(clusters) == 1):
        raise InputError(
            "--measured doesn't say what it ran on. Name one --hardware and --tp, or give the file `gpu` and `tp`: as "
            "columns, or with `vllm bench serve --metadata gpu=H100-SXM tp=4`."
        )
    device = choice.resolve(run.hardware) if run.hardware else clusters[0].hardware
    cluster = next((each for each in clusters if each.hardware.name == device.name), None) or Cluster.of(device)
    sizer = Sizer(c, engine.replicas(model, cluster, own._replace(ep=own.ep or 1))[0], run.demand)
    if sizer.fits is False:
        raise InputError(
            f"{model.name} doesn't fit on {device.name} with --tp {own.tp}, as --measured has it. Check --weights."
        )
    return sizer


def correct(
    c: Terms, runs: Sequence[Run], model: Model, engine: Engine, clusters: Sequence[Cluster], degrees: Degrees
) -> Correction:
    """Scales decode steps and prefill, and adds a time to every first token."""
    sizers = [_sizer(c, run, model, engine, clusters, degrees) for run in runs]
    measured = np.array([[run.ttft_s or math.nan, run.tpot_s or math.nan] for run in runs])
    known = ~np.isnan(measured)
    weights = np.broadcast_to(WEIGHTS, measured.shape)[known]

    def terms(x: Any) -> Terms:
        front_ms = max(0, c["first_token_ms"] + FRONT_MS * float(x[2]))
        return {**c, "decode_scale": math.exp(x[0]), "prefill_scale": math.exp(x[1]), "first_token_ms": front_ms}

    def errors(x: Any) -> Any:
        return np.log([sizer.with_replicas(1, terms(x), exactly=False).found[:2] for sizer in sizers] / measured)[known]

    x = np.zeros(3)
    for _ in range(25):  # damped Gauss-Newton steps
        now = errors(x) * weights
        slopes = np.stack([(errors(x + nudge) * weights - now) / 0.01 for nudge in 0.01 * np.eye(3)], axis=1)
        move = np.linalg.solve(slopes.T @ slopes + np.diag(PULL**2 + 0.01), -slopes.T @ now - PULL**2 * x)
        x += np.clip(move, -0.3, 0.3)
    before, after = (float(np.abs(np.expm1(errors(each))).mean()) for each in (0 * x, x))
    if after > WORST_FIT:
        raise InputError(
            f"No correction brings the model within {after:.0%} of --measured. Check that the runs are of this model, "
            "with these formats and limits, and without speculative decoding or cached prompts."
        )
    found, names = terms(x), {sizer.replica.cluster.hardware.name for sizer in sizers}
    note = (
        f"Recalibrated on your {units.plural(len(runs), 'run')}: decoding takes {found['decode_scale']:.2f}x as long, "
        f"prefill {found['prefill_scale']:.2f}x, and a first token "
        f"{found['first_token_ms'] - c['first_token_ms']:+.0f} "
        f"ms. The error on those runs goes from {before:.0%} to {after:.0%}."
    )
    note += " Other GPUs get the same corrections." * any(each.hardware.name not in names for each in clusters)
    return Correction(found, dict.fromkeys(names, after), note)
