"""An accelerator sweep's view."""

import msgspec
from rich.console import ConsoleOptions, RenderResult

from ridgeline.records.simulation import Sweep
from ridgeline.report.sweep import charts, text
from ridgeline.report.views import CHARTED, Formats, Page, Picture, View


class SweepView(View):
    formats = Formats(CHARTED, "sweep")
    record: Sweep

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        return text.render(self.record)

    def page(self) -> Page:
        sweep = self.record
        context = {"s": sweep, "text": text, "titles": charts.TITLES, "marks": text.marks(sweep, charts.MAX_SHAPES)}
        return Page(
            "sweep/page.html", charts.panels(sweep), context | {"sections": msgspec.to_builtins(sweep.topology)}
        )

    def picture(self) -> Picture:
        subtitle = [text.machine(self.record.topology), *text.marks(self.record, charts.MAX_SHAPES), ""]
        return Picture(charts.all_in_one(self.record), text.title(self.record), subtitle)
