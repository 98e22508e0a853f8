"""`ridgeline run`"""

from pathlib import Path
from typing import Annotated

import typer

from ridgeline.cli import shared
from ridgeline.errors import InputError

# Everything after the script's name is the script's.
CONTEXT = {"allow_interspersed_args": False}


def command(
    script: Annotated[
        list[str],
        typer.Argument(metavar="SCRIPT [ARGUMENTS]...", help="A script and its own arguments, as for python."),
    ],
    module: Annotated[bool, typer.Option("-m", help="SCRIPT is a module's name, as in python -m.")] = False,
    output: Annotated[list[Path] | None, shared.output("a .html report or a .json profile")] = None,
    step: Annotated[
        str | None,
        typer.Option(
            metavar="WHERE",
            help="What marks a step: a function, FILE:LINE, optimizer, backward, module, or script for none.",
            show_default="found by itself",
        ),
    ] = None,
    skip: Annotated[int, typer.Option(min=0, metavar="N", help="Steps to let pass first.")] = 0,
    steps: Annotated[
        int | None, typer.Option(min=1, max=100_000, metavar="N", help="Steps to time.", show_default="a few seconds'")
    ] = None,
    stop: Annotated[bool, typer.Option("--stop", help="End the script once the report is written.")] = False,
    hardware: shared.Hardware = None,
    top: shared.Top = 8,
    json: Annotated[
        bool, typer.Option("--json", help="Print one JSON document on stdout. The script's goes to stderr.")
    ] = False,
) -> None:
    import os

    from ridgeline.cli.run_reporter import Reporter
    from ridgeline.hardware import choice
    from ridgeline.report.profile import ProfileView
    from ridgeline.report.writing import Outputs
    from ridgeline.watching import launch
    from ridgeline.watching.board import Job
    from ridgeline.watching.naming import NamedStep
    from ridgeline.watching.options import Options

    if not hasattr(os, "fork"):
        raise InputError("ridgeline run needs Linux, macOS or WSL. Here, use ridgeline profile file.py:function.")
    options = Options(script[0], module, script[1:], step, skip, steps, stop)
    name = _check_module(options.target) if module else _check_script(options.target)
    if options.names_code:
        NamedStep(step or "", None if module else Path(options.target)).check()
    try:
        outputs = Outputs(ProfileView.formats, output, inputs=[options.target, hardware])
    except InputError:
        if not ((job := Job.of_launcher()) and job.rank):  # the folder need only be on rank 0's node
            raise
        outputs = Outputs(ProfileView.formats, None)
    descriptors = Reporter(name, outputs, choice.elsewhere(hardware), top, json).start()
    if json:
        os.dup2(2, 1)
    launch.become(options, *descriptors)


def _check_script(target: str) -> str:
    import os

    path = Path(target)
    if not os.path.exists(target):  # noqa: PTH110  # never raises
        hint = "Leave out the interpreter: ridgeline run train.py." if path.name.startswith("python") else ""
        hint = hint or ("For a function, use ridgeline profile." if ".py:" in target else "For a module, use -m.")
        raise InputError(f"There is no script {target}. {hint}")
    if path.is_dir() and not (path / "__main__.py").exists():
        raise InputError(f"{target} is a folder with no __main__.py. Name the script in it.")
    if path.suffix.lower() in (".ipynb", ".sh", ".json"):
        raise InputError(f"{target} isn't a Python script. Name the .py file that runs the model.")
    if not os.access(path, os.R_OK):
        raise InputError(f"Can't read {target}: permission denied.")
    return path.resolve().name


def _check_module(name: str) -> str:
    """Only its top-level package, since finding more would run that."""
    from importlib.machinery import PathFinder
    from importlib.util import find_spec

    package = name.partition(".")[0]
    if not package.isidentifier() and not Path(f"{package}.py").exists():
        raise InputError(f"-m takes a module's name, such as package.train, not {name!r:.60}.")
    if not (PathFinder.find_spec(package, [str(Path.cwd())]) or find_spec(package)):
        raise InputError(f"There is no module named {package}, here or among the installed packages.")
    return name
