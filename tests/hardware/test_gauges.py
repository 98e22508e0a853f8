import msgspec
import pytest
from support import PAPER_CPU, require

from ridgeline import sysinfo
from ridgeline.hardware.gauges import Gauges
from ridgeline.records import SweepPoint

MACHINE = msgspec.structs.replace(
    PAPER_CPU, threads=1, system=sysinfo.describe(), sweep=[SweepPoint(2**20, 9, 9, 1e10)]
)


def test_each_gauge_gets_a_reading_a_round():
    require("cc")
    gauges = Gauges(MACHINE)
    gauges.read()
    gauges.read()
    assert {name: len(rates) for name, rates in gauges.readings.items()} == {"python": 2, "compute": 2, "memory": 2}


def test_without_a_compiler_python_is_still_gauged(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    gauges = Gauges(MACHINE)
    gauges.read()
    assert list(gauges.readings) == ["python"]
    assert gauges.caveats() == []


@pytest.mark.parametrize(("rate", "said"), [(5e9, ["shared or throttled"]), (9e9, []), (2e10, ["--refresh"])])
def test_memory_far_from_its_ceiling_is_reported(rate, said):
    require("cc")
    gauges = Gauges(MACHINE)
    gauges.readings["memory"] = [rate]
    assert all(words in note for words, note in zip(said, gauges.caveats(), strict=True))
