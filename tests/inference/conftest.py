import warnings

import pytest
import torch
from support import require

from ridgeline.errors import RidgelineWarning
from ridgeline.hardware.library import using_threads
from ridgeline.inference import policies, sweeps
from ridgeline.inference.backends import BACKENDS
from ridgeline.records.policy import Policy


@pytest.fixture(autouse=True)
def backend(request, monkeypatch):
    """Fixes the policies: linear layers get this backend, and the rest ours. None leaves them to be measured."""

    def fixed(op):
        rule = name if op == "linear" or name == "torch" else "fused"
        return Policy(sizes=sweeps.sizes(op), backends=[*BACKENDS[op], "torch"], rule=rule)

    require("cc", "gcc", "clang")
    if name := getattr(request, "param", "packed"):
        monkeypatch.setattr(policies, "policy", fixed)
    # On one thread: tiny layers gain nothing from more, and on a busy machine they wait for each other.
    with using_threads(1), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        torch.manual_seed(0)
        # Or a comparison could pass by falling back.
        warnings.filterwarnings("error", "The accelerated model", RidgelineWarning)
        yield name
