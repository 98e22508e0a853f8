"""A profile's rows in the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ridgeline import units
from ridgeline.records import Profile, Row
from ridgeline.report import terminal
from ridgeline.report.profile.text import INFERRED, bound_label, floor
from ridgeline.report.text import plain

BOUND_STYLES = {"compute": "blue", "memory": "yellow", "overhead": "magenta"}
WIDE = 110


def render(profile: Profile, top: int, width: int) -> Iterator[RenderableType]:
    rows = sorted(profile.rows, key=lambda row: row.costliness_s, reverse=True)  # a stored one's order may differ
    yield _table(rows[:top], width)
    if any(row.inferred for row in rows[:top]):
        yield Text(f"{INFERRED} marks a floor that is inferred", "dim")
    if rest := rows[top:]:
        more = units.seconds(sum(row.time_s for row in rest))
        if profile.floor_s is not None:
            more += f", of which {units.seconds(sum(row.recoverable_s or 0 for row in rest))} is recoverable"
        yield Text(f"and {units.plural(len(rest), 'more row')}: {more}", "dim")


def tail(name: str, width: int) -> str:
    """The end of a module's path says the most."""
    return name if len(name) <= width else "…" + name[1 - width :]


def _table(rows: Sequence[Row], width: int) -> Table:
    wide = width >= WIDE and any(row.module for row in rows)
    table = terminal.table(left=["op" if wide else "op and module"])
    if wide:
        table.add_column("module", no_wrap=True)
    for header in ("calls", "time", "floor", "recoverable"):
        table.add_column(header, justify="right", no_wrap=True)
    table.add_column("bound", no_wrap=True)
    room = max(12, (width - 54) // 2 - 3 if wide else width - 52)
    for row in rows:
        op = Text.assemble(plain(row.label), " ", (row.shape_text, "dim"))
        module = Text(tail(plain(row.module or ""), room), "cyan")
        table.add_row(
            *((op, module) if wide else (Text("  ").join([op, module] if row.module else [op]),)),
            str(row.calls),
            units.seconds(row.time_s),
            floor(row),
            Text(units.seconds(row.recoverable_s), "bold"),
            Text(plain(bound_label(row)), BOUND_STYLES.get(row.bound or "", "")),
        )
    return table
