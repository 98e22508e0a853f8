"""The whole schedule and its verdict, on sides that only advance a fake clock. Their noise is seeded."""

import itertools
import math
import random
import statistics
from collections import Counter
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
from support import FIXTURES

import ridgeline
from ridgeline import timing
from ridgeline.abtest import turns
from ridgeline.diffing import paired

PROFILE = ridgeline.load(FIXTURES / "profile-1.json")
STEP_S, START_S, PROFILE_S, BUDGET_S = 0.02, 1.5, 12.0, 45.0


class Machine:
    """Its speed wanders by tens of percent, each process has its luck, and a call in fifty is held up."""

    def __init__(self):
        self.rng, self.now, self.pace, self.order = random.Random(0), 0.0, 0.0, []
        self.luck, self.steps, self.ahead = 0.015, [], None

    def side(self, at):
        machine, luck, count = self, self.rng.gauss(0, self.luck), itertools.count(1)

        ready = [0]

        def call():
            self.pace = 0.99 * self.pace + self.rng.gauss(0, 0.015)
            noise = math.exp(self.pace + luck + self.rng.gauss(0, 0.03)) * (1.5 if self.rng.random() < 0.02 else 1)
            factor, ready[0] = 1 if ready[0] > 0 else self.steps[at](next(count)), ready[0] - 1
            self.now += (time_s := STEP_S * factor * noise)
            return time_s

        class Side:
            def ask(self, request, expected_s=None):
                if request["do"] == "find helpers":
                    return {"found": machine.ahead is not None}
                if machine.ahead:  # a loader's workers finished a batch each during the pause
                    ready[0] = machine.ahead
                machine.order.append(at)
                times_s = [call() for _ in range(request["lead_in"] + request["calls"])][request["lead_in"] :]
                middle_s = statistics.median(times_s)
                return {"calls": len(times_s), "typical_s": middle_s, "mean_s": statistics.fmean(times_s)}

        return Side()

    @contextmanager
    def started(self, *_):
        self.now += START_S
        yield self.side(0), self.side(1)

    def profiles(self, _, job):
        self.now += PROFILE_S * (self.steps[0](1) if job == "profile" else 0.5)
        return [PROFILE, PROFILE]

    def diff(self, new, old=lambda call: 1, threshold=0.05, budget_s=BUDGET_S):
        self.steps = [old, new]
        found = turns.measure(None, None, SimpleNamespace(scratch=None), threshold, budget_s)
        return paired.compare(found.pairs, found.profiles, ("a", "b"), threshold=threshold, elapsed_s=found.elapsed_s)


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(timing, "clock", lambda: machine.now)
    monkeypatch.setattr(turns, "launcher", nullcontext)
    monkeypatch.setattr(turns, "_started", machine.started)
    monkeypatch.setattr(turns, "_profiles", machine.profiles)
    monkeypatch.setattr(turns, "_check_origins", lambda *_: [])
    monkeypatch.setattr(turns.random, "Random", lambda: machine.rng)
    return machine


def every(period, times, usual=1):
    return lambda call: usual if call % period else times


@pytest.mark.parametrize(("factor", "verdict"), [(1, "unchanged"), (1.1, "slower"), (0.88, "faster")])
def test_an_even_change_is_told_from_none_within_the_budget(machine, factor, verdict):
    found = [machine.diff(lambda call: factor) for _ in range(20)]
    verdicts = Counter(diff.verdict for diff in found)
    assert verdicts[verdict] >= 19
    assert set(verdicts) <= {verdict, "too noisy"}
    assert sum(diff.low < factor < diff.high for diff in found) >= 19
    assert max(diff.turns.elapsed_s for diff in found) < BUDGET_S + 1


def test_luck_that_lasts_for_a_process_raises_no_alarm(machine):
    machine.luck = 0.05
    assert sum(machine.diff(lambda call: 1).verdict == "slower" for _ in range(40)) <= 2


@pytest.mark.parametrize(("period", "times"), [(4, 3), (7, 3), (10, 4), (50, 20)])
def test_a_slow_step_every_few_calls_counts(machine, period, times):
    slow, machine.luck = every(period, times), 0.005
    for _ in range(3):
        diff = machine.diff(slow)
        assert (diff.verdict, diff.mean.slower) == ("slower", True)
        assert diff.mean.ratio == pytest.approx(1 + (times - 1) / period, rel=0.15)
        assert machine.diff(slow, old=slow).verdict == "unchanged"
        assert machine.diff(lambda call: 1, old=slow).verdict == "faster"


def test_work_that_only_moved_into_a_few_calls_is_no_gain(machine):
    assert machine.diff(every(8, 2.4, usual=0.8)).verdict == "unchanged"


def test_a_large_change_ends_it_early_and_a_small_budget_still_runs_one_pair(machine):
    sure, hurried = machine.diff(lambda call: 2), machine.diff(lambda call: 1.03, budget_s=0.1)
    assert (sure.turns.settled, sure.turns.pairs) == (True, paired.MIN_PAIRS)
    assert (hurried.verdict, hurried.turns.settled, hurried.turns.pairs) == ("too noisy", False, 1)
    assert "raise --budget" in " ".join(hurried.notes)


def test_one_pair_convicts_only_of_more_than_luck_could_do(machine):
    found = [machine.diff(lambda call, factor=factor: factor, budget_s=0.1) for factor in (1.5, 3)]
    assert [(diff.verdict, diff.turns.pairs) for diff in found] == [("slower", 2), ("slower", 1)]


def test_a_slow_step_leaves_its_time_to_the_turns(machine):
    diff = machine.diff(lambda call: 40 * 1.2, old=lambda call: 40)
    assert diff.verdict == "slower"
    assert diff.turns.elapsed_s < BUDGET_S + 1


def test_a_loader_that_gets_ahead_during_the_pauses_is_still_found_slow(machine):
    machine.ahead = 4
    diff = machine.diff(lambda call: 1.5)
    assert (diff.verdict, diff.mean.ratio) == ("slower", pytest.approx(1.5, rel=0.05))


def test_each_side_goes_first_as_often(machine):
    machine.steps = [lambda call: 1] * 2
    rounds = turns._take_turns((machine.side(0), machine.side(1)), 0, 2, 4)
    assert machine.order[-2 * len(rounds) :] == [0, 1, 1, 0] * (len(rounds) // 2)
