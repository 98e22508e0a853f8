"""A forecast's view."""

from rich.console import ConsoleOptions, RenderResult

from ridgeline.records.prediction import Forecast
from ridgeline.report.forecast import charts, text
from ridgeline.report.text import plain
from ridgeline.report.views import CHARTED, Formats, Page, Picture, View


class ForecastView(View):
    formats = Formats(CHARTED, "forecast")
    record: Forecast
    top: int = 0

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        return text.render(self.record, self.top)

    def page(self) -> Page:
        drawn = {"forecasts": charts.forecasts(self.record), "throughput": charts.throughput(text.curves(self.record))}
        return Page("forecast/page.html", drawn, {"f": self.record, "text": text})

    def picture(self) -> Picture:
        chart = charts.throughput(text.curves(self.record)) or charts.forecasts(self.record)
        return Picture(chart, plain(self.record.name), text.chart_subtitle(self.record))
