"""A trace's timeline and collectives in the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from ridgeline import units
from ridgeline.records import Profile
from ridgeline.report import terminal
from ridgeline.report.profile import timeline
from ridgeline.report.text import plain

MAX_SPLITS, MAX_COLLECTIVES = 10, 5


def parts(profile: Profile) -> Iterator[RenderableType]:
    lines, left_out = timeline.lines(profile, MAX_SPLITS)
    yield Text()
    table = terminal.table(
        left=["timeline"],
        right=["time", *(label.replace(" communication", " comm.") for label in timeline.PARTS.values())],
    )
    for name, split, is_total in lines:
        cells = (timeline.share(getattr(split, part), split.wall_s) for part in timeline.PARTS)
        table.add_row(Text(plain(name)), units.seconds(split.wall_s), *cells, style="" if is_total else "dim")
    yield table
    if left_out:
        yield Text(f"and {left_out} more, in the JSON", "dim")
    if causes := timeline.idle_causes(profile):
        yield Text(causes, "dim")
    if collectives := timeline.collectives(profile):
        yield Text()
        table = terminal.table(left=["collective"], right=["size", "ranks", "calls", "time", "bus bandwidth", "best"])
        for name, each in collectives[:MAX_COLLECTIVES]:
            table.add_row(
                Text(plain(name)),
                units.size(each.bytes),
                str(each.ranks or units.UNKNOWN),
                str(each.calls),
                units.seconds(each.time_s),
                units.byte_rate(each.bus_bandwidth),
                units.byte_rate(each.best_bus_bandwidth),
            )
        yield table
        if rest := collectives[MAX_COLLECTIVES:]:
            yield Text(f"and {len(rest)} more: {units.seconds(sum(each.time_s for _, each in rest))}", "dim")
