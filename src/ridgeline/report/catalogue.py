"""The hardware catalogue in the terminal."""

from collections.abc import Sequence

from rich.console import ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from ridgeline import units
from ridgeline.records import Hardware
from ridgeline.report import terminal
from ridgeline.report.text import plain
from ridgeline.report.views import View

DTYPES = ("fp32", "tf32", "fp16", "bf16", "fp8", "int8")


class CatalogueView(View):
    record: Sequence[Hardware] | Hardware

    def terminal(self, screen: ConsoleOptions) -> RenderResult:
        yield _device(self.record) if isinstance(self.record, Hardware) else _table(self.record)


def _cell(hardware: Hardware, key: str, rate: float | None, scale: float) -> str:
    return ("~" if hardware.origin.get(key) == "estimated" else "") + f"{rate / scale:.4g}" if rate else "-"


def _table(devices: Sequence[Hardware]) -> RenderableType:
    listed = terminal.table(left=["name"], right=[*DTYPES, "GB/s", "GiB"])
    for hardware in devices:
        listed.add_row(
            hardware.name,
            *(_cell(hardware, f"peak_flops.{dtype}", hardware.peak_flops.get(dtype), 1e12) for dtype in DTYPES),
            _cell(hardware, "bandwidth.DRAM", hardware.bandwidth["DRAM"], 1e9),
            _cell(hardware, "", hardware.memory_bytes, 2**30),
        )
    key = "Dense peaks in TFLOP/s, from datasheets. ~ is estimated, and - unsupported or unverified."
    return Group(listed, Text(key, "dim"))


def _device(hardware: Hardware) -> RenderableType:
    facts = Table.grid(padding=(0, 2))
    facts.add_column()
    facts.add_column(justify="right")
    facts.add_column(style="dim")
    for dtype, peak in hardware.peak_flops.items():
        if peak:
            origin = hardware.origin.get(f"peak_flops.{dtype}", "")
            ridge = f"ridge at {units.figure(hardware.ridge(dtype) or 0)} FLOP/B"
            facts.add_row(f"Peak {dtype}", units.flop_rate(peak), f"{origin}; {ridge}")
    for level, rate in hardware.levels().items():
        holds = hardware.memory_bytes if level == "DRAM" else hardware.capacity_bytes.get(level)
        origin = hardware.origin.get(f"bandwidth.{level}", "")
        facts.add_row(level, units.byte_rate(rate), origin + (f"; holds {units.cache_size(holds)}" if holds else ""))
    between = hardware.origin.get("link_bandwidth", "datasheet")
    for label, link, origin in (
        ("To the host", hardware.host_bandwidth, "datasheet"),
        ("To other GPUs", hardware.link_bandwidth, between),
        ("To any one of them", hardware.peer_bandwidth, between),
    ):
        if link:
            facts.add_row(label, units.byte_rate(link), f"{origin}; one way")
    return Group(Text(plain(hardware.name), "bold"), facts, *map(terminal.note, hardware.notes))
