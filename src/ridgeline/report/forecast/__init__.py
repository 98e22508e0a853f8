"""A forecast's view."""

from collections.abc import Iterable
from dataclasses import dataclass

from rich.console import ConsoleOptions, RenderableType

from ridgeline.records.prediction import Forecast
from ridgeline.report.forecast import charts, text
from ridgeline.report.views import CHARTED, Formats, Page, Picture, View


@dataclass
class ForecastView(View):
    formats = Formats(CHARTED, "forecast")
    record: Forecast
    top: int = 0

    def terminal(self, screen: ConsoleOptions) -> Iterable[RenderableType]:
        return text.render(self.record, self.top)

    def page(self) -> Page:
        drawn = {"forecasts": charts.forecasts(self.record), "throughput": charts.throughput(text.curves(self.record))}
        return Page("forecast/page.html", drawn, {"f": self.record, "text": text})

    def picture(self) -> Picture:
        chart = charts.throughput(text.curves(self.record)) or charts.forecasts(self.record)
        return Picture(chart, text.title(self.record), text.chart_subtitle(self.record))
