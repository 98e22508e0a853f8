"""Whole runs on a clock that the test keeps: a step takes what its variant is said to."""

import random
import time
from types import SimpleNamespace

import pytest
import torch
from support import paper_profile
from torch import nn

from ridgeline import timing
from ridgeline.timing import comparison
from ridgeline.tuning import racing, trials, variants
from ridgeline.tuning.candidates import NAMES


@pytest.fixture
def tune(monkeypatch):
    """Stand-ins that round as the real ones do, so that no policy is measured and nothing is compiled."""

    def accelerate(model, weights):
        twin = nn.Module()
        twin.forward = lambda *args: type(model).forward(model, *args) * (1 if weights == "fp32" else 1.01)
        return twin

    monkeypatch.setattr(variants, "accelerate", accelerate)
    monkeypatch.setattr(torch, "compile", lambda fn: fn)
    monkeypatch.setattr("gc.collect", lambda: 0)  # it takes most of a trial, and these leave no cycles
    monkeypatch.setattr("ridgeline.sysinfo.usable_cores", lambda: torch.get_num_threads() + 1)

    def run(step, speedups, only=NAMES, **options):
        def sample(variant, step_s):
            gains = [speedups.get(candidate.name, 1) for candidate in variant.candidates]
            return 1 / torch.tensor([1.0, *(g() if callable(g) else g for g in gains)]).prod().item()

        monkeypatch.setattr(racing, "sample", sample)
        found = trials.tune(step, paper_profile(step), only=only, **{"budget_s": 600, "tolerance": 1e-3} | options)
        return found, {trial.name: trial for trial in (*found.candidates, *found.together)}

    return run


@pytest.fixture
def step():
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(16, 8)).eval(), torch.randn(2, 3, 4, 4)
    return torch.no_grad()(lambda: model(x))


def test_winners_are_tried_together_and_losers_are_shown(tune, step):
    found, by_name = tune(step, {"accelerate": 2, "channels_last": 1.5, "threads": 0.7, "int8-weights": 4})
    assert [by_name[name].verdict for name in ("accelerate", "compile", "int8-weights")] == [
        "faster",
        "no gain",
        "inexact",
    ]
    assert {trial.verdict for name, trial in by_name.items() if "thread" in name} == {"slower"}
    assert by_name["int8-weights"].error == pytest.approx(0.01, rel=1e-3)
    assert (found.best.names, found.best.speedup.median) == (["accelerate", "channels_last"], pytest.approx(3))
    assert found.best.code == [
        "model = model.to(memory_format=torch.channels_last)",
        "model = ridgeline.accelerate(model)",
    ]


def test_a_winner_that_spoils_the_best_is_dropped_again(tune, step):
    gains = iter([1.5] * 2 * racing.MIN_ROUNDS)
    speedups = {"accelerate": 2, "channels_last": lambda: next(gains, 0.8), "compile": 1.2}
    found, _ = tune(step, speedups, only=list(speedups))
    assert [trial.name for trial in found.together] == ["accelerate + channels_last", "accelerate + compile"]
    assert found.best.code == ["model = ridgeline.accelerate(model)", "model.compile()"]


def test_a_wider_tolerance_admits_one_kind_of_weights(tune, step):
    found, _ = tune(step, {"accelerate": 2, "bf16-weights": 3, "int8-weights": 4}, tolerance=0.02)
    assert (found.best.code, found.together) == (['model = ridgeline.accelerate(model, weights="int8")'], [])


def test_a_failure_is_reported_and_the_rest_go_on(tune, step, monkeypatch):
    monkeypatch.setattr(variants, "accelerate", lambda *_, **__: 1 / 0)
    found, by_name = tune(step, {"compile": 1.2})
    assert (by_name["accelerate"].verdict, by_name["accelerate"].detail) == (
        "failed",
        "ZeroDivisionError: division by zero",
    )
    assert found.best.code == ["model.compile()"]


def test_a_set_up_that_outlasts_the_budget_is_stopped(tune, step, monkeypatch):
    def stubborn(fn):
        while True:
            try:
                time.sleep(0.01)
            except Exception:
                continue

    monkeypatch.setattr(torch, "compile", stubborn)
    found, by_name = tune(step, {}, only=["compile"], budget_s=1)
    assert (by_name["compile"].verdict, found.best) == ("out of time", None)


def test_a_win_that_does_not_repeat_is_not_recommended(tune, step):
    gains = iter([1.5] * 2 * racing.MIN_ROUNDS)
    found, by_name = tune(step, {"compile": lambda: next(gains, 1)}, only=["compile"])
    assert (by_name["compile"].verdict, found.best) == ("faster", None)
    assert "won at first" in found.notes[0]


def test_a_winner_that_fails_later_loses_no_other_result(tune, step):
    gains = iter([1.5] * 2 * racing.MIN_ROUNDS)
    found, by_name = tune(step, {"compile": lambda: next(gains, 0) or 1 / 0}, only=["compile", "no_grad"])
    assert (by_name["compile"].verdict, by_name["no_grad"].verdict, found.best) == ("faster", "skipped", None)
    assert "ZeroDivisionError" in found.notes[0]


def test_the_model_is_left_as_it_was(tune):
    model, x, threads = nn.Conv2d(3, 4, 3), torch.randn(2, 3, 4, 4), torch.get_num_threads()
    tune(torch.no_grad()(lambda: model(x)), dict.fromkeys(NAMES, 1.5))
    assert model.weight.is_contiguous() and model.training and "forward" not in vars(model)
    assert torch.get_num_threads() == threads


def test_accelerate_comes_with_no_grad_where_that_was_forgotten(tune):
    model, x = nn.Linear(4, 4), torch.ones(4)
    found, by_name = tune(lambda: model(x), {"no_grad": 1.1, "accelerate": 2}, only=["no_grad", "accelerate"])
    assert by_name["no_grad"].code == ["step = torch.no_grad()(step)"]
    assert found.best.code == ["model = ridgeline.accelerate(model)", "step = torch.no_grad()(step)"]


def test_training_is_checked_by_its_forward_pass(tune):
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Dropout()), torch.randn(2, 3, 8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step():
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    found, by_name = tune(step, {"channels_last": 2, "bf16": 3})
    assert (by_name["accelerate"].verdict, by_name["accelerate"].why) == ("skipped", "it is for inference")
    assert by_name["channels_last"].error < 1e-5 < by_name["bf16"].error
    assert found.best.names == ["channels_last"] and "forward pass was checked" in found.notes[0] and model.training


def test_rounding_is_never_recommended_unchecked(tune):
    a = torch.ones(8, 8)
    found, by_name = tune(lambda: (a @ a, None)[1], {"bf16": 3, "compile": 2})
    assert by_name["bf16"].verdict == "inexact"
    assert (found.best.code, found.best.error) == (["step = torch.compile(step)"], None)


ENDINGS = {
    "a count": lambda y: len(y),
    "a constant": lambda y: 1.0,
    "an object and a count": lambda y: (SimpleNamespace(y=y), len(y)),
    "labels": lambda y: y.argmax(-1),
    "a clock reading": lambda y: time.perf_counter_ns(),
    "text": lambda y: "done",
    "nothing": lambda y: None,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_models_own_output_is_checked_whatever_the_step_returns(tune, ending):
    model, x = nn.Linear(4, 4).eval(), torch.randn(2, 4)
    speedups = {"accelerate": 2, "int8-weights": 4}
    found, by_name = tune(torch.no_grad()(lambda: ENDINGS[ending](model(x))), speedups, only=list(speedups))
    assert (by_name["int8-weights"].verdict, by_name["int8-weights"].error) == (
        "inexact",
        pytest.approx(0.01, rel=1e-3),
    )
    assert (found.best.names, found.best.error) == (["accelerate"], 0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_model_is_checked_too(tune):
    model, x = torch.jit.script(nn.Linear(4, 4)), torch.randn(2, 4)
    _, by_name = tune(torch.no_grad()(lambda: len(model(x))), {"bf16": 4}, only=["bf16"])
    assert by_name["bf16"].error > 1e-4


def test_a_step_whose_cache_grows_is_checked_on_a_copy_of_it(tune):
    class Decoder(nn.Linear):
        def forward(self, x, cache):
            cache.append(x)
            return super().forward(torch.stack(cache))

    model, x, cache = Decoder(4, 4), torch.ones(4), []
    _, by_name = tune(torch.no_grad()(lambda: model(x, cache)), {"int8-weights": 4}, only=["int8-weights"])
    assert by_name["int8-weights"].error == pytest.approx(0.01, rel=1e-3)


def test_every_model_is_checked_and_not_only_the_one_whose_output_is_returned(tune):
    class Labeller(nn.Linear):
        def forward(self, x):
            return super().forward(x).argmax(-1) * 0

    models, x = (Labeller(4, 4), nn.Linear(4, 4)), torch.randn(2, 4)
    found, by_name = tune(torch.no_grad()(lambda: [m(x) for m in models][-1]), {"bf16": 4}, only=["bf16"], tolerance=1)
    assert (by_name["bf16"].verdict, by_name["bf16"].error, found.best) == ("inexact", None, None)


@pytest.mark.parametrize("result", [8, 8.0, torch.ones(2)])
def test_a_result_that_does_not_come_from_the_work_checks_no_rounding(tune, result):
    a = torch.randn(8, 8)
    found, by_name = tune(lambda: (a @ a, result)[1], {"bf16": 3}, only=["bf16"])
    assert (by_name["bf16"].verdict, by_name["bf16"].error, found.best) == ("inexact", None, None)


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(4, 4)

    def forward(self, x):
        return nn.functional.dropout(self.inner(x), 0.5, self.training)


@pytest.mark.parametrize("returns", [False, True])
@pytest.mark.parametrize("method", ["__call__", "forward"])  # the second hides the outermost module from hooks
@pytest.mark.parametrize("make", [lambda: nn.Dropout(1e-9), lambda: nn.BatchNorm1d(4), nn.RReLU, Noisy])
def test_leaving_training_mode_is_no_speed_up_at_any_tolerance(tune, make, method, returns):
    model, x = nn.Sequential(nn.Linear(4, 4), layer := make()).eval(), torch.randn(8, 4)
    step = torch.no_grad()(lambda: [None, getattr(model, method)(x)][returns])
    speedups = {"accelerate": 2, "int8-weights": 4}
    assert tune(step, speedups, only=["accelerate"])[0].best.names == ["accelerate"]
    layer.train()
    found, by_name = tune(step, speedups, only=list(speedups), tolerance=100)
    assert found.best is None and layer.training and not hasattr(nn.Module, "training")
    assert all(f"{type(layer).__name__} out of training mode" in by_name[name].why for name in speedups)


@pytest.mark.parametrize("ending", [lambda y, kept: kept.append(y), lambda y, kept: {"loss": y.square().mean()}])
def test_gradients_that_are_kept_for_later_are_not_dropped(tune, ending):
    model, x, kept = nn.Linear(4, 4), torch.ones(4), []
    speedups = {"no_grad": 2, "accelerate": 3}
    found, by_name = tune(lambda: ending(model(x), kept), speedups, only=list(speedups))
    assert found.best is None and all("gradients would be lost" in by_name[name].why for name in speedups)


def test_a_step_that_writes_its_weights_is_not_frozen(tune):
    model, x = nn.Linear(4, 4), torch.ones(4)

    @torch.no_grad()
    def step():
        model.weight.data[1, 2] *= 1 + 1e-6
        return model(x)

    speedups = {"accelerate": 2, "int8-weights": 4}
    found, by_name = tune(step, speedups, only=list(speedups), tolerance=1)
    assert found.best.names == ["accelerate"] and "wouldn't follow" in by_name["int8-weights"].why


SWITCHES = {  # each undoes itself
    "in place": lambda layer: layer.weight.neg_(),
    "signs through data": lambda layer: layer.weight.data.neg_(),
    "rows through data": lambda layer: layer.weight.data.copy_(layer.weight.flip(0)),
    "new data": lambda layer: setattr(layer.weight, "data", layer.weight.flip(1)),
    "a new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(-layer.weight)),
}


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("switch", SWITCHES)
def test_a_step_that_ends_on_the_weights_it_began_with_is_not_frozen(tune, switch, inside):
    def switched(call):
        SWITCHES[switch](model[0])
        y = call(torch.ones(4))
        SWITCHES[switch](model[0])
        return y

    class Switching(nn.Sequential):
        def forward(self, x):
            return switched(self[0]) if inside else self[0](x)

    model = Switching(nn.Linear(4, 4))
    step = torch.no_grad()(lambda: model(None) if inside else switched(model))
    found, by_name = tune(step, {"int8-weights": 4}, only=["int8-weights"], tolerance=1)
    assert found.best is None and "wouldn't follow" in by_name["int8-weights"].why
    assert not any(module._forward_pre_hooks for module in model.modules())


def test_a_race_ends_at_its_budget(monkeypatch):
    now, noise = [0.0], iter([1, 2, 2, 1, 1, 1] * 100)

    def sample(variant, step_s):
        now[0] += 1
        return next(noise)

    monkeypatch.setattr(timing, "clock", lambda: now[0])
    monkeypatch.setattr(racing, "sample", sample)
    assert len(racing.race(["a", "b"], 1, enough_s=1, max_s=100)[0].times_s) == racing.MIN_ROUNDS
    assert len(racing.race(["a", "b"], 1, enough_s=100, max_s=7)[0].times_s) == 3


@pytest.mark.parametrize(("gain", "least", "most"), [(1, 0, 5), (1.2, 95, 100)])
def test_stopping_early_seldom_crowns_a_tie_or_misses_a_gain(monkeypatch, gain, least, most):
    rng = random.Random(0)
    monkeypatch.setattr(timing, "clock", lambda: 0.0)
    monkeypatch.setattr(racing, "sample", lambda time_s, step_s: time_s * rng.lognormvariate(0, 0.1))
    races = (racing.race([gain, 1], 1, enough_s=1, max_s=1) for _ in range(100))
    verdicts = [racing.verdict(racing.speedup(comparison.speedups(*times))) for times in races]
    assert least <= verdicts.count("faster") <= most
