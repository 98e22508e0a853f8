"""A profile's rows in the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ridgeline import units
from ridgeline.records import Profile, Row
from ridgeline.report import terminal
from ridgeline.report.profile.text import bound_label
from ridgeline.report.text import plain

BOUND_STYLES = {"compute": "blue", "memory": "yellow", "overhead": "magenta"}
WIDE = 110


def render(profile: Profile, top: int, width: int) -> Iterator[RenderableType]:
    # Rows with no floor rank last, however long they take.
    unranked = [r for r in profile.rows[top:] if r.floor_s is None and r.time_s > 0.02 * profile.wall_s][:4]
    yield _table([*profile.rows[:top], *unranked], width)
    if rest := [row for row in profile.rows[top:] if not any(row is shown for shown in unranked)]:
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
            units.seconds(row.floor_s),
            Text(units.seconds(row.recoverable_s), "bold"),
            Text(plain(bound_label(row)), BOUND_STYLES.get(row.bound or "", "")),
        )
    return table
