"""Forecasts a target that has to be built and traced, on several devices."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch

from ridgeline.capture.arguments import dtype_name
from ridgeline.errors import InputError
from ridgeline.forecast import predicting, serving, tracing
from ridgeline.forecast.decoder import Decoder, Deployment, Unaccounted
from ridgeline.forecast.step import Step
from ridgeline.progress import stage
from ridgeline.records import Hardware
from ridgeline.records.prediction import Forecast, Launch
from ridgeline.workloads import targets, weightless
from ridgeline.workloads.options import Options, Workload

DEFAULT_CONTEXT = 1024
MAX_BATCH, MAX_TOKENS = 2**20, 2**26
SIXTEEN_BITS = ("fp16", "bf16")
NO_DECODER = "--tp, --weights and --kv apply only to a Hugging Face decoder, such as a Llama or a GPT-2."


def _saved_dtype(config: Any) -> str:
    saved = getattr(config, "dtype", None) or getattr(config.get_text_config(), "dtype", None)
    return (isinstance(saved, torch.dtype) and dtype_name(saved)) or "fp32"


def _usual_dtype(saved: str, devices: Sequence[Hardware]) -> str:
    """GPUs get a 16-bit checkpoint as it was saved, or in the other 16-bit type if one of them lacks that."""
    shared = (n for n in (saved, *SIXTEEN_BITS) if all(d.kind == "gpu" and d.peak_flops.get(n) for d in devices))
    return next(shared, "fp32")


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


def _decoder(workload: Workload, notes: list[str], *, is_needed: bool) -> Decoder | None:
    if workload.model is None or workload.settings["mode"] == "train":
        return None
    from ridgeline.forecast import describing

    if not describing.is_decoder(workload.model):
        return None
    stage("Tracing its cache")
    try:
        return describing.describe(workload.model)
    except Unaccounted as missing:
        refusal = f"There are no figures for serving {workload.name}, because {missing}."
        if is_needed:
            raise InputError(f"{refusal} Leave out --tp, --weights and --kv to forecast its PyTorch step.") from None
        notes.append(refusal)
        return None


def forecast(
    target: str | None, options: Options, devices: Sequence[Hardware], launch: Launch, how: Deployment
) -> Forecast:
    """The dtype of `how` is settled here."""
    if (batch := options.batch or 1) > MAX_BATCH or batch * (options.seq or 1) > MAX_TOKENS:
        raise InputError(f"--batch may be up to {MAX_BATCH:,}, and --batch times --seq up to {MAX_TOKENS:,}.")
    notes, needs_decoder = [], how != Deployment(how.dtype)
    if source := targets.model_source(target):
        from ridgeline.workloads import huggingface

        config = huggingface.read_config(source, options)
        if not options.dtype and (saved := _saved_dtype(config)) in SIXTEEN_BITS:
            options = replace(options, dtype=_usual_dtype(saved, devices))
            if options.dtype != saved:
                notes.append(
                    f"The checkpoint is in {saved}, but this forecast is in {options.dtype}, which suits all of the "
                    "hardware. --dtype chooses another."
                )
        if getattr(config, "quantization_config", None) and not how.weights:
            notes.append("The checkpoint is quantised, but the forecast isn't. Add --weights for that.")
    for device in devices:
        predicting.check_dtype(options.dtype, device)
    workload = targets.build(target, replace(options, weightless=True))
    model = _decoder(workload, notes, is_needed=needs_decoder)
    if needs_decoder and not model:
        raise InputError(NO_DECODER if options.mode != "train" else "--tp, --weights and --kv don't apply to training.")
    if needs_decoder and model:
        for device in devices:
            serving.check(model, how, device)
        notes.append("--tp, --weights and --kv apply to serving. The PyTorch step is unquantised, on one device.")
    step = _traced(workload, devices)
    predictions = [predicting.forecast(step, device, launch) for device in devices]
    if model:
        how = how._replace(dtype=options.dtype or "fp32")
        context = options.seq or min(DEFAULT_CONTEXT, model.positions or DEFAULT_CONTEXT)
        for prediction in predictions:
            prediction.serving = serving.serve(model, how, prediction.hardware, batch, context)
    return Forecast(name=step.name, settings=step.settings, notes=[*workload.notes, *notes], predictions=predictions)
