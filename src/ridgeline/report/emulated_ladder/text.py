"""An emulated GPU ladder in words, and in the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from ridgeline import units
from ridgeline.records import Rung
from ridgeline.records.ladder import EmulatedLadder
from ridgeline.report import terminal
from ridgeline.report.ladder import text as ladder_text
from ridgeline.report.text import plain

HEADERS = ("instr", "sectors", "traffic", "shared", "conflicts", "divergent", "regs", "occupancy", "error")
NARROW = ("instr", "sectors", "traffic", "shared", "conflicts", "error")


def subtitle(ladder: EmulatedLadder) -> str:
    return f"emulated for {ladder.arch}, not timed"


def why(ladder: EmulatedLadder) -> str:
    return f"{ladder.reason}, so the kernels were checked and counted in an emulator."


def values(ladder: EmulatedLadder, rung: Rung) -> list[float | None]:
    if not (c := rung.counts):
        return [*[None] * (len(HEADERS) - 1), rung.error]
    counts = c.warp_instructions, c.global_sectors, c.global_bytes / ladder.bytes, c.shared_passes, c.bank_conflicts
    return [*counts, c.divergent_branches, rung.registers, rung.occupancy.share if rung.occupancy else None, rung.error]


def cells(ladder: EmulatedLadder, rung: Rung) -> list[str]:
    forms = {"traffic": lambda ratio: f"{units.figure(ratio)}x", "occupancy": units.percent, "error": units.error}
    pairs = zip(HEADERS, values(ladder, rung), strict=True)
    shown = ["" if value is None else forms.get(name, "{:,}".format)(value) for name, value in pairs]
    return shown if rung.status == "ok" else [*shown[:-1], rung.status]


def verdict(ladder: EmulatedLadder) -> str:
    """About the user's kernel if there is one, else our last rung, beside our first."""
    if failed := [rung for rung in ladder.rungs if rung.failed]:
        return f"{failed[-1].name} fails: {failed[-1].status}."
    passed = [rung for rung in ladder.rungs if rung.status == "ok"]
    first, last = passed[0], passed[-1]
    subject = last.name if last.kind == "yours" else f'Rung "{last.name}"'
    if not (first.counts and last.counts) or first is last:
        return f"{subject} is right."
    sectors = units.figure(last.counts.global_sectors / first.counts.global_sectors)
    instructions = units.figure(last.counts.warp_instructions / first.counts.warp_instructions)
    return f'{subject} is right, with {sectors}x the sectors and {instructions}x the instructions of "{first.name}".'


def work(ladder: EmulatedLadder) -> str:
    return f"The op needs {units.flops(ladder.flops)} and {units.size(ladder.bytes)} of compulsory traffic."


def method(ladder: EmulatedLadder) -> str:
    return (
        "Counts are simulated, from PTX, and are not GPU time. Instr is warps' instructions. Sectors are 32 bytes of "
        "global memory, and traffic is their bytes over the compulsory ones, before any cache. Shared is passes over "
        "shared memory, and conflicts are the needless ones. "
        f"Error is the largest against float64, relative to the output; up to {ladder.tolerance:.0e} passes."
    )


def render(ladder: EmulatedLadder, width: int) -> Iterator[RenderableType]:
    yield terminal.title(ladder_text.title(ladder), subtitle(ladder))
    yield Text(why(ladder))
    yield Text(plain(verdict(ladder)))
    yield Text(work(ladder) + "\n", "dim")
    shown, wide = HEADERS if width >= 100 else NARROW, width >= 135
    table = terminal.table(left=["kernel", *["idea"] * wide], right=shown)
    for rung in ladder.rungs:
        figures = [cell for name, cell in zip(HEADERS, cells(ladder, rung), strict=True) if name in shown]
        label = Text(plain(rung.name), "bold" if rung.kind == "yours" else "")
        idea, style = [Text(rung.idea, "dim")] * wide, "red" if rung.failed else ""
        table.add_row(label, *idea, *(Text(each, style) for each in figures))
    yield table
    yield from ladder_text.closing(ladder, method(ladder))
