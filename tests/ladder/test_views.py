from pathlib import Path
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from rich.console import Console, Group
from support import PAPER_CPU

from ridgeline.records import Ladder, Rung, Samples
from ridgeline.report.ladder import LadderView
from ridgeline.report.ladder import text as ladder_text
from ridgeline.report.writing import content

NAME = "<img src=x onerror=alert(1)>[red]{{7*7}}\x1b[2J.c"
SHOWN = NAME.replace("\x1b", "\\x1b")


def timed(name, kind, time_s):
    rates = {"flops_per_s": 1e8 / time_s, "bytes_per_s": 1e6 / time_s, "roof_share": 1e-3 / time_s}
    times = {"samples": Samples([time_s] * 3), "time_s": time_s, "floor_s": 1e-3, "speedup": 4e-3 / time_s}
    return Rung(name=name, kind=kind, error=1e-6, **rates, **times)


OURS, PEER = [timed("naive", "rung", 0.1), timed("packed", "rung", 2e-3)], timed("PyTorch", "peer", 4e-3)
CRASHED = Rung(name=NAME, kind="yours", status="crashed", detail="it was ended by signal 11")
LADDER = Ladder(
    op="matmul",
    formula="c = a b",
    shape={"M": 500, "K": 500, "N": 200},
    threads=2,
    flops=10**8,
    bytes=10**6,
    floor_s=1e-3,
    bound="compute",
    level=None,
    tolerance=1e-4,
    best_peer="PyTorch",
    rungs=[*OURS, CRASHED, PEER],
    notes=[],
    hardware=PAPER_CPU,
)


@pytest.mark.parametrize(
    ("rungs", "verdict"),
    [
        ([*OURS, PEER], 'Rung "packed" reaches 50% of the roof: 2.00x the speed of PyTorch'),
        ([*OURS, timed("a.c", "yours", 0.01), PEER], "a.c is right, and reaches 10% of the roof: 0.40x"),
        ([*OURS, CRASHED, PEER], f"{NAME} fails: crashed."),
        ([PEER], "PyTorch reaches 25% of the roof."),
    ],
)
def test_the_verdict(rungs, verdict):
    assert ladder_text.verdict(replace(LADDER, rungs=rungs)).startswith(verdict)


def test_the_roof_is_given_in_the_unit_that_bounds_it():
    assert ladder_text.work(LADDER).endswith("the roof 100 GFLOP/s, set by the measured peak fp32.")
    streamed = replace(LADDER, bound="memory", level="DRAM", floor_s=1e-4)
    assert ladder_text.work(streamed).endswith("the roof 10.0 GB/s, set by the measured DRAM bandwidth.")
    assert "nearer cache" in ladder_text.work(replace(streamed, floor_s=5e-5))


@pytest.mark.parametrize("width", [80, 140])
def test_the_table(width):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(Group(*ladder_text.render(LADDER, width, plain_ascii=True)))
    rows = [line.split() for line in capture.get().splitlines()]
    assert ["packed", "2.00", "ms", "0%", "50.0", "50%", "2.00x", "1e-06", "#####....."] in rows
    assert f"{SHOWN} fails" in capture.get()
    assert "\x1b" not in capture.get()


def test_images():
    svg = ElementTree.fromstring(content(LadderView(LADDER), Path("a.svg")))
    assert {SHOWN, "crashed", "2.00 ms, 50.0 GFLOP/s, error 1e-06"} <= set(svg.itertext())
    assert content(LadderView(LADDER), Path("a.png")).startswith(b"\x89PNG")


def test_the_page_keeps_names_as_text_and_fits_a_phone(open_page, tmp_path):
    (path := tmp_path / "ladder.html").write_bytes(content(LadderView(LADDER), path))
    page = open_page(path, width=390, scheme="dark")
    assert page.locator("img").count() == 0
    assert page.inner_text(".verdict") == f"{SHOWN} fails: crashed."
    assert page.evaluate("[...document.querySelectorAll('html, .scroll')].every(e => e.scrollWidth <= e.clientWidth)")
    page.select_option("#kind", "peer")
    assert [row.split()[0] for row in page.locator("tbody tr:visible").all_inner_texts()] == ["PyTorch"]
