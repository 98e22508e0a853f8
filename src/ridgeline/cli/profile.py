"""`ridgeline profile`"""

from pathlib import Path
from typing import Annotated

import typer

from ridgeline.cli import session, shared
from ridgeline.errors import InputError
from ridgeline.report.terminal import say


def command(
    target: Annotated[
        str | None,
        shared.target(
            "A Hugging Face name or folder, file.py:function, a trace, a folder or archive of them, or a profile."
        ),
    ] = None,
    output: Annotated[list[Path] | None, shared.output("a .html report or a .json profile")] = None,
    hardware: shared.Hardware = None,
    model: Annotated[
        str | None,
        shared.option("CONFIG|NAME", "For a trace of vLLM or SGLang: the model, whose config gives its kernels' work."),
    ] = None,
    tp: Annotated[
        int | None, shared.option("N", "That model's tensor parallel size.", "as the trace shows", min=1)
    ] = None,
    shapes_from: Annotated[
        str | None, shared.option("TRACE", "For a trace of CUDA graphs: one of the same work with graphs off.")
    ] = None,
    mode: shared.Mode = None,
    batch: shared.Batch = None,
    seq: shared.Seq = None,
    dtype: shared.Dtype = None,
    device: shared.Device = None,
    threads: shared.Threads = None,
    compile: Annotated[bool, typer.Option("--compile", help="Run it through torch.compile.")] = False,
    trust_remote_code: shared.TrustRemoteCode = False,
    top: shared.Top = 12,
    json: shared.Json = False,
) -> None:
    from ridgeline.hardware import choice
    from ridgeline.report.profile import ProfileView
    from ridgeline.report.writing import Outputs
    from ridgeline.roofline import loading
    from ridgeline.workloads import running
    from ridgeline.workloads.options import Options

    options = Options(batch, seq, dtype, device, mode, compile, trust_remote_code).parsed()
    outputs = Outputs(ProfileView.formats, output, inputs=[target, hardware, model, shapes_from])
    with session.working():
        if target and loading.is_saved(target):
            if options != Options() or threads:
                raise InputError(f"{target} has already run, so options for running it don't apply.")
            result = loading.load(target, hardware=hardware, model=model, tp=tp, shapes_from=shapes_from)
        elif (model, tp, shapes_from) != (None, None, None):
            raise InputError("--model, --tp and --shapes-from explain a trace. To run a model, name it as the target.")
        else:
            choice.elsewhere(hardware)  # a mistake shows now, not after the model has loaded
            with running.built(target, options, threads) as workload:
                from ridgeline.roofline.live import profile_with

                settings = workload.settings | ({"compile": "inductor"} if options.compile else {})
                result = profile_with(workload.step, workload.name, hardware, settings, workload.notes)
    outputs.write(ProfileView(result, top), json=json)
    if not (output or json):
        say("For the roofline and every row, add -o report.html")
