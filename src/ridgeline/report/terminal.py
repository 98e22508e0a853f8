"""Pieces that the terminal reports share. Every name goes in as Text, so none is read as markup."""

from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from ridgeline.report.text import plain


def table(*, left: Sequence[str] = (), right: Sequence[str] = ()) -> Table:
    """Names on the left, which may wrap, and figures on the right, which may not."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), header_style="dim")
    for header in left:
        made.add_column(header, overflow="fold")
    for header in right:
        made.add_column(header, justify="right", no_wrap=True)
    return made


def heading(title: str, aside: str = "") -> Text:
    return Text.assemble("\n", (title, "bold"), (f"  {aside}", "dim"))


def note(text: str) -> Text:
    return Text.assemble(("Note: ", "yellow"), plain(text))
