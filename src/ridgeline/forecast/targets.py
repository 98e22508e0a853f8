"""Forecasts a target that has to be built and traced, on several devices."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch

from ridgeline import units
from ridgeline.capture.arguments import dtype_name
from ridgeline.errors import InputError
from ridgeline.forecast import checkpoints, matrices, predicting, serving, tracing
from ridgeline.forecast.checkpoints import SIXTEEN_BITS
from ridgeline.forecast.decoder import Decoder, Deployment, Unaccounted
from ridgeline.forecast.step import Step
from ridgeline.progress import stage
from ridgeline.records import Hardware
from ridgeline.records.prediction import Forecast, Launch
from ridgeline.workloads import targets, weightless
from ridgeline.workloads.options import Options, Workload

DEFAULT_CONTEXT = 1024
MAX_BATCH, MAX_TOKENS = 2**20, 2**26
MIXED = (
    "Mixed precision holds 16 bytes a parameter: a 16-bit weight and gradient, and in fp32 a copy and "
    "AdamW's two moments. "
    "--pure keeps only the moments, in 16 bits. `ridgeline plan train` shards them over several GPUs."
)
PURE = "With --pure, a parameter takes 8 bytes: its weight, its gradient and AdamW's two moments, all in 16 bits."
NO_DECODER = (
    "--tp, --weights, --kv and --output-tokens apply only to a Hugging Face decoder, such as a Llama or a GPT-2."
)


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


def _settled(
    source: str, options: Options, devices: Sequence[Hardware], notes: list[str]
) -> tuple[Options, str, object]:
    """The options with the step's dtype, the dtype that the checkpoint was saved in, and its quantization_config."""
    from ridgeline.workloads import huggingface

    config = huggingface.read_config(source, options)
    saved, trains = _saved_dtype(config), options.mode == "train"
    if not options.dtype and (saved in SIXTEEN_BITS or trains):
        options = replace(options, dtype=_usual_dtype(saved if saved in SIXTEEN_BITS else "bf16", devices))
        if options.dtype != saved and saved in SIXTEEN_BITS:
            notes.append(
                f"The checkpoint is in {saved}, but this forecast is in {options.dtype}, which suits all of the "
                "hardware. --dtype chooses another."
            )
    return options, saved, checkpoints.quantization_of(config.to_dict(), source)


def forecast(
    target: str | None,
    options: Options,
    devices: Sequence[Hardware],
    launch: Launch,
    how: Deployment,
    *,
    output_tokens: int | None = None,
    is_pure: bool = False,
) -> Forecast:
    """The dtype of `how` is settled here. With `is_pure`, 16-bit training keeps its optimizer's state in 16 bits."""
    if (batch := options.batch or 1) > MAX_BATCH or batch * (options.seq or 1) > MAX_TOKENS:
        raise InputError(f"--batch may be up to {MAX_BATCH:,}, and --batch times --seq up to {MAX_TOKENS:,}.")
    notes, needs_decoder, given = list[str](), how != Deployment(how.dtype) or bool(output_tokens), options.dtype
    source, saved, quantization = targets.model_source(target), "fp32", None
    if source:
        options, saved, quantization = _settled(source, options, devices, notes)
    devices = predicting.able(devices, [options.dtype], notes)
    workload = targets.build(target, replace(options, weightless=True))
    model = _decoder(workload, notes, is_needed=needs_decoder)
    if needs_decoder and not model:
        raise InputError(NO_DECODER if options.mode != "train" else "--tp, --weights and --kv don't apply to training.")
    if model:
        how = checkpoints.deployed(model, how, quantization, workload.name, list(matrices.of(workload.model, model)))
        for device in devices:
            serving.check(model, how, device)
        if how.weights or how.kv or how.devices > 1:
            notes.append("Quantised formats and --tp apply to serving. The PyTorch step is unquantised, on one device.")
    elif quantization:
        notes.append("The checkpoint is quantised, and this step isn't.")

    step = _traced(workload, devices)
    if options.mode == "train" and options.dtype in SIXTEEN_BITS and (source or target is None):
        step = step if is_pure else step.in_mixed_precision()
        step.settings["precision"] = "pure" if is_pure else "mixed precision"
        notes.append(PURE if is_pure else MIXED)
    predictions = predicting.forecast_each(step, devices, launch, notes)
    for prediction in predictions if model else ():
        assert model
        # An engine on a GPU serves in 16 bits, whatever the checkpoint has.
        dtype = given or _usual_dtype(saved if saved in SIXTEEN_BITS else "bf16", [prediction.hardware])
        context = options.seq or min(DEFAULT_CONTEXT, model.positions or DEFAULT_CONTEXT)
        prediction.serving = serving.serve(
            model, how._replace(dtype=dtype), prediction.hardware, batch, context, output_tokens
        )
    built = workload.model and (
        f"{type(workload.model).__name__}, {units.count(sum(p.numel() for p in workload.model.parameters()))} "
        "parameters"
    )
    return Forecast(
        name=step.name, model=built, settings=step.settings, notes=[*workload.notes, *notes], predictions=predictions
    )
