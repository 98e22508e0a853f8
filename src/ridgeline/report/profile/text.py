"""A profile in words, and in the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ridgeline import units
from ridgeline.records import COLLECTIVE, Profile, Row
from ridgeline.report import lessons, terminal
from ridgeline.report.profile import timeline
from ridgeline.report.text import ceilings, plain, settings

BOUND_STYLES = {"compute": "blue", "memory": "yellow", "overhead": "magenta"}
WIDE = 110
UNTRIED = (
    "None of this advice was tried here; ridgeline tune tries fixes. Times at stake are estimates, and can overlap."
)


def subtitle(profile: Profile) -> str:
    return settings(profile.settings, profile.hardware.title if profile.hardware else None)


def timing_basis(profile: Profile) -> str:
    if profile.timelines:
        return "measured under the profiler"
    count, spread = len(profile.samples.times_s), profile.samples.spread
    if count < 2:
        return "measured once"
    return f"measured, median of {count} calls" + (f", spread {units.percent(spread)}" if spread else "")


def cores(profile: Profile) -> str | None:
    if profile.cores_busy is None:
        return None
    threads = profile.hardware and profile.hardware.threads
    return f"{profile.cores_busy:.1f}" + (f" of {threads}" if threads else "")


def bound_label(row: Row) -> str:
    if row.bound == "memory" and row.level:
        return f"memory {row.level}"
    return row.bound or ("network" if row.family == COLLECTIVE else units.UNKNOWN)


def speed(row: Row) -> tuple[float | None, str]:
    """The row's speed, in the unit of whatever bounds it."""
    if not row.time_s or row.bound == "overhead" or not row.bytes:
        return None, ""
    amount, shown = (
        (row.flops, units.flop_rate) if row.flops and row.bound != "memory" else (row.bytes, units.byte_rate)
    )
    return amount / row.time_s, shown(amount / row.time_s)


def parts(rows: Sequence[Row]) -> dict[str, float]:
    """These rows' time, in parts that add up to it."""
    costed = [row for row in rows if row.floor_s is not None]
    return {
        "floor": sum(min(row.time_s, row.floor_s or 0) for row in costed),
        "recoverable": sum(row.recoverable_s or 0 for row in costed),
        "collectives": sum(row.time_s for row in rows if row.family == COLLECTIVE),
        "uncosted": sum(row.time_s for row in rows if row.floor_s is None and row.family != COLLECTIVE),
    }


def measurements(profile: Profile, top: int, width: int) -> Iterator[RenderableType]:
    yield Text(profile.verdict, "bold")
    yield Text(" ".join(_facts(profile)), "dim")
    if profile.timelines:
        yield from timeline.render(profile)
    if top:
        # Rows with no floor rank last, however long they take.
        unranked = [r for r in profile.rows[top:] if r.floor_s is None and r.time_s > 0.02 * profile.wall_s][:4]
        yield Text()
        yield _table([*profile.rows[:top], *unranked], width)
        if rest := [row for row in profile.rows[top:] if not any(row is shown for shown in unranked)]:
            more = units.seconds(sum(row.time_s for row in rest))
            if profile.floor_s is not None:
                more += f", of which {units.seconds(sum(row.recoverable_s or 0 for row in rest))} is recoverable"
            yield Text(f"and {units.plural(len(rest), 'more row')}: {more}", "dim")


def render(profile: Profile, top: int, width: int) -> Iterator[RenderableType]:
    yield terminal.title(profile.name, subtitle(profile))
    yield from measurements(profile, top, width)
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
            yield Text(UNTRIED, "dim")
    yield from map(terminal.note, profile.notes)


def _facts(profile: Profile) -> Iterator[str]:
    yield f"Time: {timing_basis(profile)}."
    if profile.flops is not None:
        yield f"Work: {units.flops(profile.flops)}, {units.size(profile.bytes)}."
    if profile.peak_memory_bytes is not None:
        yield f"Peak memory: {units.size(profile.peak_memory_bytes)}."
    if busy := cores(profile):
        yield f"Cores busy: {busy}."
    if profile.hardware:
        yield f"Ceilings: {ceilings(profile.hardware)}."


def _tail(name: str, width: int) -> str:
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
    room = max(12, (width - 54) // (2 if wide else 1) - 3)
    for row in rows:
        op = Text.assemble(plain(row.label), " ", (row.shape_text, "dim"))
        module = Text(_tail(plain(row.module or ""), room), "cyan")
        table.add_row(
            *((op, module) if wide else (Text("\n").join([op, module] if row.module else [op]),)),
            str(row.calls),
            units.seconds(row.time_s),
            units.seconds(row.floor_s),
            Text(units.seconds(row.recoverable_s), "bold"),
            Text(plain(bound_label(row)), BOUND_STYLES.get(row.bound or "", "")),
        )
    return table
