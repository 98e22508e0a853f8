import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats
import torch
from msgspec.structs import replace
from support import PAPER_CPU, paper_profile
from torch import nn

from ridgeline import InputError
from ridgeline.records import MatmulRate
from ridgeline.records.tuning import Trial
from ridgeline.tuning import candidates, outputs, racing, trials
from ridgeline.tuning.subject import subject_of


class Slotted:
    __slots__ = ("itself", "unset", "y")

    def __init__(self, y):
        self.y, self.itself = y, self


def promising(fn, hardware=PAPER_CPU, has_model=True):
    with torch.no_grad():
        found = candidates.from_profile(paper_profile(fn, hardware), 1, has_model=has_model)
    return {candidate.name for candidate in found if candidate.promising} - {"threads"}


def test_candidates_follow_where_the_time_goes():
    linear, conv = nn.Linear(2048, 2048), nn.Conv2d(64, 64, 3)
    one, many, images = torch.ones(1, 2048), torch.ones(512, 2048), torch.ones(1, 64, 64, 64)
    twins, narrow = {"accelerate", "int8-weights", "int4-weights"}, nn.Linear(2048, 2048, dtype=torch.bfloat16)
    assert promising(lambda: linear(one)) == {*twins, "bf16-weights", "bf16"}
    assert promising(lambda: linear(many)) == {*twins, "bf16"}
    assert promising(partial(narrow, one.bfloat16())) == twins
    assert promising(lambda: linear(many), has_model=False) == {"bf16"}
    assert promising(lambda: many.exp().sin()) == {"compile"}
    emulating = replace(PAPER_CPU, matmul={"bf16": MatmulRate(1e9, False)})
    assert promising(lambda: conv(images), emulating) == {"accelerate", "channels_last"}


def test_names_are_read_as_people_type_them():
    assert candidates.parse_names("Channels-Last, torch.compile,") == ["channels_last", "compile"]
    with pytest.raises(InputError, match="int8-weights"):
        candidates.parse_names("int4")


@pytest.mark.parametrize("rounds", [5, 6, 9, 17, 40])
def test_the_interval_is_the_sign_tests(rounds):
    ratios = np.random.default_rng(rounds).lognormal(size=rounds)
    found, expected = racing.speedup(ratios.tolist()), scipy.stats.quantile_test(ratios).confidence_interval(0.95)
    assert [found.low, found.high] == [None if math.isnan(end) else end for end in expected]


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [
        ([1.1] * 6, "faster"),
        ([1.1] * 5, "too noisy"),
        ([1.01] * 6, "no gain"),
        ([0.9] * 6, "slower"),
        ([0.1] * 2, "slower"),
        ([0.7, 1.5, 1.5] * 2, "too noisy"),
    ],
)
def test_verdicts(ratios, verdict):
    assert racing.verdict(racing.speedup(ratios)) == verdict


@pytest.mark.parametrize(
    ("expected", "got", "error"),
    [
        ({"a": torch.tensor([4.0, 1]), "b": None}, {"a": torch.tensor([4.0, 2]).bfloat16(), "b": None}, 0.25),
        (np.array([2.0, math.nan, -math.inf]), np.array([3.0, math.nan, -math.inf]), 0.5),
        (torch.tensor([2.0, torch.finfo().min]), torch.tensor([3.0, torch.finfo().min]), 0.5),
        (torch.tensor([1.0]), torch.tensor([math.nan]), math.inf),
        (torch.tensor([50000]), torch.tensor([50001]), math.inf),
        ("some text", "some next", math.inf),
        (torch.ones(2), torch.ones(2, 1), math.inf),
        (SimpleNamespace(y=[torch.tensor([4.0])]), SimpleNamespace(y=[torch.tensor([3.0])]), 0.25),
        (Slotted(torch.tensor([4.0])), Slotted(torch.tensor([3.0])), 0.25),
        ([torch.ones(0), 2.0], [torch.ones(0), 2.0], 0),
    ],
)
def test_errors(expected, got, error):
    assert outputs.error(list(outputs.tensors(expected)), list(outputs.tensors(got))) == error


MASKS = {
    "filled": lambda y, banned, filler: y.masked_fill(banned, filler),
    "added": lambda y, banned, filler: y + banned * filler,
    "added twice": lambda y, banned, filler: y + banned * filler + banned.roll(1) * banned * filler,
}


@pytest.mark.parametrize("allowed", [5, 900, 999])
@pytest.mark.parametrize(
    ("mask", "filler"),
    [*((mask, filler) for mask in MASKS for filler in (-1e30, -1e9, -1e4, -100, 1e6)), ("filled", -20)],
)
def test_a_masks_filler_hides_no_error(mask, filler, allowed):
    y, banned = torch.linspace(-1, 1, 1000), torch.arange(1000) >= allowed
    expected, got = (MASKS[mask](each, banned, filler) for each in (y, y + 0.01))
    assert outputs.error([expected], [got]) == pytest.approx(0.01, rel=1e-3)


def test_outliers_and_rounded_fillers_hide_no_error():
    y, large = torch.linspace(-1, 1, 100), torch.tensor([9.0, 30, 200, 1500, 1e4])
    assert outputs.error([torch.cat([y, large])], [torch.cat([y + 0.01, large])]) == pytest.approx(0.01, rel=1e-3)
    assert outputs.error([torch.tensor([1, -1e9])], [torch.tensor([1.25, -1e9]).bfloat16()]) == 0.25


def test_noise_around_zero_is_small_beside_a_result_that_is_otherwise_equal():
    y = torch.linspace(0, 1, 100)
    assert outputs.error([y + 1e-9 * (y == 0)], [y - 1e-9 * (y == 0)]) < 1e-8


def test_models_are_the_outermost_lasting_modules_with_parameters():
    first, second, loss = nn.Sequential(nn.Linear(2, 2)), nn.Linear(2, 2), nn.MSELoss()
    x = torch.ones(2)
    subject = subject_of(lambda: loss(second(nn.Linear(2, 2)(first(x))), x), "cpu", trains=False)
    assert (subject.models, subject.idle_gradients) == ([first, second], True)


@pytest.mark.parametrize(
    ("dtype", "tolerance", "lossy", "verdict"),
    [
        (torch.bfloat16, 1e-3, False, "faster"),
        (torch.bfloat16, 1e-3, True, "inexact"),
        (torch.bfloat16, 1e-5, False, "inexact"),
        (torch.float32, 1e-3, False, "inexact"),
    ],
)
def test_a_16_bit_model_is_allowed_its_own_rounding(dtype, tolerance, lossy, verdict):
    step = torch.no_grad()(partial(nn.Linear(4, 4, dtype=dtype).eval(), torch.ones(2, 4, dtype=dtype)))
    session = trials._Session(subject_of(step, "cpu", trains=False), paper_profile(step), tolerance, 10)
    trial = Trial(names=["accelerate"], why="", error=0.012, speedup=racing.speedup([3.0] * 9))
    session._judge(trial, lossy=lossy)
    assert trial.verdict == verdict
