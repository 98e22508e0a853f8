"""`ridgeline diff`"""

import re
from pathlib import Path
from typing import Annotated

import typer

from ridgeline.cli import session, shared
from ridgeline.errors import InputError

THRESHOLD = 0.05


def command(
    old: Annotated[str, typer.Argument(help="A saved profile, a trace, or a folder or archive of per-rank traces.")],
    new: Annotated[str, typer.Argument(help="The one to set against it.")],
    fail_above: Annotated[
        str | None, typer.Option(metavar="5%", help="Exit 1 if a step's time or peak memory grew by more than this.")
    ] = None,
    fail_memory_above: Annotated[
        str | None, typer.Option(metavar="20%", help="A limit of its own for peak memory, or 'never'.")
    ] = None,
    output: Annotated[list[Path] | None, shared.output(".html, .md or .json")] = None,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="Rows and modules to print.")] = 10,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    json: shared.Json = False,
) -> None:
    from ridgeline.diffing.comparison import compare
    from ridgeline.report.diff import DiffView
    from ridgeline.report.writing import Outputs
    from ridgeline.roofline import loading
    from ridgeline.traces import files

    threshold = THRESHOLD if fail_above is None else _parse_percent(fail_above, "--fail-above")
    memory_threshold = None if fail_above is None else threshold
    if fail_memory_above is not None:
        is_off = fail_memory_above.strip().lower() == "never"
        memory_threshold = None if is_off else _parse_percent(fail_memory_above, "--fail-memory-above")
    if json and markdown:
        raise InputError("--json and --markdown both print to stdout. Write one of them with -o.")
    outputs = Outputs(DiffView.formats, output, inputs=[old, new])
    with session.working():
        names = files.title(Path(old)), files.title(Path(new))
        diff = compare(loading.load(old), loading.load(new), threshold, names, memory_threshold)
    if fail_memory_above and memory_threshold is not None and (not diff.memory or diff.memory.threshold is None):
        raise InputError(
            "--fail-memory-above needs a peak memory on both sides, from two live profiles or two traces of one "
            "kind of device. A trace has it if it was recorded with profile_memory=True."
        )
    outputs.write(DiffView(diff, top), json=json, markdown=markdown)
    if (fail_above is not None and diff.verdict == "slower") or (diff.memory and diff.memory.exceeded):
        raise typer.Exit(session.CHECK_FAILED)


def _parse_percent(text: str, option: str) -> float:
    match = re.fullmatch(r"\s*\+?(\d{1,6}(?:[.,]\d+)?|\.\d+)\s*(%?)\s*", text)
    if not match:
        raise InputError(f"{option} takes a percentage, such as 5%, not {text!r:.40}.")
    value = float(match[1].replace(",", "."))
    if not match[2] and 0 < value < 2 and value != 1:
        raise InputError(f"{option} {text} could be a percentage, a fraction or a ratio. Write it with %, as in 5%.")
    return value / 100
