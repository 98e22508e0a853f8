"""`ridgeline diff`"""

import re
from pathlib import Path
from typing import Annotated

import typer

from ridgeline import overwriting, store
from ridgeline.cli import session
from ridgeline.errors import InputError
from ridgeline.records import Diff
from ridgeline.report.diff import text as diff_text
from ridgeline.roofline import loading
from ridgeline.traces import files

KIND = "diff"
THRESHOLD = 0.05
SUFFIXES = (".html", ".htm", ".md", ".json")


def command(
    old: Annotated[str, typer.Argument(help="A saved profile, a trace, or a folder or archive of per-rank traces.")],
    new: Annotated[str, typer.Argument(help="The one to set against it.")],
    fail_above: Annotated[
        str | None, typer.Option(metavar="5%", help="Exit 1 if a step's time or peak memory grew by more than this.")
    ] = None,
    fail_memory_above: Annotated[
        str | None, typer.Option(metavar="20%", help="A limit of its own for peak memory, or 'never'.")
    ] = None,
    output: Annotated[
        list[Path] | None, typer.Option("--output", "-o", help="Write .html, .md or .json. Repeatable.")
    ] = None,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="Rows and modules to print.")] = 10,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    json: session.JsonFlag = False,
) -> None:
    """Say what got slower or faster between two profiles or traces, and whether it is more than noise."""
    from ridgeline.diffing.comparison import compare  # NumPy is slow to import

    with session.handling_errors():
        threshold = THRESHOLD if fail_above is None else _parse_percent(fail_above, "--fail-above")
        memory_threshold = None if fail_above is None else threshold
        if fail_memory_above is not None:
            is_off = fail_memory_above.strip().lower() == "never"
            memory_threshold = None if is_off else _parse_percent(fail_memory_above, "--fail-memory-above")
        if json and markdown:
            raise InputError("--json and --markdown both print to stdout. Write one of them with -o.")
        outputs = [path.expanduser() for path in output or ()]
        session.check_outputs(outputs, _check_destination, inputs=[old, new], own=KIND)
        with session.working():
            names = files.title(Path(old)), files.title(Path(new))
            diff = compare(loading.load(old), loading.load(new), threshold, names, memory_threshold)
        if fail_memory_above and memory_threshold is not None and (not diff.memory or diff.memory.threshold is None):
            raise InputError(
                "--fail-memory-above needs a peak memory on both sides, from two live profiles or two traces of one "
                "kind of device. A trace has it if it was recorded with profile_memory=True."
            )
        if json:
            session.print_json(diff, KIND)
        elif markdown:
            session.print_bytes(overwriting.sealed(diff_text.markdown(diff, top).encode(), ".md"))
        else:
            session.console().print(diff_text.render(diff, top))
        for path in outputs:
            session.save(path, _document(diff, path.suffix.lower(), top), own=KIND)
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


def _check_destination(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES and not path.is_dir():
        raise InputError(f"Can't tell what to write to {path}. End its name in .html, .md or .json.")
    store.check_writable(path)


def _document(diff: Diff, suffix: str, top: int) -> bytes:
    if suffix == ".json":
        return store.to_json(diff)
    if suffix == ".md":
        return diff_text.markdown(diff, top).encode()
    from ridgeline.report import html

    return html.diff_page(diff).encode()
