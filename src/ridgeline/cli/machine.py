"""`ridgeline machine`"""

from typing import Annotated

import typer

from ridgeline.cli import session, shared


def command(
    threads: shared.Cores = None,
    device: Annotated[str, typer.Option(help="cpu, cuda, cuda:N or mps.")] = "cpu",
    refresh: Annotated[bool, typer.Option("--refresh", help="Measure again, even if cached.")] = False,
    json: shared.Json = False,
) -> None:
    from ridgeline.report.machine import MachineView
    from ridgeline.report.writing import show

    with session.working():
        from ridgeline.hardware.machine import measure_cpu

        if device.strip().lower() == "cpu":
            measured = [measure_cpu(count, refresh=refresh) for count in sorted({1, shared.threads_here(threads)})]
        else:
            from ridgeline.hardware import gpu

            measured = [gpu.measure_gpu(gpu.check_device(device), refresh=refresh)]
    show(MachineView(measured), json=json)
