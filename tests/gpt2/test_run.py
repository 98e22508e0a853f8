import math
from pathlib import Path

import pytest

from ridgeline.errors import InputError
from ridgeline.records.training import Settings


def test_the_rate_rises_in_a_line_and_falls_along_a_cosine():
    settings = Settings(lr=2.0, warmup=4, steps=9, final_lr=0.5)
    falling = [1.5 + math.cos(math.pi * quarter / 4) / 2 for quarter in range(5)]
    assert [settings.rate(step) for step in range(1, 10)] == pytest.approx([0.5, 1, 1.5, 2, *falling])


def test_the_loss_falls_from_that_of_a_uniform_guess(train):
    run = train(size="1x2x16", lr=0.02, steps=60, val_every=25, sample_every=40, prompt="The")
    assert run.losses[0] == pytest.approx(math.log(257), abs=0.1)
    assert run.validation[-1].loss < run.validation[0].loss - 1
    assert [each.step for each in run.validation] == [0, 25, 50, 60]
    assert [(each.step, each.prompt) for each in run.samples] == [(40, "The"), (60, "The")]
    assert run.learning_rates == [run.settings.rate(step) for step in range(1, 61)]


def test_the_seed_decides_everything(train):
    first, again, other = train(seed=1), train(seed=1), train(seed=2)
    assert (first.losses, first.samples) == (again.losses, again.samples)
    assert first.losses != other.losses


def test_watching_a_run_does_not_change_it(train):
    watched = train(Path("run"), val_every=1, val_tokens=24, sample_every=1, sample_tokens=20, save_every=1)
    assert watched.losses == train(val_tokens=0, sample_tokens=0).losses


def test_accumulating_gives_the_losses_of_the_larger_batch(train):
    parts, whole = train(batch=2, accumulate=3, lr=0.02), train(batch=6, lr=0.02)
    assert parts.losses == pytest.approx(whole.losses, abs=1e-4)
    assert parts.validation[-1].loss == pytest.approx(whole.validation[-1].loss, abs=1e-4)


def test_validation_on_the_training_batch_gives_its_loss(train, token_file):
    data = [str(token_file(range(17)))]
    run = train(data=data, val_data=data, val_every=1)
    assert [each.loss for each in run.validation[:-1]] == pytest.approx(run.losses, abs=1e-5)


def test_a_run_that_diverges_stops_and_can_go_on_at_a_lower_rate(train):
    expected = train(lr=0.01).losses
    train(folder := Path("run"), lr=0.01, stop_at=2)
    with pytest.raises(InputError, match=r"non-finite.*Lower --lr.*step-000002 is whole"):
        train(folder, resume=True, lr=1e30, save_every=1)
    assert train(folder, resume=True, lr=0.01).losses == expected
