"""The view of measured engines."""

from rich.console import ConsoleOptions, RenderResult

from ridgeline.records.llm import LlmReport
from ridgeline.report.llm import charts, text
from ridgeline.report.text import plain
from ridgeline.report.views import CHARTED, Formats, Page, Picture, View


class LlmView(View):
    formats = Formats(CHARTED, "llm report")
    record: LlmReport

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        return text.render(self.record)

    def page(self) -> Page:
        return Page("llm/page.html", {"rates": charts.engine_rates(self.record)}, {"r": self.record, "text": text})

    def picture(self) -> Picture:
        return Picture(charts.engine_rates(self.record), plain(self.record.name), text.subtitle(self.record))
