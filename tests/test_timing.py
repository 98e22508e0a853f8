import pytest

from ridgeline import timing
from ridgeline.records import Samples


@pytest.fixture
def taking(monkeypatch):
    """Makes functions that move a fake clock on by each of these times in turn, then by the last for ever."""
    now = [0.0]
    monkeypatch.setattr(timing, "clock", lambda: now[0])

    def make(*times_s, log=None):
        left = list(times_s)

        def fn():
            now[0] += left.pop(0) if len(left) > 1 else left[0]
            if log is not None:
                log.append(times_s[0])

        return fn

    return make


def test_repeat_keeps_to_its_budget_and_bounds(taking):
    assert timing.repeat(taking(1), budget_s=3.5).times_s == [1] * 4
    assert len(timing.repeat(taking(10), budget_s=1, least=3).times_s) == 3
    assert len(timing.repeat(taking(1), budget_s=100, most=5).times_s) == 5


def test_warm_up_waits_until_calls_stop_getting_faster(taking):
    assert timing.warm_up(taking(64, 16, 4, 2, 2)) == 2


def test_interleave_rotates_the_order(taking):
    log = []
    samples = timing.interleave({"a": taking(1, log=log), "b": taking(2, log=log)}, rounds=2)
    assert log == [1, 2, 2, 1]
    assert samples == {"a": Samples([1, 1]), "b": Samples([2, 2])}


def test_spread_needs_three_samples():
    assert Samples([1, 2]).spread is None
    assert Samples([1, 2, 3, 4, 100]).spread == pytest.approx(2 / 3)
