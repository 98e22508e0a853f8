"""What is alive at a step's peak of memory, in words and in the terminal."""

from collections.abc import Iterator
from typing import NamedTuple, get_args

from rich.console import RenderableType
from rich.text import Text

from ridgeline import units
from ridgeline.cost.rows import INDEX, fold
from ridgeline.grouping import grouped
from ridgeline.records import Profile
from ridgeline.records.source import MemoryKind
from ridgeline.report import terminal
from ridgeline.report.profile import text
from ridgeline.report.text import plain

KINDS: tuple[MemoryKind, ...] = get_args(MemoryKind)
NOTABLE_GROWTH_BYTES = 1000


class Held(NamedTuple):
    kind: MemoryKind
    module: str | None
    file: str | None
    line: int | None
    bytes: int


def total_bytes(profile: Profile) -> int:
    return sum(each.bytes for each in profile.memory or ())


def by_kind(profile: Profile) -> list[text.Share]:
    return text.shares({kind: sum(each.bytes for each in profile.memory or () if each.kind == kind) for kind in KINDS})


def held(profile: Profile) -> list[Held]:
    """The largest first, with repeated layers folded as they are in rows."""
    groups = grouped(profile.memory or (), lambda e: (e.kind, INDEX.sub("*", e.module or ""), e.file, e.line))
    found = [
        Held(kind, fold(each.module for each in group), file, line, sum(each.bytes for each in group))
        for (kind, _, file, line), group in groups.items()
    ]
    return sorted(found, key=lambda each: each.bytes, reverse=True)


def _peak_phase(profile: Profile) -> str:
    """Such as "in the backward phase", or nothing where there is no curve."""
    peak = max(profile.memory_curve or (), key=lambda point: sum(point.bytes.values()), default=None)
    return f"in the {peak.phase} phase" if peak and peak.phase != "other" else ""


def peak(profile: Profile) -> str:
    return ", ".join(filter(None, (f"{units.size(total_bytes(profile))} of tensors at the peak", _peak_phase(profile))))


def growth(profile: Profile) -> str:
    grown = profile.memory_growth_bytes
    return f"It grows by {units.size(grown)} a step." if grown and grown >= NOTABLE_GROWTH_BYTES else ""


def render(profile: Profile, most: int) -> Iterator[RenderableType]:
    if not (kinds := by_kind(profile)):
        return
    yield terminal.heading("Memory", peak(profile))
    sizes = ", ".join(f"{part.name} {units.size(part.amount)}" for part in sorted(kinds, key=lambda p: -p.amount))
    yield Text(f"{sizes[0].upper()}{sizes[1:]}. {growth(profile)}".rstrip())
    grid = terminal.figures_and_words()
    for each in held(profile)[:most]:
        said = Text(each.kind)
        if each.module:
            said.append(" in ", "dim").append(plain(each.module))
        if each.file:
            said.append(", at ", "dim").append(text.place(each.file, each.line), "cyan")
        grid.add_row(units.size(each.bytes), said)
    yield grid
