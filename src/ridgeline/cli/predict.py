"""`ridgeline predict`"""

import gc
from typing import Annotated

import typer

from ridgeline import units
from ridgeline.cli import session, shared
from ridgeline.cli.shared import option
from ridgeline.errors import InputError
from ridgeline.forecast.decoder import QUANTISED_BYTES, Deployment
from ridgeline.progress import stage

FORMATS = units.listing(list(QUANTISED_BYTES), "or")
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
    tp: Annotated[int, option("N", "GPUs that share each layer.", panel=SERVING, min=1, max=4096)] = 1,
    weights: Annotated[str | None, typer.Option(help=f"Quantise them: {FORMATS}.", rich_help_panel=SERVING)] = None,
    kv: Annotated[str | None, typer.Option(help=f"Quantise the cache: {FORMATS}.", rich_help_panel=SERVING)] = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    top: shared.Top = 8,
    output: shared.ChartOutputs = None,
    json: shared.Json = False,
) -> None:
    from ridgeline.forecast import predicting
    from ridgeline.forecast.step import Step
    from ridgeline.hardware import choice
    from ridgeline.records.prediction import Forecast
    from ridgeline.report.forecast import ForecastView
    from ridgeline.report.writing import Outputs
    from ridgeline.roofline import loading
    from ridgeline.workloads.options import Options

    options = Options(batch, seq, dtype, None, mode, trust_remote_code=trust_remote_code).parsed()
    launching = predicting.parse_launch(launch)
    way_out = "For 16 or 32 bits, use --dtype."
    weights = shared.one_of("--weights", weights, QUANTISED_BYTES, way_out)
    how = Deployment("fp32", weights, shared.one_of("--kv", kv, QUANTISED_BYTES, way_out), tp)
    target, names = shared.target_and_hardware(target, more_hardware, hardware)
    outputs = Outputs(ForecastView.formats, output, inputs=[target, *names])
    if not hardware:
        raise InputError('Name the hardware, as in --hardware "H100 SXM" L4. `ridgeline hardware` lists the names.')
    with session.working():
        devices = choice.resolve_all(names)
        if target and loading.is_saved(target):
            if options != Options() or how != Deployment("fp32"):
                raise InputError(f"{target} has already run, so options for running or serving it don't apply.")
            step = Step.of_profile(loading.load(target))
            predictions = [predicting.forecast(step, device, launching) for device in devices]
            result = Forecast(name=step.name, settings=step.settings, notes=[], predictions=predictions)
        else:
            stage("Importing torch")
            from ridgeline.forecast.targets import forecast
            from ridgeline.workloads import memory

            gc.freeze()  # or each collection during the trace walks all that was imported
            with memory.guarded(limit=True):
                result = forecast(target, options, devices, launching, how)
    outputs.write(ForecastView(result, top), json=json)
