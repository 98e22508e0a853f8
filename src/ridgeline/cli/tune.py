"""`ridgeline tune`"""

from typing import Annotated

import typer

from ridgeline import units
from ridgeline.cli import session
from ridgeline.cli import target as run
from ridgeline.errors import InputError
from ridgeline.report import tuning as tuning_text
from ridgeline.roofline import loading
from ridgeline.tuning import candidates
from ridgeline.workloads import running
from ridgeline.workloads.options import Options


def command(
    target: Annotated[
        str | None,
        typer.Argument(help="A Hugging Face name or folder, or file.py:function.", show_default="a built-in GPT"),
    ] = None,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="The time for all the trials.")] = 180,
    tolerance: Annotated[
        float, typer.Option(metavar="SHARE", help="The largest change in the output, over its largest value.")
    ] = 1e-3,
    only: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES",
            help=f"Some of {units.listing(candidates.NAMES)}, joined by commas.",
            show_default="those that the profile suggests",
        ),
    ] = None,
    mode: run.Mode = None,
    batch: run.Batch = None,
    seq: run.Seq = None,
    dtype: run.Dtype = None,
    device: run.Device = None,
    threads: run.Threads = None,
    trust_remote_code: run.TrustRemoteCode = False,
    json: session.JsonFlag = False,
) -> None:
    """Try the fixes that a workload's profile suggests, and print the Python for those that work here."""
    with session.handling_errors():
        options = Options(batch, seq, dtype, device, mode, trust_remote_code=trust_remote_code).parsed()
        names = candidates.parse_names(only)
        if not 0 < budget <= 1e6:
            raise InputError(f"--budget takes a number of seconds above 0, not {budget:g}.")
        if not 0 <= tolerance <= 1e6:
            raise InputError(f"--tolerance takes a share from 0 up, such as 0.01, not {tolerance:g}.")
        if target and loading.is_saved(target):
            raise InputError(f"{target} has already run, and tune must run things. Give a model or file.py:function.")
        with session.working(), running.built(target, options, threads) as workload:
            from ridgeline.roofline.live import profile
            from ridgeline.tuning.trials import tune

            before = profile(workload.step, name=workload.name)
            found = tune(workload.step, before, budget_s=budget, tolerance=tolerance, only=names)
            found.notes += workload.notes
        if json:
            session.print_json(found)
        else:
            console = session.console()
            console.print(tuning_text.render(found, console.width))
