"""`ridgeline machine`"""

from typing import Annotated

import msgspec
import typer

from ridgeline.cli import session
from ridgeline.records import Hardware
from ridgeline.report import machine as machine_text


def command(
    threads: Annotated[
        int | None, typer.Option(min=1, help="Threads to measure with.", show_default="usable cores")
    ] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda, cuda:N or mps.")] = "cpu",
    refresh: Annotated[bool, typer.Option("--refresh", help="Measure again, even if cached.")] = False,
    json: session.JsonFlag = False,
) -> None:
    """Measure this machine's ceilings: peak FLOP/s, and bandwidth at each level of memory."""
    with session.handling_errors():
        with session.working():
            measured = _measure(threads, device, refresh)
        if json:
            one_thread = _document(measured[0]) if measured[0].threads == 1 else None
            session.print_json(_document(measured[-1]) | {"one_thread": one_thread})
        else:
            session.console().print(machine_text.render(measured))


def _measure(threads: int | None, device: str, refresh: bool) -> list[Hardware]:
    from ridgeline.hardware.machine import measure_cpu

    if device.strip().lower() != "cpu":
        from ridgeline.hardware import gpu

        return [gpu.measure_gpu(gpu.check_device(device), refresh=refresh)]
    return [measure_cpu(count, refresh=refresh) for count in sorted({1, session.threads_here(threads)})]


def _document(hardware: Hardware) -> dict[str, object]:
    ridge = {dtype: hardware.ridge(dtype) for dtype in hardware.peak_flops}
    return {**msgspec.structs.asdict(hardware), "ridge": ridge}
