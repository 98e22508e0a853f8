"""Profiles with times that the tests choose, so that no assertion depends on a clock."""

import msgspec
import numpy as np
import pytest
from kineto import training
from support import PAPER_CPU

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


def test_a_slowdown_of_only_some_steps_is_not_called_no_change():
    mostly = np.where(np.arange(21) < 16, 1.5, 1)
    assert diff(run(1), run(2, lambda op, module: mostly)).verdict == "too noisy"


def test_wild_samples_raise_no_alarm():
    verdicts = [diff(run(seed, noise=2, steps=4), run(seed + 50, noise=2, steps=4)).verdict for seed in range(20)]
    assert set(verdicts) == {"too noisy"}


def test_one_sample_proves_nothing():
    result = diff(run(1, steps=1), run(2, machine=3, gauges=1.0, steps=1))
    assert (result.verdict, result.low) == ("too noisy", None)
    assert "One sample" in result.notes[0]


def test_other_hardware_is_not_drift():
    result = diff(run(1), run(2, machine=1.5, hardware=msgspec.structs.replace(PAPER_CPU, threads=1)))
    assert (result.verdict, result.adjusted_ratio) == ("slower", pytest.approx(1.5, rel=0.02))
    assert "hardware differs" in result.notes[0]


def test_traces_compare_time_a_step(tmp_path):
    old = training(steps=4).load(tmp_path)
    assert diff(old, training(steps=50).load(tmp_path)).ratio == pytest.approx(1)
    result = diff(old, training(steps=9, slow=1.5).load(tmp_path))
    assert (result.verdict, named(result.modules)) == ("slower", [(None, "Net.Block.2", "slower")])
    assert result.ratio == pytest.approx(1173 / 1048)
    assert diff(old, training(jitter=lambda step: 1.2).load(tmp_path)).verdict == "slower"
    assert diff(old, training(jitter=lambda step: (0.6, 1.9, 0.8, 1.6)[step]).load(tmp_path)).verdict == "too noisy"


def test_a_trace_with_a_few_slow_steps_is_not_called_unchanged(tmp_path):
    stalls = training(steps=10, jitter=lambda step: 5 if step in (3, 7) else 1)
    assert diff(training(steps=10).load(tmp_path), stalls.load(tmp_path)).verdict == "too noisy"


def test_without_gauges_a_step_that_is_no_slower_raises_no_alarm():
    old, new = run(1, noise=0), run(2, lambda op, module: 1.25 if module.startswith("h.0") else 0.9, noise=0)
    old.gauges = new.gauges = {}
    assert diff(old, new).verdict == "too noisy"
