"""An emulated GPU ladder's view."""

from rich.console import ConsoleOptions, RenderResult

from ridgeline.records.ladder import EmulatedLadder
from ridgeline.report.emulated_ladder import charts, text
from ridgeline.report.ladder import LadderView
from ridgeline.report.ladder import text as ladder_text
from ridgeline.report.views import Page, Picture, View


class EmulatedLadderView(View):
    formats = LadderView.formats
    record: EmulatedLadder

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        return text.render(self.record, screen.max_width)

    def page(self) -> Page:
        context = {"l": self.record, "text": text, "ladder_text": ladder_text}
        return Page("emulated_ladder/page.html", {"rungs": charts.rung_counts(self.record)}, context)

    def picture(self) -> Picture:
        ladder = self.record
        return Picture(charts.rung_counts(ladder), ladder_text.title(ladder), text.subtitle(ladder).capitalize())
