"""Forecasts a target that has to be built and traced, on several devices."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from ridgeline.errors import InputError
from ridgeline.forecast import predicting, serving, tracing
from ridgeline.forecast.decoder import Decoder, Deployment
from ridgeline.forecast.step import Step
from ridgeline.progress import stage
from ridgeline.records import Hardware
from ridgeline.records.prediction import Forecast, Launch
from ridgeline.trace.events import dtype_name
from ridgeline.workloads import targets, weightless
from ridgeline.workloads.options import Options, Workload

DEFAULT_CONTEXT = 1024
NO_DECODER = "--tp, --weights and --kv apply only to a Hugging Face decoder, such as a Llama or a GPT-2."


def _usual_dtype(config: Any, devices: Sequence[Hardware]) -> str | None:
    """GPUs get a 16-bit checkpoint as it was saved, or in the other 16-bit type if one of them lacks that."""
    saved = getattr(config, "dtype", None) or getattr(config.get_text_config(), "dtype", None)
    saved = dtype_name(saved) if saved and not isinstance(saved, str | dict) else None
    if saved not in ("bf16", "fp16") or any(device.kind == "cpu" for device in devices):
        return None
    return next((name for name in (saved, "fp16", "bf16") if all(d.peak_flops.get(name) for d in devices)), None)


def _traced(workload: Workload, devices: Sequence[Hardware]) -> Step:
    trains = workload.settings.get("mode") == "train"
    with weightless.FusedAttention() if trains and all(device.kind == "gpu" for device in devices) else nullcontext():
        if trains:
            stage("Making the optimizer's state")
            with weightless.explaining(workload.name):
                workload.step()
        stage(f"Tracing {workload.name}")
        step = tracing.trace(workload.step, workload.name, model=workload.model)
    step.settings = workload.settings
    return step


def _decoder(workload: Workload, notes: list[str]) -> Decoder | None:
    if workload.model is None or workload.settings["mode"] == "train":
        return None
    from ridgeline.forecast import describing

    if not describing.is_decoder(workload.model):
        return None
    stage("Tracing its cache")
    model = describing.describe(workload.model, workload.name)
    if model.linears and (model.caches or model.state):
        return model
    notes.append("It keeps no cache that Ridgeline can read, so there are no figures for serving it.")
    return None


def forecast(
    target: str | None, options: Options, devices: Sequence[Hardware], launch: Launch, how: Deployment
) -> Forecast:
    """The dtype of `how` is settled here."""
    notes = []
    if source := targets.model_source(target):
        from ridgeline.workloads import huggingface

        config = huggingface.read_config(source, options)
        options = replace(options, dtype=options.dtype or _usual_dtype(config, devices))
        if getattr(config, "quantization_config", None) and not how.weights:
            notes.append("The checkpoint is quantised, but the forecast isn't. Add --weights for that.")
    for device in devices:
        predicting.check_dtype(options.dtype, device)
    workload = targets.build(target, replace(options, weightless=True))
    model = _decoder(workload, notes)
    if not model and how != Deployment(how.dtype):
        raise InputError(NO_DECODER if options.mode != "train" else "--tp, --weights and --kv don't apply to training.")
    step = _traced(workload, devices)
    predictions = [predicting.forecast(step, device, launch) for device in devices]
    if model:
        how = how._replace(dtype=options.dtype or "fp32")
        context = options.seq or min(DEFAULT_CONTEXT, model.positions or DEFAULT_CONTEXT)
        for prediction in predictions:
            prediction.serving = serving.serve(model, how, prediction.hardware, options.batch or 1, context)
    return Forecast(name=step.name, settings=step.settings, notes=[*workload.notes, *notes], predictions=predictions)
