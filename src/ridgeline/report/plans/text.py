"""What both kinds of plan show: an answer, the best plan's figures, and a table of the others."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ridgeline import units
from ridgeline.records.plans import ServingPlan, ServingPlans, TrainingPlan, TrainingPlans
from ridgeline.report import terminal
from ridgeline.report.text import plain

Plan = TypeVar("Plan", ServingPlan, TrainingPlan)
CHARTED_PLANS = 8
ROOMY = 110  # columns of a terminal


class Column(NamedTuple):
    title: str
    cell: Callable[[Any], str]
    value: Callable[[Any], float | None] | None = None  # of a figure, to sort by. Words have none
    is_optional: bool = False  # on a narrow screen


class Sheet(NamedTuple):
    subtitle: str
    tiles: list[tuple[str, str, str]]  # a label, a figure and a remark
    facts: list[tuple[str, str]]
    command: str
    columns: list[Column]
    flaw: Callable[[Any], str]
    frontier: list[tuple[str, list[str]]]  # for each GPU, tokens a second at each of `speeds`
    speeds: list[int]


def leading(plans: Sequence[Plan], most: int = CHARTED_PLANS) -> list[Plan]:
    """In their order. Each GPU's best has a place before any GPU's second."""
    bests = {plan.hardware: at for at, plan in reversed(list(enumerate(plans)))}.values()
    return [plans[at] for at in sorted(sorted(range(len(plans)), key=lambda at: at not in bests)[:most])]


def parts(memory: Mapping[str, int]) -> str:
    named = {name.replace("kv_", "KV ").replace("_", " "): nbytes for name, nbytes in memory.items() if nbytes}
    return ", ".join(f"{units.size(nbytes)} {name}" for name, nbytes in named.items())


def _continued(command: str, width: int) -> str:
    """Over several lines, which a shell reads as one."""
    lines, *flags = ([part] for part in re.split(r" (?=--)", command))
    for [flag] in flags:
        lines[-1:] = [f"{lines[-1]} {flag}"] if len(lines[-1]) + len(flag) + 3 <= width else [lines[-1], f"  {flag}"]
    return " \\\n".join(lines)


def render(record: ServingPlans | TrainingPlans, sheet: Sheet, top: int, width: int) -> Iterator[RenderableType]:
    yield terminal.title(record.name, sheet.subtitle)
    yield Text(f"\n{plain(record.verdict)}\n", "bold")
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim", no_wrap=True)
    facts.add_column(overflow="fold")
    for label, words in [*((label, f"{figure}, {remark}") for label, figure, remark in sheet.tiles), *sheet.facts]:
        facts.add_row(Text(label), Text(plain(words)))
    yield facts
    for line in sheet.command.splitlines():
        yield Text(f"\n{_continued(plain(line), width)}", overflow="fold")
    plans: list[Any] = record.plans
    if top and len(plans) > 1:
        shown = [column for column in sheet.columns if width >= ROOMY or not column.is_optional]
        columns = sorted(shown, key=lambda column: column.value is not None)
        table = terminal.table(
            left=[c.title for c in columns if not c.value], right=[c.title for c in columns if c.value]
        )
        for plan in leading(plans, top):
            cells = [plain(column.cell(plan)) for column in columns]
            cells[0] += f"\n{sheet.flaw(plan)}".rstrip()
            table.add_row(*map(Text, cells), style="dim" if sheet.flaw(plan) else None)
        yield terminal.heading("Plans", "predicted, best first" + f"; {top} of {len(plans)}" * (top < len(plans)))
        yield table
    if top and sheet.frontier:
        yield terminal.heading("Tokens a second a GPU", "at best, where each user gets this many a second")
        yield terminal.SideBySide("", [str(speed) for speed in sheet.speeds], sheet.frontier)
    yield Text()
    yield from map(terminal.note, record.notes)
