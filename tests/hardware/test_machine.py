import pytest

from ridgeline import RidgelineWarning
from ridgeline.hardware import interference, machine
from ridgeline.hardware.survey import Survey
from ridgeline.records import SweepPoint


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """The peak that comes back when the probes would read `rate`."""
    monkeypatch.setenv("RIDGELINE_CACHE", str(tmp_path))

    def run(rate, *, busy=False, refresh=False, key="cpu"):
        monkeypatch.setattr(interference.Watch, "busy", lambda *_: busy)
        survey = Survey(rate, {"fp32": rate}, [SweepPoint(1, rate, rate, rate)], "made up")
        return machine.cached_survey("cpu", key, 1, lambda: survey, refresh=refresh).fma_flops

    return run


def test_results_are_cached_by_key(measure):
    assert [measure(100), measure(200), measure(300, key="other"), measure(50, refresh=True)] == [100, 100, 300, 50]


def test_a_busy_machine_never_lowers_a_roof(measure):
    measure(100)
    with pytest.warns(RidgelineWarning, match="busy"):
        assert measure(40, busy=True, refresh=True) == 100
    assert measure(1) == 100


def test_a_busy_reading_is_replaced_once_idle(measure):
    assert [measure(40, busy=True), measure(50, busy=True), measure(100), measure(200)] == [40, 40, 100, 100]


@pytest.mark.parametrize("damage", [b"", b"{", b"[]", b'{"fma_flops": -1}', b"\xff\x00", b"[" * 100_000])
def test_a_corrupt_entry_is_rebuilt(measure, tmp_path, damage):
    measure(100)
    (entry,) = tmp_path.glob("machine/*.json")
    entry.write_bytes(damage)
    with pytest.warns(RidgelineWarning, match="damaged"):
        assert measure(200) == 200
    assert measure(300) == 200
