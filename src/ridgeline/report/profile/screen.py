"""A profile in the terminal: the answer, then its causes, then the detail. `top` sizes every list."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from rich.console import RenderableType
from rich.text import Text

from ridgeline import units
from ridgeline.records import Finding, Profile
from ridgeline.report import lessons, terminal
from ridgeline.report.profile import memory, op_table, source, text, timeline
from ridgeline.report.text import ceilings, plain

# A phase has a pattern as well as a colour, so the bar still reads in a log file. The second is for ASCII.
PHASE_MARKS = {
    "data": ("red", "▒", "%"),
    "forward": ("blue", "█", "#"),
    "backward": ("magenta", "▓", "="),
    "optimizer": ("green", "▚", "+"),
    "other": ("bright_black", "░", "."),
}
MAX_BAR_WIDTH = 100
MIN_FINDINGS_IN_FULL, PREFILL_FINDINGS_IN_FULL = 3, 1


def render(profile: Profile, top: int, width: int, plain_ascii: bool) -> Iterator[RenderableType]:
    yield terminal.title(profile.name, text.subtitle(profile))
    yield Text(profile.verdict, "bold")
    if said := text.scope(profile):
        yield Text(said)
    yield from map(terminal.note, text.caveats(profile))
    quoted = [f"{rate} {name}/s" for name, rate in text.rates(profile)]
    if len(quoted) > 1 and profile.throughput and profile.throughput.ranks > 1:
        quoted[-1] += f" over {profile.throughput.ranks} ranks"
    if mfu := text.mfu(profile):
        quoted.append(f"{mfu} model FLOP utilisation")
    if quoted:
        yield _flowed([Text(figure) for figure in quoted], width)
    if said := text.generation(profile):
        yield Text(said)
    yield _facts(profile)
    yield from _phases(profile, width, plain_ascii)
    if profile.findings:
        yield terminal.heading("Findings", "by what is at stake" + f", {text.sums(profile)}" * bool(text.sums(profile)))
        in_full = max(MIN_FINDINGS_IN_FULL, top // 3)
        yield _findings(profile, in_full, width)
        if not all(map(text.is_about_memory, profile.findings[in_full:])):
            yield Text("A larger --top, or the HTML report, gives every finding in full.", "dim")
        if chapters := lessons.behind(profile.findings[:in_full]):
            numbers = units.listing([str(chapter.number) for chapter in chapters], "or")
            yield Text(f"For the reasons behind these, run: ridgeline book {numbers}", "dim")
        if lessons.suggest_fixes(profile.findings):
            yield Text(text.UNTRIED, "dim")
    if profile.timelines:
        yield from timeline.render(profile)
    yield from source.render_lines(profile, (top + 1) // 2, width)
    yield from source.render_chores(profile, (top + 2) // 3)
    yield from memory.render(profile, (top + 3) // 4)
    if top and profile.rows:
        yield terminal.heading("Ops", "by recoverable time, or by time where no floor is known")
        yield from op_table.render(profile, top, width)
        if said := text.by_role(profile):
            yield Text(said, "dim")
    if profile.prefill:
        yield from _prefill(profile.prefill, top, width)
    if profile.run:
        yield Text.assemble("\n", text.run_summary(profile.run))
    yield from map(terminal.note, profile.hints)


def measurements(profile: Profile, top: int, width: int) -> Iterator[RenderableType]:
    """The verdict and the rows alone, for another record's report."""
    yield Text(profile.verdict, "bold")
    yield _facts(profile)
    yield Text()
    yield from op_table.render(profile, top, width)


def _facts(profile: Profile) -> Text:
    facts = [plain(text.what_a_step_is(profile.run))] if profile.run else []
    facts.append(f"Time: {text.timing_basis(profile)}.")
    if profile.flops is not None:
        facts.append(f"Work: {units.flops(profile.flops)}, {units.size(profile.bytes)}.")
    if profile.peak_memory_bytes is not None:
        facts.append(f"Peak memory: {units.size(profile.peak_memory_bytes)}.")
    if busy := text.cores(profile):
        facts.append(f"Cores busy: {busy}.")
    if profile.hardware:
        facts.append(f"Ceilings: {ceilings(profile.hardware)}.")
    return Text(" ".join(facts), "dim")


def _flowed(items: Sequence[Text], width: int) -> Text:
    """Side by side, with lines broken only between items."""
    lines = [items[0].copy()]
    for item in items[1:]:
        if lines[-1].cell_len + 3 + item.cell_len <= width:
            lines[-1].append("   ").append_text(item)
        else:
            lines.append(item.copy())
    return Text("\n").join(lines)


def _phases(profile: Profile, width: int, plain_ascii: bool) -> Iterator[RenderableType]:
    phases = text.phase_shares(profile)
    if len(phases) < 2:
        return
    ends = [round(min(width, MAX_BAR_WIDTH) * end) for end in accumulate((part.share for part in phases), initial=0.0)]
    bar, key = Text("\n"), []
    for part, (start, end) in zip(phases, pairwise(ends), strict=True):
        style, *patterns = PHASE_MARKS[part.name]
        bar.append(patterns[plain_ascii] * (end - start), style)
        figures = f" {part.name} {units.seconds(part.amount)}"
        key.append(Text.assemble((patterns[plain_ascii], style), figures, (f" {units.percent(part.share)}", "dim")))
    yield bar
    yield _flowed(key, width)


def _findings(profile: Profile, in_full: int, width: int) -> RenderableType:
    """Those past the first few get only their titles. One about memory can end a run, so it is never cut."""
    grid = terminal.figures_and_words()
    for position, finding in enumerate(profile.findings):
        if position < in_full or text.is_about_memory(finding):
            body = _in_full(profile, finding, max(12, width - source.FIGURE_WIDTH))
        else:
            body = Text(plain(finding.title))
            if (place := text.place(finding.file, finding.line)) not in body.plain:
                body.append(f"  {place}", "cyan")
        grid.add_row(text.stake(finding), body)
    return grid


def _in_full(profile: Profile, finding: Finding, room: int) -> Text:
    lines = [Text(plain(finding.title), "bold")]
    if finding.file:
        lines.append(source.located(profile, finding.file, finding.line, room))
    return Text("\n").join([*lines, Text(plain(finding.detail)), Text(plain(finding.advice), "green")])


def _prefill(prefill: Profile, top: int, width: int) -> Iterator[RenderableType]:
    yield terminal.heading("Prefill", "the prompt's pass")
    yield Text(prefill.verdict_on("a prefill"), "bold")
    yield _findings(prefill, max(PREFILL_FINDINGS_IN_FULL, top // 8), width)
    if top and prefill.rows:
        yield Text()
        yield from op_table.render(prefill, (top + 3) // 4, width)
