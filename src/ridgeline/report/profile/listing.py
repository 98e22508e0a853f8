"""The user's source as the page lists it: highlighted, with each line's time, memory and findings."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from pygments.lexers.python import PythonLexer
from pygments.token import Token

from ridgeline import units
from ridgeline.grouping import grouped
from ridgeline.records import Finding, Profile
from ridgeline.records.source import Line
from ridgeline.report.profile.source import part, seconds
from ridgeline.report.text import plain

MAX_UNREAD_LINES = 100  # listed for their time alone, where the profile has no source
WORTH_OPENING = 0.05  # a file's share of the step
COLUMNS = ("Time", "Floor", "Backward", "Python", "At peak")
TOKEN_CLASSES = {
    Token.Comment: "comment",
    Token.String: "string",
    Token.Number: "number",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Name.Function: "defined",
    Token.Name.Class: "defined",
    Token.Name.Decorator: "defined",
}


class Listed(NamedTuple):
    number: int
    anchor: str
    follows_gap: bool
    tokens: list[tuple[str, str]] | None  # None where the source is unknown
    function: str
    figures: dict[str, str]  # by column, where it has one
    heat: float  # its time over the longest line's
    findings: list[tuple[int, Finding]]  # with their positions


class File(NamedTuple):
    name: str
    time_s: float
    is_open: bool
    lines: list[Listed]


def tokens(code: str) -> list[tuple[str, str]]:
    """Classes and text. Each line is read alone, since an excerpt may start inside a string."""
    return [
        (next((name for family, name in TOKEN_CLASSES.items() if kind in family), ""), text)
        for _, kind, text in PythonLexer().get_tokens_unprocessed(plain(code))
    ]


def _figures(timed: Line | None, held_bytes: int) -> dict[str, str]:
    found = {"At peak": units.size(held_bytes)} if held_bytes else {}
    if timed:
        found |= {"Time": seconds(timed.time_s), "Floor": seconds(timed.floor_s)}
        parts_s = {"Backward": timed.backward_s, "Python": timed.python_s}
        found |= {column: part(time_s) for column, time_s in parts_s.items() if part(time_s)}
    return found


class Listing:
    def __init__(self, profile: Profile, prefix: str) -> None:
        """`prefix` keeps apart the anchors of two profiles on one page. No anchor holds any of the user's text."""
        self.profile, self.prefix = profile, prefix
        self._timed = {(line.file, line.line): line for line in profile.lines or () if line.line}
        self._findings = grouped(enumerate(profile.findings), lambda pair: (pair[1].file, pair[1].line))
        self._bytes = Counter[tuple[str | None, int | None]]()
        for each in profile.memory or ():
            self._bytes[each.file, each.line] += each.bytes
        places = {(file, number) for file, lines in profile.sources.items() for number in lines}
        places |= set(list(self._timed)[:MAX_UNREAD_LINES])
        self._anchors = {place: f"{prefix}line-{at}" for at, place in enumerate(sorted(places))}

    def anchor(self, file: str | None, line: int | None) -> str | None:
        return self._anchors.get((file or "", line or 0))

    def columns(self) -> list[str]:
        used = {column for file in self.files for line in file.lines for column in line.figures}
        return [column for column in COLUMNS if column in used]

    @cached_property
    def files(self) -> list[File]:
        """The longest first."""
        found = []
        for name, places in grouped(self._anchors, lambda place: place[0]).items():
            lines = list(self._lines(name, [number for _, number in places]))
            time_s = sum(line.time_s for line in self.profile.lines or () if line.file == name)
            is_open = time_s >= WORTH_OPENING * self.profile.wall_s or any(line.findings for line in lines)
            found.append(File(plain(name), time_s, is_open, lines))
        return sorted(found, key=lambda file: file.time_s, reverse=True)

    def _lines(self, file: str, numbers: list[int]) -> Iterator[Listed]:
        longest_s = max((line.time_s for line in self._timed.values()), default=0)
        source = self.profile.sources.get(file, {})
        for before, number in zip([0, *numbers], numbers, strict=False):
            timed = self._timed.get((file, number))
            yield Listed(
                number=number,
                anchor=self._anchors[file, number],
                follows_gap=number > before + 1,
                tokens=tokens(source[number]) if number in source else None,
                function=plain(timed.function) + " (any line of it)" * (not timed.is_exact) if timed else "",
                figures=_figures(timed, self._bytes[file, number]),
                heat=timed.time_s / longest_s if timed and longest_s else 0,
                findings=self._findings.get((file, number), []),
            )
