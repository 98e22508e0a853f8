"""What `tune` found, in the terminal."""

from rich.console import ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from ridgeline import units
from ridgeline.records.tuning import Speedup, Trial, Tuning
from ridgeline.report import terminal
from ridgeline.report.text import plain
from ridgeline.report.views import View

STYLES = {"faster": "green", "slower": "red", "failed": "red", "inexact": "yellow", "skipped": "dim"}


def _interval(found: Speedup | None) -> str:
    return f"{found.low:.2f} to {found.high:.2f}" if found and found.low else ""


def verdict(found: Tuning) -> str:
    if not (found.best and found.best.speedup):
        return f"A step takes {units.seconds(found.wall_s)}. Nothing tried is both clearly faster and within tolerance."
    speedup, error = found.best.speedup, units.error(found.best.error)
    times = f"{units.seconds(found.wall_s)} a step becomes {units.seconds(found.wall_s / speedup.median)}"
    checked = f"with an error of {error}" if error else "with its output unchecked"
    return f"{found.best.name} is {speedup.median:.2f}x as fast ({_interval(speedup)}): {times}, {checked}."


def _table(found: Tuning, wide: bool) -> Table:
    table = terminal.table(left=["candidate", "verdict"], right=["speed-up", "interval", "error", "set-up"])
    if wide:
        table.add_column("from the profile")
    for trial in (*found.candidates, *found.together):
        speedup = f"{trial.speedup.median:.2f}x" if trial.speedup else ""
        setup = units.seconds(trial.setup_s) if trial.setup_s else ""
        names = Text(trial.name), Text(trial.verdict, STYLES.get(trial.verdict, ""))
        figures = speedup, _interval(trial.speedup), units.error(trial.error), setup
        table.add_row(*names, *figures, *[Text(trial.why, "dim")] * wide)
    return table


def code(trial: Trial) -> list[str]:
    imports = [f"import {name}" for name in ("ridgeline", "torch") if any(f"{name}." in line for line in trial.code)]
    return [*imports, *[""] * bool(imports), *trial.code]


class TuningView(View):
    record: Tuning

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        found, wide = self.record, screen.max_width >= 110
        yield terminal.title(found.name, found.hardware)
        yield Text(verdict(found) + "\n")
        yield _table(found, wide)
        yield Text(
            "\nSpeed-ups are measured: the median of interleaved rounds, with its 95% interval. Error is the largest "
            f"change in the output, over its largest value; up to {found.tolerance:g} passes. This took "
            f"{units.seconds(found.elapsed_s)} of a budget of {units.seconds(found.budget_s)}.",
            "dim",
        )
        for trial in (*found.candidates, *found.together):
            if detail := trial.detail or (trial.why if trial.verdict == "skipped" and not wide else None):
                yield Text(plain(f"{trial.name}, {trial.verdict}: {detail.removesuffix('.')}."))
        yield from map(terminal.note, found.notes)
        if found.best:
            yield terminal.heading("To apply it")
            yield Text("\n".join(code(found.best)))
