"""A training run's view, and the reports in its folder."""

from pathlib import Path

from rich.console import ConsoleOptions, RenderResult

from ridgeline import overwriting
from ridgeline.records.training import Training
from ridgeline.report import writing
from ridgeline.report.profile import ProfileView
from ridgeline.report.profile import text as profile_text
from ridgeline.report.text import plain
from ridgeline.report.training import charts, text
from ridgeline.report.views import Page, Picture, View

LOSS, PAGE, PROFILES = "loss.svg", "report.html", ("profile.html", "profile.json")
REPORTS: dict[str, overwriting.Own | None] = {LOSS: overwriting.CHART, PAGE: None}
REPORTS |= dict.fromkeys(PROFILES, ProfileView.formats.kind)


class TrainingView(View):
    record: Training

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        return text.render(self.record, screen.max_width, screen.ascii_only)

    def page(self) -> Page:
        context = {"t": self.record, "text": text, "profile_text": profile_text}
        return Page("training/page.html", {"losses": charts.losses(self.record)}, context)

    def picture(self) -> Picture:
        """A control character would abort it."""
        return Picture(charts.losses(self.record), plain(self.record.name), plain(text.subtitle(self.record)))


def check_folder(folder: Path) -> None:
    is_ours = any(folder.glob("step-*/training.json")) or overwriting.is_sealed(folder / LOSS)
    overwriting.check_folder(folder, REPORTS, is_ours=is_ours)


def write_folder(run: Training, folder: Path) -> None:
    views: dict[str, View] = {LOSS: TrainingView(run)}
    if run.profile or not (folder / PAGE).exists():
        views[PAGE] = TrainingView(run)
    if run.profile:
        views |= dict.fromkeys(PROFILES, ProfileView(run.profile))
    for name, view in views.items():
        overwriting.write(folder / name, writing.content(view, folder / name), REPORTS[name])
