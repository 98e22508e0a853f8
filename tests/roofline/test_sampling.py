"""On a clock that the step itself moves."""

from itertools import count

import pytest

from ridgeline import timing
from ridgeline.roofline import sampling
from ridgeline.roofline.usage import Meter
from ridgeline.timing.threads import Waits


@pytest.fixture
def sampled(monkeypatch):
    def run(time_s):
        now, calls = [0.0], count()
        monkeypatch.setattr(timing, "clock", lambda: now[0])
        monkeypatch.setattr(sampling._Disturbance, "lost_s", lambda *_: 0.0)

        def step():
            now[0] += time_s(next(calls))

        sampler = sampling.Sampler(step, Meter())
        for _ in range(3):
            sampler.block(budget_s=0, least=2, most=2)
            step()  # a profiled call
        sampler.run_on(lambda: None)
        return sampler

    return run


def test_a_slow_step_that_falls_between_the_blocks_is_met(sampled):
    samples = sampled(lambda call: 0.05 if call % 3 == 2 else 0.01).samples
    assert samples.mean_s == pytest.approx(0.07 / 3, rel=0.1)


def test_even_steps_need_only_so_many_in_a_row(sampled):
    sampler = sampled(lambda call: 0.01)
    assert (sampler.consecutive, len(sampler.samples.times_s)) == (32, 38)


def test_a_lone_stall_is_watched_until_it_comes_again_or_stops_mattering(sampled):
    again = sampled(lambda call: 0.2 if call % 50 == 20 else 0.01).samples
    assert sum(map(bool, again.stalls_s())) >= 4
    assert sampled(lambda call: 0.2 if call == 20 else 0.01).samples.mean_s < 0.011


def test_long_steps_are_not_timed_for_long(sampled):
    assert sampled(lambda call: 10.0).consecutive == 3


def test_only_a_working_thread_s_wait_holds_a_call_up(tmp_path):
    now = {"busy": "8000000 3000000 1", "idle": "1000 9000000 1", "ended": ""}
    for name in now:
        (tmp_path / name).mkdir()
        (tmp_path / name / "schedstat").write_text("0 0 0")
    waits = Waits(tmp_path)
    for name, text in now.items():
        (tmp_path / name / "schedstat").write_text(text)
    assert waits.of_working_s() == [pytest.approx(3e-3)]
