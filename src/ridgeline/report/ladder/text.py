"""A ladder in words, and in the terminal."""

import math
from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ridgeline import units
from ridgeline.records import Ladder, Rung
from ridgeline.records.ladder import EmulatedLadder
from ridgeline.report import terminal
from ridgeline.report.text import plain

BAR_CELLS = 10
COLOURS = {"rung": "blue", "yours": "yellow", "peer": "bright_black", "instruction set": "magenta"}
SECTIONS = {"rung": 0, "yours": 0, "peer": 1, "instruction set": 2}


def title(ladder: Ladder | EmulatedLadder) -> str:
    return f"{ladder.op} " + " ".join(f"{axis}={size}" for axis, size in ladder.shape.items())


def work(ladder: Ladder) -> str:
    if ladder.bound == "compute":
        roof, limit = units.flop_rate(ladder.flops / ladder.floor_s), "peak fp32"
    else:
        roof, limit = units.byte_rate(ladder.bytes / ladder.floor_s), f"{ladder.level} bandwidth"
        if ladder.bytes / ladder.floor_s > 1.01 * (ladder.hardware.bandwidth.get(ladder.level or "") or math.inf):
            limit += ", with part of the data in a nearer cache"
    ceiling = "peak_flops.fp32" if ladder.bound == "compute" else f"bandwidth.{ladder.level}"
    origin = ladder.hardware.origin.get(ceiling, "measured")
    return (
        f"{units.flops(ladder.flops)} and {units.size(ladder.bytes)}: the floor is {units.seconds(ladder.floor_s)} "
        f"and the roof {roof}, set by the {origin} {limit}."
    )


def method(ladder: Ladder) -> str:
    how = "" if ladder.device == "cpu" else " by the device, with a cold L2"
    return (
        f"Times are measured{how}: the median of interleaved rounds, with the spread of their middle half. "
        "One with no spread is a single call. Error is the largest against float64, relative to the output; "
        f"up to {ladder.tolerance:.0e} passes."
    )


def rate_unit(ladder: Ladder) -> str:
    return "GFLOP/s" if ladder.bound == "compute" else "GB/s"


def rate(ladder: Ladder, rung: Rung) -> float | None:
    value = rung.flops_per_s if ladder.bound == "compute" else rung.bytes_per_s
    return value and value / 1e9


def aside(rung: Rung) -> str:
    return ", ".join(filter(None, (rung.implementation, rung.idea)))


def headers(ladder: Ladder) -> list[str]:
    return ["time", "spread", rate_unit(ladder), "roof", f"vs {ladder.best_peer or 'peers'}", "error"]


def values(ladder: Ladder, rung: Rung) -> list[float | None]:
    return [rung.time_s, rung.samples.spread, rate(ladder, rung), rung.roof_share, rung.speedup, rung.error]


def cells(ladder: Ladder, rung: Rung) -> list[str]:
    error = units.error(rung.error)
    if rung.time_s is None:
        return [rung.status, "", "", "", "", error]
    return [
        units.seconds(rung.time_s),
        "" if rung.samples.spread is None else units.percent(rung.samples.spread),
        units.figure(rate(ladder, rung) or 0),
        units.percent(rung.roof_share),
        "" if rung.speedup is None else f"{rung.speedup:.2f}x" if rung.speedup >= 0.1 else f"{rung.speedup:.2g}x",
        error,
    ]


def verdict(ladder: Ladder) -> str:
    """About the user's kernel if there is one, else our fastest rung on the plain inputs, else the best library."""
    timed = (rung for rung in ladder.rungs if rung.kind == "rung" and rung.time_s)
    ours = [rung for rung in timed if round((rung.bytes_per_s or 0) * (rung.time_s or 0)) == ladder.bytes]
    yours = [rung for rung in ladder.rungs if rung.kind == "yours"]
    top = min((r for r in ours if not r.name.endswith(".T")), key=lambda rung: rung.time_s or 0, default=None)
    rung = next(iter(yours), top or next((r for r in ladder.rungs if r.name == ladder.best_peer), None))
    if rung is None or rung.status != "ok":
        return f"{rung.name} fails: {rung.status}." if rung else "No kernel passed."
    subject = f'Rung "{rung.name}"' if rung.kind == "rung" else rung.name
    sentence = f"{subject} {'is right, and ' if yours else ''}reaches {units.percent(rung.roof_share)} of the roof"
    if rung.speedup and rung.kind != "peer":
        sentence += f": {cells(ladder, rung)[4]} the speed of {ladder.best_peer}, the fastest library here"
    return sentence + "."


def faults(ladder: Ladder | EmulatedLadder) -> list[tuple[Rung, str]]:
    return [(r, plain(f"{r.name}, {r.status}: {r.detail}.")) for r in ladder.rungs if r.status != "ok"]


def _bar(rung: Rung, plain_ascii: bool) -> Text:
    halves = round(2 * BAR_CELLS * min(1.0, rung.roof_share or 0))
    full, half, empty = "#+." if plain_ascii else "█▌·"
    drawn = full * (halves // 2) + half * (halves % 2)
    return Text.assemble((drawn, COLOURS[rung.kind]), (empty * (BAR_CELLS - len(drawn)) * bool(rung.time_s), "dim"))


def _table(ladder: Ladder, wide: bool, plain_ascii: bool) -> Table:
    table = terminal.table(left=["kernel", *["idea"] * wide], right=headers(ladder))
    table.add_column("to the roof", no_wrap=True)
    section = SECTIONS[ladder.rungs[0].kind]
    for rung in ladder.rungs:
        if SECTIONS[rung.kind] != section:
            section = SECTIONS[rung.kind]
            table.add_row()
        label = Text(plain(rung.name), "bold" if rung.kind == "yours" else "")
        if rung.implementation and not wide:
            label.append(f"\n {plain(rung.implementation)}", "dim")
        figures = [Text(cell, "red" if rung.failed else "") for cell in cells(ladder, rung)]
        table.add_row(label, *[Text(plain(aside(rung)), "dim")] * wide, *figures, _bar(rung, plain_ascii))
    return table


def render(ladder: Ladder, width: int, plain_ascii: bool) -> Iterator[RenderableType]:
    yield terminal.title(title(ladder), ladder.hardware.title)
    yield Text(plain(verdict(ladder)))
    yield Text(work(ladder) + "\n", "dim")
    yield _table(ladder, width >= 116, plain_ascii)
    yield from closing(ladder, method(ladder))


def closing(ladder: Ladder | EmulatedLadder, method: str) -> Iterator[RenderableType]:
    yield Text("\n" + method, "dim")
    for rung, fault in faults(ladder):
        yield Text(fault, "red" if rung.failed else "")
    yield from map(terminal.note, ladder.notes)
