"""A machine's ceilings."""

from collections.abc import Iterator, Sequence

import msgspec
from rich import box
from rich.console import ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from ridgeline import units
from ridgeline.records import Hardware
from ridgeline.report import terminal
from ridgeline.report.text import plain
from ridgeline.report.views import View
from ridgeline.sysinfo import System


class MachineView(View):
    record: Sequence[Hardware]  # one for each thread count, fewest first

    def json(self) -> object:
        one_thread = _with_ridges(self.record[0]) if self.record[0].threads == 1 else None
        return _with_ridges(self.record[-1]) | {"one_thread": one_thread}

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        measured, main = self.record, self.record[-1]
        yield Text(plain(main.name), "bold")
        facts = Table.grid(padding=(0, 2))
        facts.add_column(style="dim")
        for label, value in _facts(main, main.system) if main.system else ():
            facts.add_row(label, Text(plain(value)))
        yield facts
        yield Text()
        if main.kind == "gpu":
            yield _gpu_ceilings(main)
            yield from map(terminal.note, main.notes)
        else:
            yield _ceilings(measured)
        if len(main.sweep) > 1:
            yield Text()
            yield _sweep(measured)


def _with_ridges(hardware: Hardware) -> dict[str, object]:
    ridge = {dtype: hardware.ridge(dtype) for dtype in hardware.peak_flops}
    return {**msgspec.structs.asdict(hardware), "ridge": ridge}


def _facts(hardware: Hardware, system: System) -> Iterator[tuple[str, str]]:
    if hardware.kind == "cpu":
        yield "Cores", f"{system.usable_cores} usable, of {units.plural(system.logical_cpus, 'logical CPU')}"
        caches = (
            f"{level} {units.cache_size(cache.bytes)} " + ("a core" if cache.cores == 1 else f"for {cache.cores}")
            for level, cache in system.caches.items()
        )
        yield "Caches", ", ".join(caches) or "not reported"
        yield "Instructions", ", ".join(system.instruction_sets) or "none detected"
    yield "Memory", units.size(hardware.memory_bytes)
    yield "Versions", ", ".join(f"{name} {version}" for name, version in system.versions.items())
    yield "Measured with", hardware.method


def _table(first: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
    table.add_column(first, no_wrap=True)
    return table


def _threads(hardware: Hardware) -> str:
    return units.plural(hardware.threads, "thread") if hardware.threads else "rate"


def _ceilings(measured: Sequence[Hardware]) -> Table:
    main, table = measured[-1], _table("measured")
    for hardware in measured:
        table.add_column(_threads(hardware), justify="right", no_wrap=True)
    table.add_column(style="dim")
    table.add_row("Peak fp32", *(units.flop_rate(h.peak_flops["fp32"]) for h in measured))
    for name in main.function_rates:
        counts = (h.function_rates.get(name) for h in measured)
        table.add_row(f"Best {name}", *(f"{rate / 1e9:.3g} G/s" if rate else units.UNKNOWN for rate in counts))
    for level in main.levels():
        holds = main.capacity_bytes.get(level)
        rates = (units.byte_rate(h.bandwidth[level]) for h in measured)
        table.add_row(f"{level} bandwidth", *rates, f"holds {units.cache_size(holds)}" if holds else "")
    if main.read_bandwidth:
        table.add_row("DRAM, reading only", *(units.byte_rate(h.read_bandwidth["DRAM"]) for h in measured))
    ridges = (f"{units.figure(h.ridge() or 0)} FLOP/B" for h in measured)
    table.add_row("Ridge point", *ridges, "fp32 peak / DRAM")
    for dtype, rate in main.matmul.items():
        rates = (units.flop_rate(h.matmul[dtype].flops if dtype in h.matmul else None) for h in measured)
        table.add_row(f"torch matmul, {dtype}", *rates, "native" if rate.native else Text("emulated", "yellow"))
        if rate.onednn_flops:
            table.add_row("  through oneDNN", *(units.flop_rate(h.matmul[dtype].onednn_flops) for h in measured))
    return table


def _gpu_ceilings(gpu: Hardware) -> Table:
    table = terminal.table(left=[""], right=["ceiling"])
    table.add_column(style="dim")
    table.add_column("torch's matmul", justify="right")
    table.add_column("ridge, FLOP/B", justify="right")
    for dtype, peak in gpu.peak_flops.items():
        rate = gpu.matmul.get(dtype)
        achieved = units.flop_rate(rate.flops) + ("" if rate.native else ", emulated") if rate else ""
        origin = gpu.origin[f"peak_flops.{dtype}"]
        table.add_row(f"Peak {dtype}", units.flop_rate(peak), origin, achieved, units.figure(gpu.ridge(dtype) or 0))
    for level, bandwidth in gpu.levels().items():
        holds = f", {units.cache_size(gpu.capacity_bytes[level])}" if level in gpu.capacity_bytes else ""
        table.add_row(level + holds, units.byte_rate(bandwidth), gpu.origin[f"bandwidth.{level}"])
    return table


def _sweep(measured: Sequence[Hardware]) -> Table:
    table = _table("GB/s by\nworking set")
    for hardware in measured:
        for kind in ("read", "copy", "in place"):
            table.add_column(f"{_threads(hardware) if kind == 'read' else ''}\n{kind}", justify="right")
    by_size = [{point.bytes: point for point in hardware.sweep} for hardware in measured]
    for size in sorted({size for points in by_size for size in points}):
        cells = []
        for points in by_size:
            point = points.get(size)
            cells += [units.figure(r / 1e9) for r in (point.read, point.copy, point.update)] if point else [""] * 3
        table.add_row(units.cache_size(size), *cells)
    return table
