"""The terminal, and pieces that its reports share. Every name goes in as Text, so none is read as markup."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from ridgeline.report.text import plain

PIPE_WIDTH = 120


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="replace")  # a terminal that lacks µ still gets its report
    width = None if stream.isatty() or "COLUMNS" in os.environ else PIPE_WIDTH
    return Console(file=stream, width=width, highlight=False, markup=False, emoji=False)


def say(message: str, label: str = "", style: str = "") -> None:
    """On stderr, which leaves stdout to the result."""
    console(stderr=True).print(Text.assemble((label, style), plain(message)), soft_wrap=True)


def print_bytes(data: bytes) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(data)
    sys.stdout.flush()


def table(*, left: Sequence[str] = (), right: Iterable[str | Text] = ()) -> Table:
    """Names on the left, which may wrap, and figures on the right, which may not."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), header_style="dim")
    for name in left:
        made.add_column(name, overflow="fold")
    for header in right:
        made.add_column(header, justify="right", no_wrap=True)
    return made


def figures_and_words() -> Table:
    """A list with no header: a figure, and beside it words that may wrap."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(justify="right", no_wrap=True, style="bold")
    grid.add_column(overflow="fold")
    return grid


def title(name: str, aside: str) -> Text:
    return Text.assemble((plain(name), "bold"), "  ", (plain(aside), "dim"))


def heading(name: str, aside: str = "") -> Text:
    return Text.assemble("\n", (name, "bold"), (f"  {aside}", "dim"))


def note(text: str) -> Text:
    return Text.assemble(("Note: ", "yellow"), plain(text))


@dataclass
class SideBySide:
    """A line is a label and a cell for each header."""

    corner: str
    headers: Sequence[str]
    lines: Sequence[tuple[str, Sequence[str]]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Columns that don't fit go into another table below."""
        if not self.lines:
            yield Text()
            return
        widths = [2 + max(map(len, column)) for column in zip(self.headers, *(c for _, c in self.lines), strict=True)]
        room = options.max_width - min(options.max_width // 3, max(len(label) for label, _ in self.lines) + 1)
        first = 0
        while first < len(widths):
            end = first + max(1, sum(total <= room for total in accumulate(widths[first:])))
            made = table(left=[self.corner], right=map(Text, self.headers[first:end]))
            for label, cells in self.lines:
                made.add_row(Text(label), *map(Text, cells[first:end]))
            yield made
            first = end
