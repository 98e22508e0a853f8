"""`ridgeline emulate`"""

from pathlib import Path
from typing import Annotated

import typer

from ridgeline import store
from ridgeline.cli import session
from ridgeline.errors import InputError
from ridgeline.records.emulation import MAX_STEPS, Emulation
from ridgeline.records.profile import check_destination
from ridgeline.report.emulation import text as emulation_text

KIND = "emulation"
SIZES = "X[xY[xZ]]"


def command(
    file: Annotated[Path, typer.Argument(help="A .cu file, host code and all, or a .ptx file.")],
    kernel: Annotated[
        str | None,
        typer.Option("--kernel", "-k", metavar="NAME", help="Such as 'sum<float, 256>'.", show_default="the only one"),
    ] = None,
    grid: Annotated[str | None, typer.Option(metavar=SIZES, help="Blocks in the grid.")] = None,
    block: Annotated[str | None, typer.Option(metavar=SIZES, help="Threads in a block.")] = None,
    arg: Annotated[
        list[str] | None,
        typer.Option(
            metavar="VALUE", help=r"One for each parameter: f32\[1024], i32\[4,8]=arange, x.npy, 1024 or 0.5."
        ),
    ] = None,
    shared_bytes: Annotated[
        int, typer.Option("--shared-bytes", "--shared", min=0, metavar="N", help="Bytes of dynamic shared memory.")
    ] = 0,
    symbol: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Fill a __constant__ or __device__ variable.")
    ] = None,
    arch: Annotated[
        str | None, typer.Option(metavar="SM", help="sm_75, sm_80, sm_86, sm_89 or sm_90.", show_default="sm_80")
    ] = None,
    define: Annotated[list[str] | None, typer.Option("--define", "-D", metavar="NAME[=VALUE]", help="A macro.")] = None,
    include: Annotated[
        list[Path] | None, typer.Option("--include", "-I", metavar="DIR", help="A folder of headers.")
    ] = None,
    max_steps: Annotated[
        int, typer.Option(min=1, metavar="N", help="Instructions before a loop counts as endless.")
    ] = MAX_STEPS,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the arrays, as they end, to a .npz.")] = None,
    output: Annotated[
        list[Path] | None, typer.Option("--output", "-o", help="Write .html or .json. Repeatable.")
    ] = None,
    json: session.JsonFlag = False,
) -> None:
    """Run a CUDA kernel without a GPU, and see each source line's costs and hazards."""
    with session.handling_errors():
        from ridgeline.emulator import arguments, launching, typed
        from ridgeline.emulator.kernel import load

        file, save = file.expanduser(), save and save.expanduser()
        outputs = [path.expanduser() for path in output or ()]
        folders = [folder.expanduser() for folder in include or ()]
        session.check_outputs(outputs, check_destination, inputs=[str(file)], own=KIND)
        session.check_outputs([save] if save else [], _check_archive, inputs=[str(file)])
        sizes = grid and block and (typed.dims(grid, "grid"), typed.dims(block, "block"))
        inputs = typed.Inputs(arg or (), symbol or ())
        with session.working():
            loaded = load(file, kernel, arch, define or (), folders)
            if not sizes:
                wanted = arguments.signature(loaded)
                raise InputError(f"Give --grid and --block, and an --arg for each parameter of {wanted}.")
            run = launching.launch(loaded, *sizes, inputs.args, shared_bytes, inputs.symbols, max_steps)
            result = launching.describe(loaded, run)
        if json:
            session.print_json(result, KIND)
        else:
            console = session.console()
            console.print(emulation_text.render(result, inputs.changed(loaded), console.width))
        for path in outputs:
            session.save(path, _document(result, path.suffix.lower()), own=KIND)
        if save:
            session.save(save, inputs.archive(loaded))
    if result.hazards:
        raise typer.Exit(session.CHECK_FAILED)


def _check_archive(path: Path) -> None:
    if path.suffix.lower() != ".npz":
        raise InputError(f"--save writes NumPy's archive of arrays, so end its name in .npz, not as {path.name}.")
    store.check_writable(path)


def _document(result: Emulation, suffix: str) -> bytes:
    if suffix == ".json":
        return store.to_json(result)
    from ridgeline.report import html

    return html.emulation_page(result).encode()
