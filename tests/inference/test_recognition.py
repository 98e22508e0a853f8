"""Layers that only look like ours are left alone."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from transformers.activations import GELUActivation

from ridgeline import accelerate

from .layers import assert_same, ops_of, routed, scrambled


def written(forward):
    layer = type("Written", (nn.Module,), {"forward": forward})()
    layer.weight, layer.eps = nn.Parameter(torch.ones(12)), 1e-6
    return layer


def activation(act):
    layer = type("Activation", (nn.Module,), {"forward": lambda self, x: self.act(x)})()
    layer.act = act
    return layer


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class TwoEpsilons(nn.LayerNorm):
    variance_epsilon = 0.5


LAYERS = {
    "rms": ("rmsnorm", lambda: written(lambda s, x: x * (x.pow(2).mean(-1, True) + s.eps).rsqrt() * s.weight)),
    "offset": (None, lambda: written(lambda s, x: x * (x.pow(2).mean(-1, True) + s.eps).rsqrt() * (1 + s.weight))),
    "eps outside": (None, lambda: written(lambda s, x: x / (x.pow(2).mean(-1, True).sqrt() + s.eps) * s.weight)),
    "eps ignored": (None, lambda: written(lambda s, x: x * (x.pow(2).mean(-1, True) + 1e-5).rsqrt() * s.weight)),
    "channels": (None, lambda: written(lambda s, x: x * (x.pow(2).mean(1, True) + s.eps).rsqrt() * s.weight)),
    "no bias": ("layernorm", lambda: nn.LayerNorm(12, bias=False)),
    "two epsilons": ("layernorm", lambda: TwoEpsilons(12)),
    "two axes": (None, lambda: nn.LayerNorm((12, 12))),
    "no weight": (None, lambda: nn.LayerNorm(12, elementwise_affine=False)),
    "subclass": (None, lambda: Doubled(12, 5)),
    "gelu": ("gelu", lambda: activation(F.gelu)),
    "quick": (None, lambda: activation(lambda x: x * (1.702 * x).sigmoid())),
    "clipped": (None, lambda: activation(lambda x: F.gelu(x).clip(-10, 10))),
    "graph": (None, lambda: torch.fx.symbolic_trace(nn.Linear(12, 5))),
}


@pytest.mark.parametrize("name", LAYERS)
def test_only_what_we_compute_is_swapped(name):
    op, make = LAYERS[name]
    fast = accelerate(model := scrambled(nn.Sequential(make(), nn.Linear(1, 1))))
    assert routed(fast).get("0") == op
    assert_same(fast[0], model[0], torch.randn(3, 12, 12))


def test_an_activation_that_calls_a_method_of_its_own_runs_on_our_kernel():
    fast = accelerate(layer := GELUActivation(use_gelu_python=True))
    assert_same(fast, layer)
    assert ops_of(lambda: fast(torch.randn(3, 12)))["ridgeline::gelu"] == 1


def test_trying_a_random_layer_spares_the_seed():
    layer, before = activation(F.dropout), torch.get_rng_state()
    assert routed(accelerate(layer)) == {}
    assert torch.equal(torch.get_rng_state(), before)
