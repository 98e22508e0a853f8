"""`ridgeline profile`"""

import os
from pathlib import Path
from typing import Annotated

import typer

from ridgeline import sysinfo
from ridgeline.cli import session
from ridgeline.errors import InputError
from ridgeline.hardware import choice
from ridgeline.progress import stage
from ridgeline.records import Profile
from ridgeline.records.profile import check_destination
from ridgeline.report import profile_text
from ridgeline.roofline import loading
from ridgeline.workloads import targets
from ridgeline.workloads.options import Options, parse_dtype, parse_mode

LARGEST = 2**31 - 1


def command(
    target: Annotated[
        str | None,
        typer.Argument(
            help="A Hugging Face name or folder, file.py:function, a trace, a folder of traces, or a saved profile.",
            show_default="a built-in GPT",
        ),
    ] = None,
    output: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", help="Write a .html report or a .json profile. Repeatable."),
    ] = None,
    hardware: session.HardwareOption = None,
    mode: Annotated[str | None, typer.Option(help="forward, decode or train.", show_default="forward")] = None,
    batch: Annotated[int | None, typer.Option(min=1, max=LARGEST, metavar="N", help="Batch size.")] = None,
    seq: Annotated[
        int | None,
        typer.Option(min=1, max=LARGEST, metavar="N", help="Tokens; for decode, those already cached."),
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="fp32, bf16, fp16 or fp64.", show_default="fp32")] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps.", show_default="cpu")] = None,
    threads: Annotated[
        int | None,
        typer.Option(min=1, max=1024, metavar="N", help="CPU threads.", show_default="usable cores"),
    ] = None,
    compile: Annotated[bool, typer.Option("--compile", help="Run it through torch.compile.")] = False,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Let a Hugging Face model run its own Python.")
    ] = False,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="Rows to print.")] = 12,
    json: session.JsonFlag = False,
) -> None:
    """Set every op of a workload against the hardware's limit, and say what could be won back."""
    with session.handling_errors():
        options = Options(
            batch=batch,
            seq=seq,
            dtype=None if dtype is None else parse_dtype(dtype),
            device=device,
            mode=None if mode is None else parse_mode(mode),
            compile=compile,
            trust_remote_code=trust_remote_code,
        )
        # Absolute, because the user's script may change directory.
        outputs = {path.expanduser().absolute(): path for path in output or ()}
        session.check_outputs(outputs, check_destination, inputs=[target] if target else [])
        with session.working():
            if target and _is_saved(target):
                if options != Options() or threads:
                    raise InputError(f"{target} has already run, so options for running it don't apply.")
                result = loading.load(target, hardware=hardware)
            else:
                result = _run(target, options, threads, hardware)
        if json:
            session.print_json(result)
        else:
            session.console().print(profile_text.render(result, top))
        for path, as_typed in outputs.items():
            result.save(path)
            session.say("", f"Wrote {as_typed}")
        if not (outputs or json):
            session.say("", "For the roofline and every row, add -o report.html")


def _is_saved(target: str) -> bool:
    path = Path(target).expanduser()
    if os.path.isdir(path):  # noqa: PTH112  # never raises
        names = [file.name for file in loading.candidates(path)]
        return bool(names) and "config.json" not in names
    return target.lower().endswith((*loading.SUFFIXES, ".gz", ".trace")) and path.name != "config.json"


def _run(target: str | None, options: Options, threads: int | None, hardware: str | None) -> Profile:
    choice.elsewhere(hardware)  # a mistake shows now, not after the model has loaded
    stage("Importing torch")
    from dataclasses import replace

    import torch

    from ridgeline.hardware.gpu import check_device
    from ridgeline.roofline.live import profile
    from ridgeline.workloads import memory

    if options.device is not None:
        options = replace(options, device=check_device(options.device))
    if options.device and options.device.startswith("cuda:"):
        torch.cuda.set_device(options.device)
    # torch counts the host's cores even inside a container that may use only a few.
    default = torch.get_num_threads()
    threads = threads or (default if "OMP_NUM_THREADS" in os.environ else min(default, sysinfo.usable_cores()))
    if threads != default:
        torch.set_num_threads(threads)
    with memory.guarded(limit=not torch.cuda.is_available()):
        workload = targets.build(target, options)
        result = profile(workload.step, name=workload.name, hardware=hardware)
    result.settings = workload.settings | ({"compile": "inductor"} if options.compile else {})
    result.notes += workload.notes
    return result
