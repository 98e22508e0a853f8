"""The views of serving plans and of training plans."""

from rich.console import ConsoleOptions, RenderResult

from ridgeline.records.plans import ServingPlans, TrainingPlans
from ridgeline.report.plans import charts, serving, text, training
from ridgeline.report.text import plain
from ridgeline.report.views import CHARTED, Formats, Page, Picture, View


class ServingView(View):
    formats = Formats(CHARTED, "serving plans")
    record: ServingPlans
    top: int = 0

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        return text.render(self.record, serving.sheet(self.record), self.top, screen.max_width)

    def page(self) -> Page:
        drawn = {"frontier": charts.frontier(self.record)}
        return Page("plans/page.html", drawn, {"r": self.record, "sheet": serving.sheet(self.record), "verb": "serve"})

    def picture(self) -> Picture:
        chart = charts.frontier(self.record) or charts.memory(self.record.plans)
        return Picture(chart, plain(self.record.name), f"Predicted. {serving.sheet(self.record).subtitle}")


class TrainingView(View):
    formats = Formats(CHARTED, "training plans")
    record: TrainingPlans
    top: int = 0

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        return text.render(self.record, training.sheet(self.record), self.top, screen.max_width)

    def page(self) -> Page:
        plans = text.leading(self.record.plans)
        drawn = {"steps": charts.steps(plans), "memory": charts.memory(plans)}
        return Page("plans/page.html", drawn, {"r": self.record, "sheet": training.sheet(self.record), "verb": "train"})

    def picture(self) -> Picture:
        chart = charts.steps(text.leading(self.record.plans))
        return Picture(chart, plain(self.record.name), f"Predicted. {training.sheet(self.record).subtitle}")
