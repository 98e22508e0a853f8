"""`ridgeline profile`"""

from pathlib import Path
from typing import Annotated

import typer

from ridgeline import overwriting
from ridgeline.cli import session
from ridgeline.cli import target as run
from ridgeline.errors import InputError
from ridgeline.hardware import choice
from ridgeline.records import Profile
from ridgeline.records.profile import KIND, check_destination
from ridgeline.report.profile import text as profile_text
from ridgeline.roofline import loading
from ridgeline.workloads import running
from ridgeline.workloads.options import Options


def command(
    target: Annotated[
        str | None,
        typer.Argument(
            help="A Hugging Face name or folder, file.py:function, a trace, a folder or archive of them, or a profile.",
            show_default="a built-in GPT",
        ),
    ] = None,
    output: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", help="Write a .html report or a .json profile. Repeatable."),
    ] = None,
    hardware: session.HardwareOption = None,
    mode: run.Mode = None,
    batch: run.Batch = None,
    seq: run.Seq = None,
    dtype: run.Dtype = None,
    device: run.Device = None,
    threads: run.Threads = None,
    compile: Annotated[bool, typer.Option("--compile", help="Run it through torch.compile.")] = False,
    trust_remote_code: run.TrustRemoteCode = False,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="Rows to print.")] = 12,
    json: session.JsonFlag = False,
) -> None:
    """Set every op of a workload against the hardware's limit, and say what could be won back."""
    with session.handling_errors():
        options = Options(batch, seq, dtype, device, mode, compile, trust_remote_code).parsed()
        # Absolute, because the user's script may change directory.
        outputs = {path.expanduser().absolute(): path for path in output or ()}
        session.check_outputs(outputs, check_destination, inputs=[target or "", hardware or ""], own=KIND)
        with session.working():
            if target and loading.is_saved(target):
                if options != Options() or threads:
                    raise InputError(f"{target} has already run, so options for running it don't apply.")
                result = loading.load(target, hardware=hardware)
            else:
                result = _run(target, options, threads, hardware)
        if json:
            session.print_json(result, KIND)
        else:
            session.console().print(profile_text.render(result, top))
        for path, as_typed in outputs.items():
            overwriting.write(path, result.document(path.suffix), KIND)
            session.say("", f"Wrote {as_typed}")
        if not (outputs or json):
            session.say("", "For the roofline and every row, add -o report.html")


def _run(target: str | None, options: Options, threads: int | None, hardware: str | None) -> Profile:
    choice.elsewhere(hardware)  # a mistake shows now, not after the model has loaded
    with running.built(target, options, threads) as workload:
        from ridgeline.roofline.live import profile_with

        settings = workload.settings | ({"compile": "inductor"} if options.compile else {})
        return profile_with(workload.step, workload.name, hardware, settings, workload.notes)
