"""A profile in the terminal. Every name goes in as Text, so none is read as markup."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from ridgeline import units
from ridgeline.records import Profile, Row
from ridgeline.report import text
from ridgeline.report.text import plain

BOUND_STYLES = {"compute": "blue", "memory": "yellow", "overhead": "magenta"}
WIDE = 110


def render(profile: Profile, top: int) -> RenderableType:
    return Group(*_parts(profile, top))


def _parts(profile: Profile, top: int) -> Iterator[RenderableType]:
    yield Text.assemble((plain(profile.name), "bold"), "  ", (plain(text.subtitle(profile)), "dim"))
    yield Text(profile.verdict, "bold")
    yield Text(" ".join(_facts(profile)), "dim")
    if top:
        yield Text()
        yield _Rows(profile.rows[:top])
        if rest := profile.rows[top:]:
            time_s, recoverable_s = sum(r.time_s for r in rest), sum(r.recoverable_s or 0 for r in rest)
            more = f"{units.seconds(time_s)}, of which {units.seconds(recoverable_s)} is recoverable"
            yield Text(f"and {units.plural(len(rest), 'more row')}: {more}", "dim")
    if profile.findings:
        yield Text()
        yield Text.assemble(("Findings", "bold"), ("  by time at stake", "dim"))
        findings = Table.grid(padding=(0, 2))
        findings.add_column(justify="right", no_wrap=True, style="bold")
        findings.add_column(overflow="fold")
        for finding in profile.findings:
            body = Text.assemble(
                (plain(finding.title), "bold"),
                f"\n{plain(finding.detail)}\n",
                (plain(finding.advice), "green"),
            )
            findings.add_row(units.seconds(finding.at_stake_s), body)
        yield findings
        yield Text(text.UNTRIED, "dim")
    for note in profile.notes:
        yield Text.assemble(("Note: ", "yellow"), plain(note))


def _facts(profile: Profile) -> Iterator[str]:
    yield f"Time: {text.timing_basis(profile)}."
    if profile.flops is not None:
        yield f"Work: {units.flops(profile.flops)}, {units.size(profile.bytes)}."
    if profile.peak_memory_bytes is not None:
        yield f"Peak memory: {units.size(profile.peak_memory_bytes)}."
    if cores := text.cores(profile):
        yield f"Cores busy: {cores}."
    if profile.hardware:
        yield f"Ceilings: {text.ceilings(profile.hardware)}."


def _tail(name: str, width: int) -> str:
    """The end of a module's path says the most."""
    return name if len(name) <= width else "…" + name[1 - width :]


class _Rows:
    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        wide = options.max_width >= WIDE
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), header_style="dim")
        table.add_column("op and module" if not wide else "op", overflow="fold")
        if wide:
            table.add_column("module", no_wrap=True)
        for header in ("calls", "time", "floor", "recoverable"):
            table.add_column(header, justify="right", no_wrap=True)
        table.add_column("bound", no_wrap=True)
        room = max(12, (options.max_width - 54) // (2 if wide else 1) - 3)
        for row in self._rows:
            op = Text.assemble(plain(row.label)[:200], " ", (row.shape_text, "dim"))
            module = Text(_tail(plain(row.module or ""), room), "cyan")
            table.add_row(
                *((op, module) if wide else (Text("\n").join([op, module] if row.module else [op]),)),
                str(row.calls),
                units.seconds(row.time_s),
                units.seconds(row.floor_s),
                Text(units.seconds(row.recoverable_s), "bold"),
                Text(plain(text.bound_label(row)), BOUND_STYLES.get(row.bound or "", "")),
            )
        yield table
