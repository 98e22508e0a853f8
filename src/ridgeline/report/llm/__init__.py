"""The view of measured engines."""

from collections.abc import Iterable
from dataclasses import dataclass

from rich.console import ConsoleOptions, RenderableType

from ridgeline.records.llm import LlmReport
from ridgeline.report.llm import charts, text
from ridgeline.report.views import CHARTED, Formats, Page, Picture, View


@dataclass
class LlmView(View):
    formats = Formats(CHARTED, "llm report")
    record: LlmReport

    def terminal(self, screen: ConsoleOptions) -> Iterable[RenderableType]:
        return text.render(self.record)

    def page(self) -> Page:
        return Page("llm/page.html", {"rates": charts.engine_rates(self.record)}, {"r": self.record, "text": text})

    def picture(self) -> Picture:
        return Picture(charts.engine_rates(self.record), text.title(self.record), text.subtitle(self.record))
