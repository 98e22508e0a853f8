"""A profile's timelines and collectives in words, and in the terminal."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from ridgeline import units
from ridgeline.records import Collective, Profile, Split, Timeline
from ridgeline.report import terminal
from ridgeline.report.profile import text
from ridgeline.report.text import plain

MAX_SPLITS, MAX_COLLECTIVES, MAX_BARS = 10, 5, 24
PARTS = {"compute_s": "compute", "communication_s": "exposed communication", "copy_s": "copies", "idle_s": "idle"}
CAUSES = {
    "launch": "launches",
    "sync": "synchronisation",
    "data": "the data loader",
    "allocation": "the allocator",
    "other": "after the next launch, or unexplained",
}


class Line(NamedTuple):
    name: str
    split: Split
    is_total: bool


def _device(profile: Profile, timeline: Timeline) -> str:
    """As much as it takes to tell this timeline from the others."""
    names = [f"rank {timeline.rank}"] if len({each.rank for each in profile.timelines}) > 1 else []
    if sum(each.rank == timeline.rank for each in profile.timelines) > 1:
        names.append(f"GPU {timeline.device}")
    return " ".join(names)


def _is_late(profile: Profile, timeline: Timeline) -> bool:
    return profile.straggler is not None and profile.straggler.rank == timeline.rank


def lines(profile: Profile, most: int) -> tuple[list[Line], int]:
    """Each device's total and as many of its steps as fit, and how many lines didn't."""
    shown = sorted(profile.timelines, key=lambda timeline: not _is_late(profile, timeline))[:most]
    room = most // max(1, len(shown)) - 1
    found = []
    for timeline in (timeline for timeline in profile.timelines if any(timeline is each for each in shown)):
        device = _device(profile, timeline)
        found.append(
            Line((device or timeline.total.name) + " (straggler)" * _is_late(profile, timeline), timeline.total, True)
        )
        found += [Line(f"{device} {step.name}".strip(), step, False) for step in (timeline.steps or [])[:room]]
    return found, sum(1 + len(timeline.steps or ()) for timeline in profile.timelines) - len(found)


def _mean(name: str, splits: Sequence[Split]) -> Split:
    return Split(name, *(statistics.fmean(getattr(split, part) for split in splits) for part in ("wall_s", *PARTS)))


def bars(profile: Profile) -> tuple[list[Line], str]:
    """A bar for each step on each device, or for the mean of several, and what to say if any are joined or missing."""
    late_first = sorted(profile.timelines, key=lambda timeline: not _is_late(profile, timeline))
    shown = [each for each in profile.timelines if any(each is kept for kept in late_first[:MAX_BARS])]
    found, said, room = [], [], MAX_BARS // max(1, len(shown))
    for timeline in shown:
        steps = timeline.steps or [timeline.total]
        size = -(-len(steps) // room)
        for first in range(0, len(steps), size):
            alike = steps[first : first + size]
            span = (
                alike[0].name
                if len(alike) == 1
                else f"mean of {alike[0].name} to {alike[-1].name.removeprefix('step ')}"
            )
            device = _device(profile, timeline) + " (straggler)" * _is_late(profile, timeline)
            found.append(Line(", ".join(filter(None, (device, span))), _mean(span, alike), not timeline.steps))
        said += [f"A bar is the mean of up to {size} steps."] * (size > 1)
    if left_out := len(profile.timelines) - len(shown):
        said.append(f"{units.plural(left_out, 'more device')} are only in the JSON.")
    return found, " ".join(dict.fromkeys(said))


def idle_causes(profile: Profile) -> str:
    totals_s = Counter[str]()
    for timeline in profile.timelines:
        totals_s.update(timeline.idle_causes)
    parts = [
        f"{units.seconds(time_s)} {CAUSES[cause]}"
        for cause, time_s in totals_s.most_common()
        if time_s > 0.005 * totals_s.total()
    ]
    over = f", {text.sums(profile)}" * bool(text.sums(profile))
    return f"Idle time by cause{over}: {', '.join(parts)}." if parts else ""


def collectives(profile: Profile) -> list[tuple[str, Collective]]:
    named = [
        (f"{_device(profile, timeline)} {each.op}".strip(), each)
        for timeline in profile.timelines
        for each in timeline.collectives
    ]
    return sorted(named, key=lambda pair: pair[1].time_s, reverse=True)


def cells(each: Collective) -> list[str]:
    rates = map(units.byte_rate, (each.bus_bandwidth, each.best_bus_bandwidth))
    ranks = str(each.ranks or units.UNKNOWN)
    return [
        units.size(each.bytes),
        ranks,
        str(each.calls),
        units.seconds(each.time_s),
        units.seconds(each.waiting_s),
        *rates,
    ]


def render(profile: Profile) -> Iterator[RenderableType]:
    shown, left_out = lines(profile, MAX_SPLITS)
    yield Text()
    table = terminal.table(
        left=["timeline"],
        right=["time", *(label.replace(" communication", " comm.") for label in PARTS.values())],
    )
    for name, split, is_total in shown:
        shares = (units.percent(getattr(split, part) / split.wall_s) if split.wall_s else "" for part in PARTS)
        table.add_row(Text(plain(name)), units.seconds(split.wall_s), *shares, style="" if is_total else "dim")
    yield table
    if left_out:
        yield Text(f"and {left_out} more, in the JSON", "dim")
    if causes := idle_causes(profile):
        yield Text(causes, "dim")
    if longest := collectives(profile):
        yield Text()
        table = terminal.table(
            left=["collective"], right=["size", "ranks", "calls", "time", "waiting", "bus bandwidth", "best"]
        )
        for name, each in longest[:MAX_COLLECTIVES]:
            table.add_row(Text(plain(name)), *cells(each))
        yield table
        if rest := longest[MAX_COLLECTIVES:]:
            yield Text(f"and {len(rest)} more: {units.seconds(sum(each.time_s for _, each in rest))}", "dim")
