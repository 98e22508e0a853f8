"""A profile in the terminal. Every name goes in as Text, so none is read as markup."""

from collections.abc import Iterator, Sequence

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from ridgeline import units
from ridgeline.records import Profile, Row
from ridgeline.report import lessons, terminal, text
from ridgeline.report.profile import timeline_text
from ridgeline.report.text import plain

BOUND_STYLES = {"compute": "blue", "memory": "yellow", "overhead": "magenta"}
WIDE = 110


def render(profile: Profile, top: int) -> RenderableType:
    return Group(*_parts(profile, top))


def measurements(profile: Profile, top: int) -> Iterator[RenderableType]:
    yield Text(profile.verdict, "bold")
    yield Text(" ".join(_facts(profile)), "dim")
    if profile.timelines:
        yield from timeline_text.parts(profile)
    if top:
        # Rows with no floor rank last, however long they take.
        unranked = [r for r in profile.rows[top:] if r.floor_s is None and r.time_s > 0.02 * profile.wall_s][:4]
        yield Text()
        yield _Rows([*profile.rows[:top], *unranked])
        if rest := [row for row in profile.rows[top:] if not any(row is shown for shown in unranked)]:
            more = units.seconds(sum(row.time_s for row in rest))
            if profile.floor_s is not None:
                more += f", of which {units.seconds(sum(row.recoverable_s or 0 for row in rest))} is recoverable"
            yield Text(f"and {units.plural(len(rest), 'more row')}: {more}", "dim")


def _parts(profile: Profile, top: int) -> Iterator[RenderableType]:
    yield Text.assemble((plain(profile.name), "bold"), "  ", (plain(text.subtitle(profile)), "dim"))
    yield from measurements(profile, top)
    if profile.findings:
        yield terminal.heading("Findings", "by time at stake")
        findings = Table.grid(padding=(0, 2))
        findings.add_column(justify="right", no_wrap=True, style="bold")
        findings.add_column(overflow="fold")
        for finding in profile.findings:
            body = Text.assemble(
                (plain(finding.title), "bold"),
                f"\n{plain(finding.detail)}\n",
                (plain(finding.advice), "green"),
            )
            if chapter := lessons.explaining(finding):
                body.append(f"\nWhy: ridgeline book {chapter.number}", "dim")
            findings.add_row(units.seconds(finding.at_stake_s), body)
        yield findings
        if lessons.suggest_fixes(profile.findings):
            yield Text(text.UNTRIED, "dim")
    yield from map(terminal.note, profile.notes)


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
        wide = options.max_width >= WIDE and any(row.module for row in self._rows)
        table = terminal.table(left=["op" if wide else "op and module"])
        if wide:
            table.add_column("module", no_wrap=True)
        for header in ("calls", "time", "floor", "recoverable"):
            table.add_column(header, justify="right", no_wrap=True)
        table.add_column("bound", no_wrap=True)
        room = max(12, (options.max_width - 54) // (2 if wide else 1) - 3)
        for row in self._rows:
            op = Text.assemble(plain(row.label), " ", (row.shape_text, "dim"))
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
