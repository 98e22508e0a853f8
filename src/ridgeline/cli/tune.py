"""`ridgeline tune`"""

from typing import Annotated

from ridgeline import units
from ridgeline.cli import session, shared
from ridgeline.cli.shared import option
from ridgeline.errors import InputError
from ridgeline.tuning import candidates


def command(
    target: Annotated[str | None, shared.target("A Hugging Face name or folder, or file.py:function.")] = None,
    budget: Annotated[float, option("SECONDS", "The time for all the trials.")] = 180,
    tolerance: Annotated[float, option("SHARE", "The largest change in the output, over its largest value.")] = 1e-3,
    only: Annotated[
        str | None,
        option(
            "NAMES", f"Some of {units.listing(candidates.NAMES)}, joined by commas.", "those that the profile suggests"
        ),
    ] = None,
    mode: shared.Mode = None,
    batch: shared.Batch = None,
    seq: shared.Seq = None,
    dtype: shared.Dtype = None,
    device: shared.Device = None,
    threads: shared.Threads = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    json: shared.Json = False,
) -> None:
    from ridgeline.report.tuning import TuningView
    from ridgeline.report.writing import show
    from ridgeline.roofline import loading
    from ridgeline.workloads import running
    from ridgeline.workloads.options import Options

    options = Options(batch, seq, dtype, device, mode, trust_remote_code=trust_remote_code).parsed()
    names = candidates.parse_names(only)
    shared.check_seconds("--budget", budget)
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
    show(TuningView(found), json=json)
