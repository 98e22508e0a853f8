"""A profile's view."""

from pathlib import Path

from rich.console import ConsoleOptions, RenderResult

from ridgeline.records import Profile
from ridgeline.report import lessons, writing
from ridgeline.report.profile import charts, flame, listing, memory, memory_chart, source, tail, text, timeline
from ridgeline.report.profile.screen import render
from ridgeline.report.views import PAGE_OR_JSON, Formats, Page, View


class ProfileView(View):
    formats = Formats(PAGE_OR_JSON, "profile")
    record: Profile
    top: int = 0

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        return render(self.record, self.top, screen.max_width, screen.ascii_only)

    def page(self) -> Page:
        profile = tail.shortened(self.record)
        drawers = {"roofline": charts.roofline, "timeline": charts.time_by_step, "memory": memory_chart.curve}
        helpers = {
            "text": text,
            "timeline": timeline,
            "lessons": lessons,
            "source": source,
            "memory": memory,
            "flame": flame,
            "listing": listing,
            "whole": self.record,
        }
        return Page(
            "profile/page.html", {name: draw(profile) for name, draw in drawers.items()}, {"p": profile, **helpers}
        )

    def save(self, path: str) -> None:
        writing.replace(self, Path(path))

    def notebook_html(self) -> str:
        from ridgeline.report import pages

        return pages.framed(self.page())
