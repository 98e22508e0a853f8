"""A diff's view."""

from rich.console import ConsoleOptions, RenderResult

from ridgeline.records import Diff
from ridgeline.report.diff import charts, text
from ridgeline.report.views import Formats, Page, View


class DiffView(View):
    formats = Formats((".html", ".md", ".json"), "diff")
    record: Diff
    top: int

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        return text.render(self.record, self.top)

    def markdown(self) -> str:
        return text.markdown(self.record, self.top)

    def page(self) -> Page:
        drawn = {"modules": charts.changes(self.record.modules), "rows": charts.changes(self.record.rows)}
        return Page("diff/page.html", drawn, {"d": self.record, "text": text})
