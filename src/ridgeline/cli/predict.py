"""`ridgeline predict`"""

import gc
from typing import Annotated

import typer

from ridgeline.cli import session, shared
from ridgeline.cli.shared import option
from ridgeline.errors import InputError
from ridgeline.progress import stage

SERVING = "Serving a decoder"


def command(
    target: Annotated[
        str | None,
        shared.target("A Hugging Face name, folder or config.json, file.py:function, a trace or a saved profile."),
    ] = None,
    more_hardware: shared.MoreHardware = None,
    hardware: Annotated[
        list[str] | None, option("NAME...", "Names from `ridgeline hardware`, TOML or JSON files, or local.")
    ] = None,
    launch: Annotated[str, typer.Option(help="eager, or graph for a replayed CUDA graph.")] = "eager",
    mode: shared.Mode = None,
    batch: shared.Batch = None,
    seq: shared.Seq = None,
    dtype: Annotated[
        str | None, typer.Option(help="fp32, bf16, fp16 or fp64.", show_default="the checkpoint's on GPUs, else fp32")
    ] = None,
    pure: Annotated[
        bool, typer.Option("--pure", help="Train with 16-bit optimizer state, not mixed precision.")
    ] = False,
    tp: Annotated[int, option("N", "GPUs that share each layer.", panel=SERVING, min=1, max=4096)] = 1,
    weights: Annotated[
        str | None, option("FORMAT", "fp8, fp4, int8, w8a8 or int4.", "the checkpoint's", SERVING)
    ] = None,
    kv: Annotated[
        str | None, option("FORMAT", "Of the KV cache: fp8, fp4, int8 or int4.", "the checkpoint's", SERVING)
    ] = None,
    output_tokens: Annotated[
        int | None, option("N", "In an answer.", "--seq, up to 1024", SERVING, min=1, max=2**24)
    ] = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    top: shared.Top = 8,
    output: shared.ChartOutputs = None,
    json: shared.Json = False,
) -> None:
    from ridgeline.forecast import checkpoints, predicting
    from ridgeline.forecast.decoder import Deployment
    from ridgeline.forecast.step import Step
    from ridgeline.hardware import choice
    from ridgeline.records.prediction import Forecast
    from ridgeline.report.forecast import ForecastView
    from ridgeline.report.writing import Outputs
    from ridgeline.roofline import loading
    from ridgeline.workloads.options import Options

    options = Options(batch, seq, dtype, None, mode, trust_remote_code=trust_remote_code).parsed()
    launching = predicting.parse_launch(launch)
    how = Deployment("fp32", checkpoints.parse("--weights", weights), checkpoints.parse("--kv", kv), tp)
    if pure and options.mode != "train":
        raise InputError("--pure applies only to --mode train.")
    target, names = shared.target_and_hardware(target, more_hardware, hardware)
    outputs = Outputs(ForecastView.formats, output, inputs=[target, *names])
    if not hardware:
        raise InputError('Name the hardware, as in --hardware "H100 SXM" L4. `ridgeline hardware` lists the names.')
    with session.working():
        devices = choice.resolve_all(names)
        if target and loading.is_saved(target):
            if options != Options() or how != Deployment("fp32") or output_tokens:
                raise InputError(f"{target} has already run, so options for running or serving it don't apply.")
            step, notes = Step.of_profile(loading.load(target)), list[str]()
            predictions = predicting.forecast_each(step, devices, launching, notes)
            result = Forecast(name=step.name, settings=step.settings, notes=notes, predictions=predictions)
        else:
            stage("Importing torch")
            from ridgeline.forecast.targets import forecast
            from ridgeline.workloads import memory

            gc.freeze()  # or each collection during the trace walks all that was imported
            with memory.guarded(limit=True):
                result = forecast(target, options, devices, launching, how, output_tokens=output_tokens, is_pure=pure)
    outputs.write(ForecastView(result, top), json=json)
