"""An emulated launch's view."""

from rich.console import ConsoleOptions, RenderResult

from ridgeline.records.emulation import Emulation
from ridgeline.report.emulation import charts, text
from ridgeline.report.views import PAGE_OR_JSON, Formats, Page, View


class EmulationView(View):
    formats = Formats(PAGE_OR_JSON, "emulation")
    record: Emulation
    changed: text.Arrays

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        return text.render(self.record, self.changed, screen.max_width)

    def page(self) -> Page:
        hiding = charts.latency_hiding(self.record) if self.record.latency_hiding else None
        return Page("emulation/page.html", {"hiding": hiding}, {"r": self.record, "text": text})
