"""`ridgeline emulate`"""

from pathlib import Path
from typing import Annotated

import typer

from ridgeline.cli import session, shared
from ridgeline.cli.shared import option
from ridgeline.errors import InputError
from ridgeline.records.emulation import MAX_STEPS

SIZES = "X[xY[xZ]]"


def command(
    file: Annotated[Path, typer.Argument(help="A .cu file, host code and all, or a .ptx file.")],
    kernel: Annotated[
        str | None,
        typer.Option("--kernel", "-k", metavar="NAME", help="Such as 'sum<float, 256>'.", show_default="the only one"),
    ] = None,
    grid: Annotated[str | None, option(SIZES, "Blocks in the grid.")] = None,
    block: Annotated[str | None, option(SIZES, "Threads in a block.")] = None,
    arg: Annotated[
        list[str] | None, option("VALUE", r"One for each parameter: f32\[1024], i32\[4,8]=arange, x.npy, 1024 or 0.5.")
    ] = None,
    shared_bytes: Annotated[
        int, typer.Option("--shared-bytes", "--shared", min=0, metavar="N", help="Bytes of dynamic shared memory.")
    ] = 0,
    symbol: Annotated[list[str] | None, option("NAME=VALUE", "Fill a __constant__ or __device__ variable.")] = None,
    arch: Annotated[str | None, option("SM", "sm_75, sm_80, sm_86, sm_89 or sm_90.", "sm_80")] = None,
    define: Annotated[list[str] | None, typer.Option("--define", "-D", metavar="NAME[=VALUE]", help="A macro.")] = None,
    include: Annotated[
        list[Path] | None, typer.Option("--include", "-I", metavar="DIR", help="A folder of headers.")
    ] = None,
    max_steps: Annotated[int, option("N", "Instructions before a loop counts as endless.", min=1)] = MAX_STEPS,
    save: Annotated[Path | None, option("FILE", "Write the arrays, as they end, to a .npz.")] = None,
    output: Annotated[list[Path] | None, shared.output(".html or .json")] = None,
    json: shared.Json = False,
) -> None:
    from ridgeline.emulator import arguments, launching, typed
    from ridgeline.emulator.kernel import load
    from ridgeline.report.emulation import EmulationView
    from ridgeline.report.views import Formats
    from ridgeline.report.writing import Outputs

    file, folders = file.expanduser(), [folder.expanduser() for folder in include or ()]
    outputs = Outputs(EmulationView.formats, output, inputs=[file])
    archive = Outputs(Formats((".npz",)), [save], inputs=[file])
    sizes = grid and block and (typed.dims(grid, "grid"), typed.dims(block, "block"))
    inputs = typed.Inputs(arg or (), symbol or ())
    with session.working():
        loaded = load(file, kernel, arch, define or (), folders)
        if not sizes:
            wanted = arguments.signature(loaded)
            raise InputError(f"Give --grid and --block, and an --arg for each parameter of {wanted}.")
        run = launching.launch(loaded, *sizes, inputs.args, shared_bytes, inputs.symbols, max_steps)
        result = launching.describe(loaded, run)
    outputs.write(EmulationView(result, inputs.changed(loaded)), json=json)
    if save:
        archive.save(inputs.archive(loaded))
    if result.hazards:
        raise typer.Exit(session.CHECK_FAILED)
