"""A training run in the terminal, and the wording that its page shares."""

import math
import shlex
import statistics
from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec
from rich.console import RenderableType
from rich.text import Text

from ridgeline import units
from ridgeline.records.training import Training
from ridgeline.report import terminal
from ridgeline.report.profile import screen as profile_screen
from ridgeline.report.text import plain

PLOT_ROWS, PLOT_COLUMNS, TOP_ROWS = 12, 72, 10


def binned(losses: Sequence[float], most: int) -> list[tuple[float, float]]:
    """At most that many points of (step, loss), each the mean of a run of steps."""
    count = min(most, len(losses))
    edges = [i * len(losses) // count for i in range(count + 1)]
    return [((first + end - 1) / 2, statistics.fmean(losses[first:end])) for first, end in pairwise(edges)]


def subtitle(run: Training) -> str:
    settings = run.settings
    parts = [units.plural(run.parameters, "parameter"), f"batch {settings.batch}", f"seq {settings.seq}"]
    parts += [f"accumulated {settings.accumulate} times"] * (settings.accumulate > 1)
    parts += [f"{run.ranks} ranks"] * (run.ranks > 1)
    return " · ".join([*parts, units.listing(settings.data, most=2) if settings.data else "the built-in text"])


def verdict(run: Training) -> str:
    text = f"In {units.plural(len(run.losses), 'step')} the loss went from {run.losses[0]:.3f} to {run.losses[-1]:.3f}"
    if len(run.losses) == 1:
        text = f"The loss before the only update was {run.losses[0]:.3f}"
    if len(run.validation) > 1:
        first, last = run.validation[0], run.validation[-1]
        text += f", and the validation loss went from {first.loss:.3f} to {last.loss:.3f}"
        text += f" at step {last.step:,}" * (last.step < len(run.losses))
    return text + "."


def options(run: Training) -> str:
    """As they would be typed."""
    words = []
    for name, value in msgspec.structs.asdict(run.settings).items():
        for each in value if isinstance(value, list) else [] if value in (None, "") else [value]:
            words += ["--" + name.replace("_", "-"), str(each)]
    return shlex.join(words)


def pace(tokens_per_s: float, peak_share: float | None) -> str:
    return f"{units.token_rate(tokens_per_s)} tokens/s, {units.percent(peak_share)} of the fp32 peak"


def _plot(run: Training, width: int, plain_ascii: bool) -> Iterator[Text]:
    columns, steps = max(10, min(PLOT_COLUMNS, width - 10)), len(run.losses)
    dot, ring, axis, floor = "*o|-" if plain_ascii else "•◆│─"
    marks = [(step, loss, dot, "blue") for step, loss in binned(run.losses, columns)]
    marks += [(each.step, each.loss, ring, "yellow") for each in run.validation]
    low, high = min(mark[1] for mark in marks), max(mark[1] for mark in marks)
    grid = [[(" ", "")] * columns for _ in range(PLOT_ROWS)]
    for step, loss, symbol, style in marks:
        row = round((high - loss) / (high - low or 1) * (PLOT_ROWS - 1))
        grid[row][min(columns - 1, math.floor(step / steps * columns))] = symbol, style
    key = [(f"  {dot} training", "blue")] + [(f"  {ring} validation", "yellow")] * bool(run.validation)
    yield Text.assemble("\n", ("Loss", "bold"), *key)
    for row, cells in enumerate(grid):
        label = (
            f"{high - row * (high - low) / (PLOT_ROWS - 1):.4g}" if row in (0, PLOT_ROWS // 2, PLOT_ROWS - 1) else ""
        )
        line = Text.assemble((f"{label:>7} {axis}", "dim"), *cells)
        line.rstrip()
        yield line
    yield Text(f"{'':9}{floor * columns}\n{'':9}0{units.plural(steps, 'step'):>{columns - 1}}", "dim")


def render(run: Training, width: int, plain_ascii: bool) -> Iterator[RenderableType]:
    detail = subtitle(run).replace(" · ", ", ") if plain_ascii else subtitle(run)
    yield Text.assemble("\n", terminal.title(run.name, detail))
    yield Text(verdict(run), "bold")
    if run.tokens_per_s:
        yield Text(f"{pace(run.tokens_per_s, run.peak_share)}.")
    if len(run.losses) > 1:
        yield from _plot(run, width, plain_ascii)
    if run.samples:
        last = run.samples[-1]
        yield terminal.heading("Sampled text", f"after step {last.step:,}")
        yield from (Text(f"  {plain(line)}", "cyan") for line in (last.prompt + last.text).expandtabs(4).split("\n"))
    if run.profile:
        yield terminal.heading("The step, kernel by kernel", "on the first rank" * (run.ranks > 1))
        yield from profile_screen.measurements(run.profile, TOP_ROWS, width)
    yield from map(terminal.note, [*run.notes, *(run.profile.notes if run.profile else ())])
