"""`ridgeline ladder`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ridgeline import store
from ridgeline.cli import session
from ridgeline.errors import InputError
from ridgeline.kernels import folders
from ridgeline.ladder import devices, problems, starter
from ridgeline.progress import stage
from ridgeline.records import Ladder
from ridgeline.records.ladder import EmulatedLadder
from ridgeline.report.emulated_ladder import text as emulated_ladder_text
from ridgeline.report.ladder import text as ladder_text

KIND = "ladder"


def command(
    op: Annotated[str, typer.Argument(help=f"{problems.names()}.")],
    shape: Annotated[
        str | None, typer.Option(metavar="SIZES", help="Such as MxKxN for matmul.", show_default="the op's own")
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(help="cpu, or cuda: on a GPU, or in the emulator if there is none.", show_default="cpu"),
    ] = None,
    emulate: Annotated[bool, typer.Option("--emulate", help="Count the GPU rungs, even beside a GPU.")] = False,
    threads: Annotated[int | None, typer.Option(min=1, metavar="N", show_default="usable cores")] = None,
    new: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .c, .cu or .py kernel to start from.")
    ] = None,
    mine: Annotated[Path | None, typer.Option(metavar="FILE", help="Score your kernel as one more rung.")] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="The longest that a call of yours may take.")] = 20,
    output: session.ChartOutputs = None,
    json: session.JsonFlag = False,
) -> None:
    """Check and time an op's kernels, from the naive one up, beside PyTorch, NumPy, oneDNN and your own."""
    with session.handling_errors():
        problem = problems.find(op)
        sizes = problems.parse_shape(problem, shape)
        device = devices.choose(problem, device, emulate, new or mine, threads)
        if new:
            if mine or output or json:
                raise InputError("--new only writes a file. Score it afterwards, with --mine.")
            starter.write(problem, new.expanduser(), for_gpu=device != "cpu")
            options = " --device cuda" * (device != "cpu") + f" --mine {shlex.quote(str(new))}"
            session.say("", f"Wrote {new}. Score it with: ridgeline ladder {problem.name}{options}")
            return
        if not 0 < timeout <= 1e6:
            raise InputError(f"--timeout takes a number of seconds above 0, not {timeout:g}.")
        threads = session.threads_here(threads)
        if mine:
            starter.read(mine := mine.expanduser())
            mine = mine.absolute()
        outputs = [path.expanduser() for path in output or ()]
        session.check_outputs(outputs, session.check_chart_destination, inputs=[str(mine)] if mine else [], own=KIND)
        with session.working():
            stage("Importing torch")
            ladder: Ladder | EmulatedLadder
            if device == "cpu":
                from ridgeline.ladder.climb import climb

                ladder, users_output = climb(problem, sizes, threads, mine, timeout)
            else:
                from ridgeline.ladder.gpu import choosing

                ladder, users_output = choosing.climb(problem, shape, device, emulate, mine, timeout)
        session.show_output(users_output)
        if json:
            session.print_json(ladder, KIND)
        else:
            _show(ladder)
        for path in outputs:
            session.save(path, _document(ladder, path.suffix.lower()), own=KIND)
        if (problem.rungs or device != "cpu") and not (json or mine):
            session.say("", f"The rungs' source is in {folders.path(problem.folder)}")
    if failed := [rung for rung in ladder.rungs if rung.failed]:
        raise typer.Exit(session.USER_CODE_RAISED if failed[-1].status == "raised" else session.CHECK_FAILED)


def _show(ladder: Ladder | EmulatedLadder) -> None:
    console = session.console()
    if isinstance(ladder, EmulatedLadder):
        console.print(emulated_ladder_text.render(ladder, console.width))
    else:
        console.print(ladder_text.render(ladder, console.width, plain_ascii=console.options.ascii_only))


def _document(ladder: Ladder | EmulatedLadder, suffix: str) -> bytes:
    if suffix == ".json":
        return store.to_json(ladder)
    from ridgeline.report import charts, html
    from ridgeline.report.emulated_ladder import charts as emulated_ladder_charts
    from ridgeline.report.ladder import charts as ladder_charts

    if suffix not in (".svg", ".png"):
        page = html.ladder_page(ladder) if isinstance(ladder, Ladder) else html.emulated_ladder_page(ladder)
        return page.encode()
    if isinstance(ladder, Ladder):
        chart, subtitle = ladder_charts.rungs(ladder), f"Measured on {ladder.hardware.title}"
    else:
        chart, subtitle = emulated_ladder_charts.rung_counts(ladder), emulated_ladder_text.subtitle(ladder).capitalize()
    return charts.image(chart, suffix, ladder_text.title(ladder), subtitle)
