"""The user's own lines, and what Python did between ops, in words and in the terminal."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import RenderableType
from rich.text import Text

from ridgeline import units
from ridgeline.grouping import grouped
from ridgeline.records import Profile
from ridgeline.records.source import Activity, Line, Task
from ridgeline.report import terminal
from ridgeline.report.profile import op_table, text
from ridgeline.report.text import plain

WORTH_A_LINE = 0.005  # of the step
RESOLUTION_S = 1e-6
FIGURE_WIDTH = 9
TASKS: dict[Task, str] = {
    "loader": "loading data",
    "dispatch": "dispatching ops",
    "queue": "the GPU yet to start a kernel that is launched",
    "python": "your own Python",
    "library": "library code",
}


class Chore(NamedTuple):
    """All the time between ops that went on one task, and the line that has most of it."""

    name: str
    time_s: float
    file: str | None
    line: int | None
    line_s: float


def _task_name(activity: Activity) -> str:
    if activity.task == "library" and activity.library:
        return f"Python in {plain(activity.library)}"
    if activity.task == "python" and not activity.file:
        return "Python with no recorded stack"
    return TASKS.get(activity.task, activity.task)


def chores(profile: Profile) -> list[Chore]:
    found = []
    for name, activities in grouped(profile.activities or (), _task_name).items():
        places = grouped((each for each in activities if each.file), lambda each: (each.file, each.line))
        times_s = {place: sum(each.time_s for each in there) for place, there in places.items()}
        (file, line), line_s = max(times_s.items(), key=lambda pair: pair[1], default=((None, None), 0.0))
        found.append(Chore(name, sum(each.time_s for each in activities), file, line, line_s))
    return sorted(
        (chore for chore in found if chore.time_s >= RESOLUTION_S), key=lambda chore: chore.time_s, reverse=True
    )


def longest(profile: Profile, most: int) -> list[Line]:
    return [line for line in (profile.lines or ())[:most] if line.time_s >= WORTH_A_LINE * profile.wall_s]


def seconds(time_s: float | None) -> str:
    return "<1 µs" if time_s and time_s < RESOLUTION_S else units.seconds(time_s)


def part(time_s: float) -> str:
    """Blank for next to none, so that the eye finds the lines that have some."""
    return units.seconds(time_s) if time_s >= RESOLUTION_S else ""


def located(profile: Profile, file: str | None, line: int | None, room: int) -> Text:
    """A place and its code: on one line if they fit, and never more than two."""
    place, code = op_table.tail(text.place(file, line), room), Text(text.code(profile, file, line))
    fits = cell_len(place) + 2 + code.cell_len <= room or room - cell_len(place) > 60
    code.truncate(room - cell_len(place) - 2 if fits else room - 2, overflow="ellipsis")
    return Text.assemble((place, "cyan"), *(("  " if fits else "\n  ", code) if code else ()))


def render_lines(profile: Profile, most: int, width: int) -> Iterator[RenderableType]:
    lines = profile.lines or []
    if not (shown := longest(profile, most)):
        return
    has_backward = any(line.backward_s for line in shown)
    headers = ["time", "floor", *["backward"] * has_backward, "Python"]
    yield terminal.heading(
        "Your lines", ("backward and Python are parts" if has_backward else "Python is part") + " of the time"
    )
    table = terminal.table(right=headers)
    table.add_column("line", no_wrap=True)
    for line in shown:
        table.add_row(
            Text(units.seconds(line.time_s), "bold"),
            seconds(line.floor_s),
            *[part(line.backward_s)] * has_backward,
            part(line.python_s),
            located(profile, line.file, line.line, max(12, width - FIGURE_WIDTH * len(headers) - 1)),
        )
    yield table
    if rest := lines[len(shown) :]:
        more_s = sum(line.time_s for line in rest)
        yield Text(f"and {units.plural(len(rest), 'more line')}: {units.seconds(more_s)}", "dim")


def render_chores(profile: Profile, most: int) -> Iterator[RenderableType]:
    found = chores(profile)
    if not (shown := [chore for chore in found[:most] if chore.time_s >= WORTH_A_LINE * profile.wall_s]):
        return
    yield terminal.heading("Between ops", f"{units.seconds(sum(chore.time_s for chore in found))} in which no op ran")
    grid = terminal.figures_and_words()
    for chore in shown:
        said = Text(chore.name)
        if chore.file:
            some = "" if chore.line_s > 0.95 * chore.time_s else f" {units.seconds(chore.line_s)} of it"
            said.append(f",{some} at ", "dim").append(text.place(chore.file, chore.line), "cyan")
        grid.add_row(units.seconds(chore.time_s), said)
    yield grid
