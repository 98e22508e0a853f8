"""The views of routing's estimates and studies."""

from collections.abc import Mapping
from pathlib import Path

from rich.console import ConsoleOptions, Group, RenderResult
from rich.table import Table
from rich.text import Text

from ridgeline import units
from ridgeline.grouping import grouped
from ridgeline.records.policy import Regret
from ridgeline.records.routing import Estimate, PolicyTable, Slowdown, Study
from ridgeline.report import terminal
from ridgeline.report.policy import PolicyView
from ridgeline.report.policy import text as policy_text
from ridgeline.report.text import plain
from ridgeline.report.views import Formats, View
from ridgeline.routing import export
from ridgeline.routing.slowing import BANDWIDTH, COMPUTE, CPU
from ridgeline.routing.timings import NOTABLE

KINDS = {CPU: "on the CPU", COMPUTE: "compute-limited on the GPU", BANDWIDTH: "bandwidth-limited on the GPU"}


def kinds(found: Mapping[str, str]) -> Text:
    groups = grouped(found, found.__getitem__)
    parts = (f"{units.listing(names)} {KINDS.get(kind, f'split as {kind}')}" for kind, names in groups.items())
    return Text(plain(f"Assumed: {'; '.join(parts)}. --backend changes that."), "dim")


def slowdown(slow: Slowdown, found: Mapping[str, str]) -> Text:
    if slow.basis == "measured":
        return Text(plain(f"{slow.chip.title} was measured, so nothing is slowed."))
    bandwidth = f", and bandwidth-limited ones by {slow.bandwidth:g}" * (BANDWIDTH in found.values())
    return Text(
        plain(
            f"{slow.chip.title} is estimated from {slow.anchor.title}. By {slow.basis}, q is {slow.q:.2f}. "
            f"With a margin of {slow.margin:g}, GPU backends slow by {slow.compute:g}{bandwidth}."
        )
    )


class EstimateView(View):
    record: Estimate
    policy: PolicyView

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        found = self.record
        yield from (slowdown(found.slowdown, found.kinds), kinds(found.kinds), *map(terminal.note, found.notes))
        yield from (Text(), self.policy)


class ChipTableView(View):
    formats = Formats((".json", ".py", ".h", ".csv"), "table of policies", export.SHEETS, suffix_optional=True)
    record: PolicyTable

    def export(self, path: Path) -> bytes:
        return export.chip_rows(self.record) if path.suffix.lower() == ".csv" else export.code(self.record, path)

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        table = self.record
        rows = terminal.table(left=["chip:GPU:CPU", "anchor", "basis"], right=["q", "margin", "compute", "bandwidth"])
        for slow in (row.slowdown for row in table.chips):
            chip, anchor = slow.chip, slow.anchor
            names = f"{chip.name}:{chip.gpu_cores}:{chip.cpu_cores}", f"{anchor.name}:{anchor.gpu_cores}", slow.basis
            figures = (f"{figure:g}" for figure in (slow.margin, slow.compute, slow.bandwidth))
            rows.add_row(*(Text(plain(name.removeprefix("Apple "))) for name in names), f"{slow.q:.2f}", *figures)
        title = f"{units.plural(len(table.chips), 'chip')}, each with the estimated slowdowns that pick its policy"
        yield Group(Text(title, "bold"), rows, Text(), kinds(table.kinds), *map(terminal.note, table.notes))


def _regrets(regrets: Mapping[str, Regret]) -> Table:
    table = terminal.table(left=["policy"], right=["geomean", "worst", f"over {NOTABLE}x"])
    for name, score in regrets.items():
        table.add_row(Text(plain(name)), f"{score.geomean:.3f}", f"{score.worst:.2f}", units.percent(score.over_1_25))
    return table


def _simulated(study: Study) -> Table:
    table = terminal.table(left=["policy"], right=[f"{each.slowdown:g}x slower" for each in study.simulated])
    for name in study.simulated[0].regrets:
        scores = (each.regrets[name] for each in study.simulated)
        table.add_row(name, *(f"{s.geomean:.3f} {s.worst:4.1f} {units.percent(s.over_1_25):>3}" for s in scores))
    return table


class StudyView(View):
    record: Study

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        found = self.record
        yield Text.assemble(
            (plain(found.source), "bold"), (plain(f"  {found.device.title}" if found.device else ""), "dim")
        )
        yield Text(f"Cross-validated, the policy has {policy_text.regret(found.regret)}.")
        yield Text(
            "Regret is the chosen backend's time over the best one's. Folds are split by point, and a choice that "
            "wasn't timed scores as the point's slowest.",
            "dim",
        )
        yield terminal.heading("This device", "measured")
        always = {f"always {name}": score for name, score in found.always.items()}
        yield _regrets({"cross-validated": found.regret, "on its own points": found.fitted} | always)
        if found.simulated:
            yield terminal.heading("Weaker GPUs", f"simulated: geomean, worst, share over {NOTABLE}x")
            yield _simulated(found)
            yield Text(plain(f"The default is {found.default}. The last three estimates have the margin."), "dim")
            yield kinds(found.kinds)
        if counts := found.core_counts:
            yield terminal.heading(
                "Core counts against benchmarks", f"simulated on {units.plural(counts.chips, 'chip')}"
            )
            yield _regrets({f"from {name}": score for name, score in counts.regrets.items()})
            yield Text(
                f"q from core counts is {counts.typical_q_error:.2f}x off, and {counts.worst_q_error:.2f}x at worst."
            )
        if second := found.second_device:
            yield terminal.heading(plain(second.slowdown.chip.title), "measured")
            yield _regrets(second.regrets)
            yield slowdown(second.slowdown, found.kinds)
            if second.calibration_points:
                points = "; ".join(map(policy_text.point, second.calibration_points))
                yield Text(plain(f"Calibrated at points chosen from the anchor's times alone: {points}."), "dim")
        yield from map(terminal.note, found.notes)
