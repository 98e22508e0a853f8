"""A diff in the terminal, and as Markdown for a pull request."""

import re
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from ridgeline import units
from ridgeline.records import Change, Diff
from ridgeline.records.diff import Run
from ridgeline.report import terminal
from ridgeline.report.text import plain

STYLES = {"slower": "red", "appeared": "red", "faster": "green", "vanished": "green", "too noisy": "yellow"}
FIGURES = ("old", "new", "change", "")
NO_CHANGE = "No row or module changed by more than its noise."
DRIFT_IS_OUT = (
    "Times are each layer's best step, or in a GPU's trace its median. Changes leave out the machine's drift."
)


def describe(run: Run) -> str:
    return ", ".join(filter(None, (run.name, run.hardware, units.plural(run.samples, "sample"))))


def status(change: Change) -> str:
    """A row can move a long way, and still by no more than its noise."""
    return "within noise" if change.status == "unchanged" else change.status


def cells(change: Change) -> tuple[str, str, str, str]:
    old, new = ("-" if time_s is None else units.seconds(time_s) for time_s in (change.old_s, change.new_s))
    excess = ("+" if change.excess_s > 0 else "") + units.seconds(change.excess_s)
    return old, new, excess, change.status if change.relative is None else units.change(change.relative)


def _sections(diff: Diff, top: int) -> Iterator[tuple[str, Sequence[Change], str]]:
    """A title, the largest changes, and a line for the rest."""
    for noun, changes in (("module", diff.modules), ("row", [row for row in diff.rows if row.status != "unchanged"])):
        rest = changes[top:]
        total = units.seconds(sum(change.excess_s for change in rest))
        if changes and top:
            yield noun, changes[:top], f"and {units.plural(len(rest), f'more {noun}')}: {total} in all" if rest else ""


def render(diff: Diff, top: int) -> Iterator[RenderableType]:
    yield Text(plain(f"old  {describe(diff.old)}"), "dim")
    yield Text(plain(f"new  {describe(diff.new)}"), "dim")
    yield Text(diff.summary, f"bold {STYLES.get(diff.verdict, '')}")
    yield from map(Text, diff.details)
    if diff.memory:
        yield Text(diff.memory.summary, "bold red" if diff.memory.exceeded else "")
    sections = list(_sections(diff, top))
    for noun, changes, rest in sections:
        table = terminal.table(left=["module"] if noun == "module" else ["op", "module"], right=FIGURES)
        for change in changes:
            old, new, excess, relative = cells(change)
            names = [Text(plain(change.label))] * (noun == "row") + [Text(plain(change.module or ""), "cyan")]
            table.add_row(*names, old, new, *(Text(cell, STYLES[change.status]) for cell in (excess, relative)))
        yield Group(Text(), table, *([Text(rest, "dim")] if rest else []))
    if top:
        yield Text(DRIFT_IS_OUT if sections else NO_CHANGE, "dim")
    yield from map(terminal.note, diff.notes)


def _code(text: str | None) -> str:
    """Inside a code span, a name can be no markup, link or mention. Only a bar still ends the cell."""
    if not text:
        return ""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    escaped = re.sub(r"(\\*)\|", r"\1\1\\|", plain(text))
    return f"{fence} {escaped} {fence}" if "`" in text else f"{fence}{escaped}{fence}"


def markdown(diff: Diff, top: int) -> str:
    lines = ["### Ridgeline diff", "", diff.summary, ""]
    if diff.memory:
        lines += [f"**{diff.memory.summary}**" if diff.memory.exceeded else diff.memory.summary, ""]
    lines += [f"- {detail}" for detail in diff.details]
    lines += [f"- Old: {_code(describe(diff.old))}", f"- New: {_code(describe(diff.new))}", ""]
    sections = list(_sections(diff, top))
    for noun, changes, rest in sections:
        headers = ["Module"] if noun == "module" else ["Op", "Module"]
        lines += [f"| {' | '.join(headers)} | Old | New | Change | |", "|---" * len(headers) + "|--:" * 4 + "|"]
        for change in changes:
            names = [_code(change.label)] * (noun == "row") + [_code(change.module)]
            lines.append(f"| {' | '.join((*names, *cells(change)))} |")
        lines += ["", f"…{rest}.", ""] if rest else [""]
    lines += [DRIFT_IS_OUT if sections else NO_CHANGE, ""]
    for note in diff.notes:  # what follows a note's colon can quote a user's settings or files
        said, *quoted = re.split("(?:(?<=differ: )|(?<=work tree: ))", note, maxsplit=1)
        lines += [f"> {said}{_code(''.join(quoted).rstrip('.'))}", ""]
    return "\n".join(lines)
