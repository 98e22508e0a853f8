"""A timed ladder's view."""

from rich.console import ConsoleOptions, RenderResult

from ridgeline.records import Ladder
from ridgeline.report.ladder import charts, text
from ridgeline.report.views import CHARTED, Formats, Page, Picture, View


class LadderView(View):
    formats = Formats(CHARTED, "ladder")
    record: Ladder

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        return text.render(self.record, screen.max_width, screen.ascii_only)

    def page(self) -> Page:
        context = {"l": self.record, "text": text, "ladder_text": text}
        return Page("ladder/page.html", {"rungs": charts.rungs(self.record)}, context)

    def picture(self) -> Picture:
        return Picture(charts.rungs(self.record), text.title(self.record), f"Measured on {self.record.hardware.title}")
