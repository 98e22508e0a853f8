"""`ridgeline diff`"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ridgeline.cli import session, shared
from ridgeline.errors import InputError
from ridgeline.report.terminal import say

if TYPE_CHECKING:
    from ridgeline.records import Diff

THRESHOLD = 0.05
BUDGET_S = 45.0


def command(
    old: Annotated[
        str, typer.Argument(help="file.py:function, a saved profile, a trace, or a folder or archive of traces.")
    ],
    new: Annotated[str | None, typer.Argument(help="The one to set against it. Leave it out with --against.")] = None,
    against: Annotated[
        str | None, typer.Option(metavar="REF", help="Set file.py:function in the work tree against this git commit's.")
    ] = None,
    fail_above: Annotated[
        str | None, typer.Option(metavar="5%", help="Exit 1 if a step's time or peak memory grew by more than this.")
    ] = None,
    fail_memory_above: Annotated[
        str | None, typer.Option(metavar="20%", help="A limit of its own for peak memory, or 'never'.")
    ] = None,
    output: Annotated[list[Path] | None, shared.output(".html, .md or .json")] = None,
    budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Give up on a surer answer after this.", show_default=f"{BUDGET_S:g}"),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Stop a side that hangs.", show_default="600 to start, 60 a turn"),
    ] = None,
    mode: shared.Mode = None,
    batch: shared.Batch = None,
    seq: shared.Seq = None,
    dtype: shared.Dtype = None,
    device: shared.Device = None,
    threads: shared.Threads = None,
    compile: Annotated[bool, typer.Option("--compile", help="Run both through torch.compile.")] = False,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="Rows and modules to print.")] = 10,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    json: shared.Json = False,
) -> None:
    from ridgeline.report.diff import DiffView
    from ridgeline.report.writing import Outputs
    from ridgeline.workloads.options import Options
    from ridgeline.workloads.targets import as_script

    threshold = THRESHOLD if fail_above is None else _parse_percent(fail_above, "--fail-above")
    memory_threshold = None if fail_above is None else threshold
    if fail_memory_above is not None:
        is_off = fail_memory_above.strip().lower() == "never"
        memory_threshold = None if is_off else _parse_percent(fail_memory_above, "--fail-memory-above")
    if json and markdown:
        raise InputError("--json and --markdown both print to stdout. Write one of them with -o.")
    for option, seconds in (("--budget", budget), ("--timeout", timeout)):
        if seconds is not None:
            shared.check_seconds(option, seconds)
    options = Options(batch, seq, dtype, device, mode, compile).parsed()
    _check_sides(old, new, against)
    outputs = Outputs(DiffView.formats, output, inputs=[old, new])
    if new and not as_script(new):
        if options != Options() or threads or budget or timeout:
            raise InputError(f"{old} and {new} have already run, so options for running them don't apply.")
        diff = _of_saved(old, new, threshold, memory_threshold)
    else:
        from ridgeline.abtest.comparing import Request, compare
        from ridgeline.abtest.side import SideFailed

        request = Request(options, threads, timeout, budget or BUDGET_S, threshold, memory_threshold)
        try:
            with session.working():
                diff = compare(old, new, against, request)
        except SideFailed as failure:
            session.show_output(failure.output)
            say(str(failure), "Error: ", "bold red")
            raise typer.Exit(session.USER_CODE_RAISED) from None
    if fail_memory_above and memory_threshold is not None and (not diff.memory or diff.memory.threshold is None):
        raise InputError(
            "--fail-memory-above needs a peak memory on both sides, from two live profiles or two traces of one "
            "kind of device. A trace has it if it was recorded with profile_memory=True."
        )
    outputs.write(DiffView(diff, top), json=json, markdown=markdown)
    if (fail_above is not None and diff.verdict == "slower") or (diff.memory and diff.memory.exceeded):
        raise typer.Exit(session.CHECK_FAILED)


def _check_sides(old: str, new: str | None, against: str | None) -> None:
    from ridgeline.workloads.targets import as_script

    if against is not None and new is not None:
        raise InputError("--against takes the place of one side. Name one file.py:function, or leave it out.")
    if against is not None and not as_script(old):
        raise InputError(f"--against runs a commit's code, so it needs file.py:function, not {old}.")
    if against is None and not new:
        raise InputError("Name two things to compare, or file.py:function and --against with a git ref.")
    if new and bool(as_script(old)) != bool(as_script(new)):
        live, saved = (old, new) if as_script(old) else (new, old)
        raise InputError(
            f"{live} is live code, and {saved} isn't, so they can't take turns. Name file.py:function on both sides, "
            f"or save a profile first: ridgeline profile {live} -o FILE.json"
        )


def _of_saved(old: str, new: str, threshold: float, memory_threshold: float | None) -> "Diff":
    from ridgeline.diffing.comparison import compare
    from ridgeline.roofline import loading
    from ridgeline.traces import files

    with session.working():
        names = files.titles(Path(old), Path(new))
        return compare(loading.load(old), loading.load(new), threshold, names, memory_threshold)


def _parse_percent(text: str, option: str) -> float:
    match = re.fullmatch(r"\s*\+?(\d{1,6}(?:[.,]\d+)?|\.\d+)\s*(%?)\s*", text)
    if not match:
        raise InputError(f"{option} takes a percentage, such as 5%, not {text!r:.40}.")
    value = float(match[1].replace(",", "."))
    if not match[2] and 0 < value < 2 and value != 1:
        raise InputError(f"{option} {text} could be a percentage, a fraction or a ratio. Write it with %, as in 5%.")
    return value / 100
