"""Small models, and ways to see what ran."""

import warnings
from collections import Counter
from contextlib import contextmanager

import pytest
import torch
import transformers
from torch import nn

from ridgeline import coverage
from ridgeline.errors import RidgelineWarning
from ridgeline.inference.backends import BACKENDS
from ridgeline.inference.routed import Routed

ATOL = 3e-5
each_backend = pytest.mark.parametrize("backend", list(BACKENDS["linear"]), indirect=True)


def scrambled(model):
    """Norms start as ones and biases as zeros, which would hide mistakes."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model.eval()


def block():
    layers = nn.Linear(12, 40), nn.GELU(), nn.LayerNorm(40), nn.Linear(40, 9, bias=False), nn.RMSNorm(9)
    return scrambled(nn.Sequential(*layers, nn.GELU("tanh")))


def assert_close(got, want):
    torch.testing.assert_close(got, want, atol=ATOL, rtol=1e-4)


@torch.no_grad()
def assert_same(fast, model, x=None):
    """Twice, because a shape's first call takes another path."""
    x = torch.randn(3, 12) if x is None else x
    want = model(x)
    assert_close([fast(x), fast(x)], [want, want])


def assert_native(fast):
    """Gives the number of its plans."""
    if isinstance(fast, transformers.GenerationMixin) and transformers.__version__.startswith("4."):
        pytest.skip("transformers 4 builds a decoder's masks with vmap, which a plan can't hold")
    report = coverage(fast)
    assert (report.unplanned, report.native_share) == ([], 1), report
    return len(report.plans)


def routed(model):
    return {name: m.forward.kind.op for name, m in model.named_modules() if isinstance(m.forward, Routed)}


def ops_of(fn):
    with torch.no_grad(), torch.autograd.profiler.profile() as run:
        fn()
    return Counter(event.name for event in run.function_events)


@contextmanager
def says_once(reason):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RidgelineWarning)
        yield
    (message,) = [str(warning.message) for warning in caught if warning.category is RidgelineWarning]
    assert reason in message
