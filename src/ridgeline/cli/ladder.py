"""`ridgeline ladder`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ridgeline import store, units
from ridgeline.cli import session
from ridgeline.errors import InputError
from ridgeline.ladder import problems, starter
from ridgeline.progress import stage
from ridgeline.records import Ladder
from ridgeline.report import ladder_text

OPS = units.listing(list(problems.PROBLEMS), "or", most=20)


def command(
    op: Annotated[str, typer.Argument(help=f"{OPS}.")],
    shape: Annotated[
        str | None, typer.Option(metavar="SIZES", help="Such as MxKxN for matmul.", show_default="the op's own")
    ] = None,
    threads: Annotated[int | None, typer.Option(min=1, metavar="N", show_default="usable cores")] = None,
    new: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a .c or .py kernel to start from.")] = None,
    mine: Annotated[Path | None, typer.Option(metavar="FILE", help="Score your kernel as one more rung.")] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="The longest that a call of yours may take.")] = 20,
    output: session.ChartOutputs = None,
    json: session.JsonFlag = False,
) -> None:
    """Check and time an op's kernels, from the naive one up, beside PyTorch, NumPy, oneDNN and your own."""
    with session.handling_errors():
        problem = problems.find(op)
        sizes = problems.parse_shape(problem, shape)
        if new:
            if mine or output or json:
                raise InputError("--new only writes a file. Score it afterwards, with --mine.")
            starter.write(problem, new.expanduser())
            session.say(
                "", f"Wrote {new}. Score it with: ridgeline ladder {problem.name} --mine {shlex.quote(str(new))}"
            )
            return
        if not 0 < timeout <= 1e6:
            raise InputError(f"--timeout takes a number of seconds above 0, not {timeout:g}.")
        threads = session.threads_here(threads)
        if mine:
            starter.read(mine := mine.expanduser())
        outputs = [path.expanduser() for path in output or ()]
        session.check_outputs(outputs, session.check_chart_destination, inputs=[str(mine)] if mine else [])
        with session.working():
            stage("Importing torch")
            from ridgeline.ladder.climb import climb

            ladder, users_output = climb(problem, sizes, threads, mine and mine.absolute(), timeout)
        session.show_output(users_output)
        if json:
            session.print_json(ladder)
        else:
            console = session.console()
            console.print(ladder_text.render(ladder, console.width, plain_ascii=console.options.ascii_only))
        for path in outputs:
            session.save(path, _document(ladder, path.suffix.lower()))
        if problem.lessons and not (json or mine):
            session.say("", f"The rungs' source is in {(problems.OPS / problem.lessons[0].source).parent}")
    if failed := [rung for rung in ladder.rungs if rung.failed]:
        raise typer.Exit(session.USER_CODE_RAISED if failed[-1].status == "raised" else session.CHECK_FAILED)


def _document(ladder: Ladder, suffix: str) -> bytes:
    if suffix == ".json":
        return store.to_json(ladder)
    from ridgeline.report import charts, html  # altair is slow to import

    if suffix in (".svg", ".png"):
        return charts.image(
            charts.rungs(ladder), suffix, ladder_text.title(ladder), f"Measured on {ladder.hardware.title}"
        )
    return html.ladder_page(ladder).encode()
