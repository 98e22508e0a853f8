"""Profiles with times that the tests choose, so that no assertion depends on a clock."""

from itertools import pairwise

import numpy as np
import pytest
from kineto import training
from msgspec.structs import replace
from support import PAPER_CPU

from ridgeline import units
from ridgeline.diffing.comparison import compare
from ridgeline.records import Layer, Profile, Row, Samples

UNKNOWN = dict.fromkeys(("floor_s", "recoverable_s", "flops", "matmul_flops", "bytes"))
OPS = {"aten::linear": ("up", "compute", 7e-3), "aten::gelu": ("act", "memory", 3e-3)}


def run(
    seed, stretch=lambda op, module: 1, machine=1.0, gauges=None, noise=0.05, steps=21, ops=OPS, hardware=PAPER_CPU
):
    rng, rows, totals = np.random.default_rng(seed), [], np.zeros(steps)
    for op, (part, bound, time_s) in ops.items():
        layers = []
        for module in (f"h.{block}.{part}" for block in range(4)):
            times = time_s * machine * stretch(op, module) * (1 + rng.exponential(noise, steps))
            layers.append(Layer(module, 1, float(np.median(times)), Samples(times.tolist())))
            totals += times
        time_s = sum(layer.time_s for layer in layers)
        rows.append(
            Row(
                op=op, module=f"h.*.{part}", shapes=[[8]], calls=4, time_s=time_s, bound=bound, layers=layers, **UNKNOWN
            )
        )
    samples, pace = Samples(totals.tolist()), [1e9 / (gauges or machine)]
    common = {"name": "net", "uncosted_s": 0, "findings": [], "hardware": hardware, **UNKNOWN}
    return Profile(
        wall_s=samples.median_s, samples=samples, rows=rows, gauges={"compute": pace, "memory": pace}, **common
    )


def diff(old, new):
    return compare(old, new, 0.05, ("old", "new"))


def outcome(old, new):
    result = diff(old, new)
    return result.verdict, result.basis


def named(changes):
    return [(change.op, change.module, change.status) for change in changes if change.status != "unchanged"]


@pytest.mark.parametrize("machine", [0.7, 0.9, 1.0, 1.1, 1.4])
def test_drift_is_no_regression_and_hides_none(machine):
    for seed in range(5):
        same = diff(run(seed), run(seed + 50, machine=machine))
        assert (same.verdict, same.modules, named(same.rows)) == ("unchanged" if machine < 1.2 else "too noisy", [], [])
        assert same.ratio == pytest.approx(machine, rel=0.05)
        slow = diff(run(seed), run(seed + 50, lambda op, module: 1.5 if module.startswith("h.2.") else 1, machine))
        assert (slow.verdict, named(slow.modules)) == ("slower", [(None, "h.2", "slower")])
        assert slow.low < 1.125 < slow.high
        assert named(slow.rows) == [("aten::linear", "h.2.up", "slower"), ("aten::gelu", "h.2.act", "slower")]


def test_a_slowdown_of_everything_shows_against_the_gauges():
    assert diff(run(1), run(2, machine=1.4, gauges=1.0)).verdict == "slower"
    assert diff(run(1), run(2, machine=1.08, gauges=1.0)).verdict == "too noisy"
    assert diff(run(1), run(2, machine=0.6, gauges=1.0)).verdict == "faster"


def test_repeats_that_changed_alike_are_named_once():
    result = diff(run(1), run(2, lambda op, module: 2 if op == "aten::gelu" else 1))
    assert (named(result.modules), named(result.rows)) == (
        [(None, "h.*.act", "slower")],
        [("aten::gelu", "h.*.act", "slower")],
    )


def test_rows_appear_and_vanish():
    result = diff(run(1), run(2, ops={"aten::linear": OPS["aten::linear"], "aten::relu": ("act", "memory", 1e-3)}))
    assert named(result.rows) == [("aten::gelu", "h.*.act", "vanished"), ("aten::relu", "h.*.act", "appeared")]
    assert result.verdict == "faster"


def test_a_slowdown_under_the_threshold_passes():
    result = diff(run(1), run(2, lambda op, module: 1.3 if module == "h.1.act" else 1))
    assert (result.verdict, named(result.modules)) == ("unchanged", [(None, "h.1.act", "slower")])


def test_a_slowdown_of_only_some_steps_shows_in_the_mean():
    mostly = np.where(np.arange(21) < 16, 1.5, 1)
    assert outcome(run(1), run(2, lambda op, module: mostly)) == ("slower", "mean")
    assert diff(run(1), run(2, lambda op, module: mostly, gauges=1.5)).verdict != "slower"


def slow_at(seed, steps, factor, count=48, **options):
    stretch = np.where(np.isin(np.arange(count), steps), factor, 1)
    return run(seed, lambda op, module: stretch, steps=count, **options)


def every(period, first=0):
    return range(first, 48, period)


@pytest.mark.parametrize("machine", [0.9, 1.0, 1.4])
@pytest.mark.parametrize(
    ("steps", "factor"),
    [(every(3), 5), (every(2), 1.45), (every(5), 2), (every(12), 4), (every(24), 30), ((1, 9, 11, 20, 33, 34, 45), 5)],
)
def test_slow_steps_fail_whatever_the_drift(steps, factor, machine):
    for seed in range(3):
        result = diff(slow_at(seed, (), 1), slow_at(seed + 50, steps, factor, machine=machine))
        assert (result.verdict, result.basis) == ("slower", "mean")
        assert 1 < result.mean.low <= 1 + (factor - 1) * len(steps) / 48
        assert "the mean step went from" in result.summary


def test_the_period_is_named():
    assert "every 3 steps" in diff(run(1), slow_at(2, every(3), 5)).notes[0]


def test_slow_steps_that_were_there_before_raise_no_alarm():
    for seed in range(6):
        old, new = slow_at(seed, every(4), 5), slow_at(seed + 50, every(4, seed % 4), 5, machine=1 + seed / 20)
        assert diff(old, new).verdict != "slower"


def test_nor_do_they_once_the_other_steps_are_faster():
    assert diff(slow_at(1, every(4), 3), slow_at(2, every(4), 6, machine=0.5, gauges=1.0)).verdict != "slower"


def test_one_hiccup_of_any_length_is_no_slowdown():
    assert {diff(run(1), slow_at(2, [7], factor)).verdict for factor in (10, 100, 10_000)} <= {"too noisy", "unchanged"}


def test_steps_that_waited_for_a_core_are_no_slowdown():
    new = slow_at(2, every(3), 5)
    waits_s = [0.8 * t * (at % 3 == 0) for at, t in enumerate(new.samples.times_s)]
    new = replace(new, samples=Samples(new.samples.times_s, waits_s))
    assert diff(run(1), new).verdict == "unchanged"


def test_nor_are_ops_that_waited_even_at_their_best():
    new = run(2, lambda op, module: 2 if module == "h.1.up" else 1)
    assert diff(run(1), new).verdict == "slower"
    times_s = run(3).samples.times_s
    new = replace(new, samples=Samples([2 * time_s for time_s in times_s], times_s))
    assert diff(run(1), new).verdict == "too noisy"


def test_nor_is_an_old_run_in_which_most_ops_waited():
    old, times_s = run(1, lambda op, module: 1 if module == "h.1.up" else 4, gauges=4), run(3).samples.times_s
    old = replace(old, samples=Samples([4 * time_s for time_s in times_s], [3 * time_s for time_s in times_s]))
    assert diff(old, run(2)).verdict != "slower"


def test_a_machine_s_hiccups_and_drift_raise_at_most_one_alarm_in_forty():
    def noisy(seed):
        rng = np.random.default_rng(seed)
        stretch = 1 + (rng.random(48) < 0.04) * rng.exponential(1, 48)
        machine = rng.uniform(0.8, 1.4)
        return run(seed, lambda op, module: stretch, machine, machine * rng.lognormal(0, 0.03), steps=48)

    runs = [noisy(seed) for seed in range(121)]
    assert sum(diff(old, new).verdict == "slower" for old, new in pairwise(runs)) <= 3


def test_calls_that_differ_are_judged_by_the_unprofiled_ones():
    """The profiler met the short call in one run, and the long one in the other."""
    old, new = run(1), run(2, machine=1.4, gauges=1.0)
    old, new = (replace(each, samples=slow_at(seed, every(2), 1.4).samples) for seed, each in ((1, old), (2, new)))
    new.rows[0].layers[:] = [replace(layer, calls=2) for layer in new.rows[0].layers]
    assert diff(old, new).verdict != "slower"


@pytest.mark.parametrize(
    ("before", "after", "exceeded"),
    [(9_700_000, 410_000_000, True), (10**9, 104 * 10**7, False), (10**9, 10**8, False), (1000, 5000, False)],
)
def test_peak_memory_is_reported_and_limited(before, after, exceeded):
    old, new = replace(run(1), peak_memory_bytes=before), replace(run(2), peak_memory_bytes=after)
    result = compare(old, new, 0.05, ("old", "new"), 0.05)
    assert (result.verdict, result.memory.exceeded) == ("unchanged", exceeded)
    assert f"from {units.size(before)} to {units.size(after)}" in result.memory.summary
    assert not diff(old, new).memory.exceeded


def test_peaks_that_can_t_be_compared_are_said_to_be_so(tmp_path):
    old, new = replace(run(1), peak_memory_bytes=10**7), training().load(tmp_path)
    assert any("Only the old run has a peak memory" in note for note in diff(old, new).notes)
    new = replace(new, peak_memory_bytes=10**9)
    assert not compare(old, new, 0.05, ("old", "new"), 0.05).memory.exceeded


@pytest.mark.parametrize(("flops", "known", "is_said"), [(6e9, 1, True), (4e9, 1, False), (6e9, None, False)])
def test_a_change_of_work_is_said_where_all_of_it_is_known(flops, known, is_said):
    rows = [replace(row, flops=known) for row in run(1).rows]
    old, new = replace(run(1), flops=4e9, rows=rows), replace(run(1), flops=flops, rows=rows)
    assert any("from 4.00 GFLOP to 6.00 GFLOP, which is 1.50x" in note for note in diff(old, new).notes) == is_said


def test_wild_samples_raise_no_alarm():
    verdicts = [diff(run(seed, noise=2, steps=4), run(seed + 50, noise=2, steps=4)).verdict for seed in range(20)]
    assert set(verdicts) == {"too noisy"}


def test_one_sample_proves_nothing():
    result = diff(run(1, steps=1), run(2, machine=3, gauges=1.0, steps=1))
    assert (result.verdict, result.low) == ("too noisy", None)
    assert "One sample" in result.notes[0]


def test_other_hardware_is_not_drift():
    result = diff(run(1), run(2, machine=1.5, hardware=replace(PAPER_CPU, threads=1)))
    assert (result.verdict, result.adjusted_ratio) == ("slower", pytest.approx(1.5, rel=0.02))
    assert any("hardware differs" in note for note in result.notes)


def test_traces_compare_time_a_step(tmp_path):
    old = training(steps=4).load(tmp_path)
    assert diff(old, training(steps=50).load(tmp_path)).ratio == pytest.approx(1)
    result = diff(old, training(steps=9, slow=1.5).load(tmp_path))
    assert (result.verdict, named(result.modules)) == ("slower", [(None, "Net.Block.2", "slower")])
    assert result.ratio == pytest.approx(1173 / 1048)
    assert diff(old, training(jitter=lambda step: 1.2).load(tmp_path)).verdict == "slower"
    assert diff(old, training(jitter=lambda step: (0.6, 1.9, 0.8, 1.6)[step]).load(tmp_path)).verdict == "too noisy"


def test_a_trace_with_a_few_slow_steps_is_slower(tmp_path):
    stalls = training(steps=10, jitter=lambda step: 5 if step in (3, 7) else 1)
    assert diff(training(steps=10).load(tmp_path), stalls.load(tmp_path)).verdict == "slower"


def test_without_gauges_a_step_that_is_no_slower_raises_no_alarm():
    old, new = run(1, noise=0), run(2, lambda op, module: 1.25 if module.startswith("h.0") else 0.9, noise=0)
    assert diff(replace(old, gauges={}), replace(new, gauges={})).verdict == "too noisy"
