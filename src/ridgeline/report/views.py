"""What a record's view gives the writer: how it looks in each format that it can take."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

import msgspec
from rich.console import Console, ConsoleOptions, RenderResult

from ridgeline.report.charts import Spec

PAGE_OR_JSON, CHARTED = (".html", ".json"), (".html", ".svg", ".png", ".json")


class Formats(NamedTuple):
    """The files that a result can be written as, and how to tell those that it may replace."""

    suffixes: tuple[str, ...] | None  # None takes any name
    kind: str | None = None  # which a saved record's seal names. Stored files have it, so it never changes
    sheet: re.Pattern[bytes] | None = None  # CSV has no room for a seal, so this says what our own looks like
    suffix_optional: bool = False  # a name without one gets the first


class Page(NamedTuple):
    template: str
    charts: Mapping[str, Spec | None]  # None has nothing to draw
    context: Mapping[str, object]


class Picture(NamedTuple):
    chart: Spec
    title: str
    subtitle: str | list[str]


class View(msgspec.Struct):
    """A subclass shows its record in the terminal, and has a method for each other format that it lists."""

    formats: ClassVar = Formats(())
    record: object

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        raise NotImplementedError

    def json(self) -> object:
        return self.record

    def page(self) -> Page:
        raise NotImplementedError

    def picture(self) -> Picture:
        raise NotImplementedError

    def markdown(self) -> str:
        raise NotImplementedError

    def export(self, path: Path) -> bytes:
        """As CSV or as code, by its suffix."""
        raise NotImplementedError

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        return self.terminal(options)
