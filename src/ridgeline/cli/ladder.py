"""`ridgeline ladder`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ridgeline.cli import session, shared
from ridgeline.cli.shared import option
from ridgeline.errors import InputError
from ridgeline.kernels import folders
from ridgeline.ladder import problems
from ridgeline.progress import stage
from ridgeline.report.terminal import say


def command(
    op: Annotated[str, typer.Argument(help=f"{problems.names()}.")],
    shape: Annotated[str | None, option("SIZES", "Such as MxKxN for matmul.", "the op's own")] = None,
    device: Annotated[
        str | None,
        typer.Option(help="cpu, or cuda: on a GPU, or in the emulator if there is none.", show_default="cpu"),
    ] = None,
    emulate: Annotated[bool, typer.Option("--emulate", help="Count the GPU rungs, even beside a GPU.")] = False,
    threads: shared.Cores = None,
    new: Annotated[Path | None, option("FILE", "Write a .c, .cu or .py kernel to start from.")] = None,
    mine: Annotated[Path | None, option("FILE", "Score your kernel as one more rung.")] = None,
    timeout: Annotated[float, option("SECONDS", "The longest that a call of yours may take.")] = 20,
    output: shared.ChartOutputs = None,
    json: shared.Json = False,
) -> None:
    from ridgeline.ladder import starter
    from ridgeline.records.ladder import EmulatedLadder, Ladder
    from ridgeline.report.emulated_ladder import EmulatedLadderView
    from ridgeline.report.ladder import LadderView
    from ridgeline.report.writing import Outputs

    problem = problems.find(op)
    sizes = problems.parse_shape(problem, shape)
    device = problems.choose_device(problem, device, emulate, new or mine, threads)
    if new:
        if mine or output or json:
            raise InputError("--new only writes a file. Score it afterwards, with --mine.")
        starter.write(problem, new.expanduser(), for_gpu=device != "cpu")
        options = " --device cuda" * (device != "cpu") + f" --mine {shlex.quote(str(new))}"
        say(f"Wrote {new}. Score it with: ridgeline ladder {problem.name}{options}")
        return
    shared.check_seconds("--timeout", timeout)
    threads = shared.threads_here(threads)
    if mine:
        starter.read(mine := mine.expanduser())
        mine = mine.absolute()
    outputs = Outputs(LadderView.formats, output, inputs=[mine])
    with session.working():
        stage("Importing torch")
        ladder: Ladder | EmulatedLadder
        if device == "cpu":
            from ridgeline.ladder.climb import climb

            ladder, users_output = climb(problem, sizes, threads, mine, timeout)
        else:
            from ridgeline.ladder.gpu import choosing

            ladder, users_output = choosing.climb(problem, sizes if shape else None, device, emulate, mine, timeout)
    session.show_output(users_output)
    outputs.write(LadderView(ladder) if isinstance(ladder, Ladder) else EmulatedLadderView(ladder), json=json)
    if (problem.rungs or device != "cpu") and not (json or mine):
        say(f"The rungs' source is in {folders.path(problem.folder)}")
    if failed := [rung for rung in ladder.rungs if rung.failed]:
        raise typer.Exit(session.USER_CODE_RAISED if failed[-1].status == "raised" else session.CHECK_FAILED)
