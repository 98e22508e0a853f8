"""A routing policy's view."""

import re
from pathlib import Path

from rich.console import ConsoleOptions, RenderResult

from ridgeline.records.policy import Policy
from ridgeline.report.policy import charts, text
from ridgeline.report.text import plain
from ridgeline.report.views import Formats, Page, Picture, View
from ridgeline.routing import export, mapping
from ridgeline.routing.timings import NOTABLE, Timings

SHEETS, TICKS, TICKS_A_SHEET = 3, 17, 10  # of a map, in the terminal
MAX_POINTS = 1000  # in the page's table


class PolicyView(View):
    formats = Formats((".json", ".py", ".h", ".html", ".svg", ".png"), "policy", suffix_optional=True)
    record: Policy
    timings: Timings

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        ticks = TICKS if len(self.timings.sizes) < 3 else TICKS_A_SHEET
        return text.render(self.record, mapping.sheets(self.record, self.timings, SHEETS, ticks), screen.max_width)

    def export(self, path: Path) -> bytes:
        return export.code(self.record, path)

    def page(self) -> Page:
        policy, timings = self.record, self.timings
        context = {"p": policy, "text": text, "notable": NOTABLE, "total": len(timings.points)}
        points = mapping.worst_points(policy, timings, MAX_POINTS)
        return Page(
            "policy/page.html", charts.maps(policy, mapping.sheets(policy, timings)), context | {"rows": points}
        )

    def picture(self) -> Picture:
        drawn = charts.all_in_one(self.record, mapping.sheets(self.record, self.timings))
        return Picture(drawn, plain(self.record.source), [text.verdict(self.record), text.DOTS])


def sheet_formats(own: re.Pattern[bytes]) -> Formats:
    """Of timings as CSV."""
    return Formats((".csv",), sheet=own, suffix_optional=True)
