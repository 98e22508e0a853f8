"""Steps of known length on a fake clock, whose noise is seeded."""

import math
import random
import statistics
import subprocess
import sys
from collections import Counter

import pytest

from ridgeline import timing
from ridgeline.records import Samples
from ridgeline.timing.comparison import LUCK, MAX_LOOKS, Estimate, Ratio, mean_margin, relative_median_margin, speedups

TRIALS = 400
SELDOM = 0.08  # the 5% that an interval may miss, and two standard errors of so few trials
NOISES = {
    "even": lambda rng: rng.lognormvariate(0, 0.1),
    "skewed": lambda rng: 1 + rng.expovariate(8),
    "stalls": lambda rng: rng.lognormvariate(0, 0.05) * (5 if rng.random() < 0.1 else 1),
}


@pytest.fixture(params=NOISES)
def step(request, monkeypatch):
    """Makes steps of a usual length, on a machine whose speed wanders by `drift` at each call."""
    rng, now, pace = random.Random(0), [0.0], [0.0]
    monkeypatch.setattr(timing, "clock", lambda: now[0])

    def make(time_s, drift=0.0):
        def fn():
            pace[0] = 0.99 * pace[0] + rng.gauss(0, drift)
            now[0] += time_s * math.exp(pace[0]) * NOISES[request.param](rng)

        return fn

    return make


def in_turns(step, truth, rounds):
    times = timing.interleave({"old": step(1, drift=0.03), "new": step(truth, drift=0.03)}, rounds=rounds)
    return Ratio.of_rounds(speedups(times["old"], times["new"])).inverse()


def apart(step, truth, rounds):
    old, new = (timing.repeat(step(time_s), budget_s=0, min_calls=rounds) for time_s in (1, truth))
    return Ratio.of_runs(new.median_s / old.median_s, *(relative_median_margin(each.times_s) for each in (old, new)))


@pytest.mark.parametrize("compare", [in_turns, apart])
@pytest.mark.parametrize("rounds", [8, 32])
def test_the_interval_covers_the_truth(step, compare, rounds):
    found = [compare(step, 1.3, rounds) for _ in range(TRIALS)]
    assert sum(each.low <= 1.3 <= each.high for each in found) >= (1 - SELDOM) * TRIALS


@pytest.mark.parametrize("compare", [in_turns, apart])
def test_false_alarms_are_rare_and_changes_are_caught(step, compare):
    same, slower, faster = (
        Counter(compare(step, truth, 32).verdict(0.05) for _ in range(TRIALS // 2)) for truth in (1, 1.25, 0.8)
    )
    assert same["slower"] + same["faster"] <= SELDOM * same.total()
    assert min(slower["slower"], faster["faster"]) >= 0.95 * same.total()
    assert not slower["unchanged"]


def test_a_ratio_of_means_is_seldom_bounded_above_the_truth(step):
    def low():
        old, new = (timing.repeat(step(1), budget_s=0, min_calls=32) for _ in range(2))
        margins = (mean_margin(statistics.stdev(each.times_s), 32) / each.mean_s for each in (old, new))
        return Ratio.of_means(new.mean_s / old.mean_s, *margins).low

    assert sum(low() > 1 for _ in range(TRIALS)) <= SELDOM / 2 * TRIALS


@pytest.mark.parametrize(
    ("ratio", "slowdown_sought", "gain_sought"),
    [
        (Ratio(1.2, 1.01, 1.4), "slower", "slower"),
        (Ratio(1.2, 0.99, 1.4), "too noisy", "unchanged"),
        (Ratio(1.03, 1.02, 1.04), "unchanged", "unchanged"),
        (Ratio(0.97, 0.8, 1.04), "unchanged", "too noisy"),
        (Ratio(0.9, 0.8, 0.99), "faster", "faster"),
        (Ratio(9), "too noisy", "too noisy"),
        (Ratio(0.1), "too noisy", "too noisy"),
    ],
)
def test_unchanged_is_said_only_of_the_change_that_was_ruled_out(ratio, slowdown_sought, gain_sought):
    assert (ratio.verdict(0.05), ratio.verdict(0.05, sought=0.9)) == (slowdown_sought, gain_sought)


@pytest.mark.parametrize("luck", [LUCK / 2, LUCK])
def test_looking_after_every_pair_of_processes_raises_no_more_alarms(luck):
    """With no threshold to help, and an end at the first look that shows anything."""
    rng, trials = random.Random(0), 1000

    def is_called_slower():
        pairs = [Estimate(rng.gauss(0, math.hypot(luck, 0.01)), 0.01) for _ in range(MAX_LOOKS)]
        looks = [Ratio.of_processes(pairs[:count], early=count < MAX_LOOKS) for count in range(1, MAX_LOOKS + 1)]
        return next((look for look in looks if look.is_settled(0)), looks[-1]).verdict(0) == "slower"

    assert sum(is_called_slower() for _ in range(trials)) <= 0.025 * trials


def test_one_process_that_is_far_out_neither_convicts_nor_hides():
    def verdict(logs):
        return Ratio.of_processes([Estimate(log, 0.005) for log in logs], early=False).verdict(0.05)

    assert verdict([0, 0.01, 0.5]) == "too noisy"
    assert verdict([0, 0.01, 0.5, -0.01, 0]) == "unchanged"
    assert verdict([0.1, 0.11, -0.5, 0.09, 0.1]) == "slower"


def test_too_few_rounds_bound_nothing():
    assert [Ratio.of_rounds([2.0] * count).interval for count in (0, 5, 6)] == [(None, None), (None, None), (2, 2)]
    assert Ratio.of_rounds([2.0] * 5).inverse() == Ratio(0.5)


def test_a_run_outside_the_rounds_is_set_against_their_median():
    assert speedups(Samples([2, 4, 9]), Samples([8])) == [0.5]


def test_comparing_imports_nothing_heavy():
    code = (
        "import sys, ridgeline.timing.comparison; assert 'numpy' not in sys.modules; "
        "import ridgeline.diffing.comparison; "
        "assert not {'scipy', 'torch', 'ridgeline.roofline', 'ridgeline.traces'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
