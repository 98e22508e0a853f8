from types import SimpleNamespace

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
    assert len(timing.repeat(taking(10), budget_s=1, min_calls=3).times_s) == 3
    assert len(timing.repeat(taking(1), budget_s=100, max_calls=5).times_s) == 5


def test_warm_up_waits_until_calls_stop_getting_faster(taking):
    assert timing.warm_up(taking(64, 16, 4, 2, 2)) == 2


def test_interleave_rotates_the_order(taking):
    log = []
    samples = timing.interleave({"a": taking(1, log=log), "b": taking(2, log=log)}, rounds=2)
    assert log == [1, 2, 2, 1]
    assert samples == {"a": Samples([1, 1]), "b": Samples([2, 2])}


def test_take_turns_keeps_the_times_that_it_is_told():
    log = []
    timers = {name: lambda name=name: log.append(name) or len(log) for name in "abc"}
    assert timing.take_turns(timers, rounds=2) == {"a": Samples([1, 6]), "b": Samples([2, 4]), "c": Samples([3, 5])}


def test_turns_end_after_the_round_that_settles_it():
    found = timing.take_turns({"a": lambda: 1, "b": lambda: 2}, rounds=9, until=lambda t: sum(t["b"].times_s) > 5)
    assert found == {"a": Samples([1] * 3), "b": Samples([2] * 3)}


@pytest.fixture
def settled(monkeypatch):
    calls = []
    monkeypatch.setattr(timing, "settle", lambda: calls.append(timing.clock()))
    return calls


def test_a_burst_drops_its_first_quarter_and_then_settles(taking, settled):
    assert timing.burst(taking(9, 9, 1, 2, 3, 4, 5, 6), budget_s=38) == 3.5
    assert settled == [39]


def test_a_burst_over_budget_still_has_a_warm_call(taking, settled):
    assert timing.burst(taking(100, 7, 1), budget_s=1) == 7


def test_a_burst_prepares_each_call_off_the_clock(taking, settled):
    log = []
    assert timing.burst(taking(1, log=log), budget_s=30, prepare=taking(10, log=log)) == 1
    assert log == [10, 1] * 3


@pytest.mark.parametrize(("spinning", "naps"), [(0, 1), (5, 6), (1000, 40)])
def test_settle_waits_for_spinning_threads_but_not_for_ever(spinning, naps, monkeypatch):
    slept = []
    fake = SimpleNamespace(sleep=slept.append, process_time=lambda: sum(slept[:spinning]))
    monkeypatch.setattr(timing, "time", fake)
    timing.settle()
    assert len(slept) == naps


def test_spread_needs_three_samples():
    assert Samples([1, 2]).spread is None
    assert Samples([1, 2, 3, 4, 100]).spread == pytest.approx(2 / 3)
