import sys

import pytest

import ridgeline
from ridgeline.errors import UserCodeError
from ridgeline.workloads import targets
from ridgeline.workloads.options import Options

SCRIPT = """
import torch
layer, x = torch.nn.Linear(8, 4), torch.ones(2, 8)
def step(): return layer(x)
def factory(batch=1): return lambda: layer(torch.ones(batch, 8))
def pair(): return layer, x
def bare(): return layer
def needy(x): pass
def broken(): raise ValueError("mine")
if __name__ == "__main__": raise SystemExit("not for a profile")
"""


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    (tmp_path / "my model.py").write_text(SCRIPT)
    return lambda function, **options: targets.build(f"{tmp_path}/my model.py:{function}", Options(**options))


@pytest.mark.parametrize(
    ("function", "options", "flops"),
    [("step", {}, 128), ("factory", {"batch": 5}, 320), ("pair", {}, 128), ("pair", {"mode": "train"}, 256)],
)
def test_each_form_of_function(build, function, options, flops):
    assert ridgeline.count(build(function, **options).step).matmul_flops == flops


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("stpe", {}, "Did you mean step"),
        ("", {}, "Name a function"),
        ("x", {}, "not a function"),
        ("bare", {}, "without inputs"),
        ("needy", {}, "Give its parameters defaults"),
        ("step", {"batch": 2}, "--batch doesn't apply"),
    ],
)
def test_mistakes(build, function, options, message):
    with pytest.raises(ridgeline.InputError, match=message):
        build(function, **options)


def test_the_users_exception_is_kept(build):
    with pytest.raises(UserCodeError) as caught:
        build("broken")
    assert str(caught.value.__cause__) == "mine"
