"""What the twin computes, what it shares, and when it falls back."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune

from ridgeline import InputError, accelerate
from ridgeline.inference.routed import MAX_PLANS
from ridgeline.records.policy import Rule

from .layers import assert_close, assert_same, block, each_backend, ops_of, routed, says_once, scrambled


@each_backend
def test_every_layer_leaves_torch(backend):
    fast = accelerate(block())
    ran = ops_of(lambda: fast(torch.randn(3, 12)))
    assert [ran[op] for op in ("ridgeline::linear", "ridgeline::gelu", "ridgeline::layernorm")] == [2, 2, 1]
    assert (ran["ridgeline::rmsnorm"], ran["aten::linear"]) == (1, 0)


@each_backend
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inputs_of_any_rank_and_layout_match_float64(backend, mode):
    fast, exact = accelerate(model := block()), copy.deepcopy(model).double()
    x = torch.randn(4, 12)
    unaligned = torch.frombuffer(bytearray(b"\0" + x.numpy().tobytes()), dtype=x.dtype, offset=1).view(4, 12)
    odd = x[0], x[:0], x[::2], x[:1].expand(4, 12), torch.randn(12, 4).T, torch._neg_view(x), unaligned
    with mode():
        for given in (x, x, *odd, *odd, torch.randn(2, 3, 70, 12)):
            assert_close(fast(given), exact(given.double()).float())


@pytest.mark.parametrize("backend", [Rule({"M": 1, "K": 1, "N": 1}, 4 * 12 * 40, "packed", "torch")], indirect=True)
def test_the_policy_picks_for_each_shape():
    fast = accelerate(layer := nn.Linear(12, 40))
    for shape, ours in (((2, 2, 12), 1), ((5, 12), 0), ((12,), 1)):
        assert ops_of(partial(fast, torch.randn(shape)))["ridgeline::linear"] == ours
        assert_same(fast, layer, torch.randn(shape))


@pytest.mark.parametrize("backend", ["torch"], indirect=True)
def test_a_layer_that_would_never_leave_torch_is_not_touched():
    assert routed(accelerate(block())) == {}


def test_a_forward_outlives_its_layer():
    assert_same(accelerate(layer := nn.Linear(12, 5)).forward, layer)


def test_more_shapes_than_are_remembered():
    fast = accelerate(layer := nn.Linear(12, 5))
    for rows in range(1, MAX_PLANS + 9):
        assert_same(fast, layer, torch.randn(rows, 12))
    assert len(fast.forward._plans.by_shape) <= MAX_PLANS


@torch.no_grad()
def test_a_wrong_call_raises_what_torch_would_and_a_named_one_works():
    fast, x = accelerate(layer := nn.Linear(12, 5)), torch.randn(3, 12)
    assert_close(fast(input=x), layer(x))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        fast(torch.randn(3, 11))


def test_the_original_is_left_as_it_was():
    model = block().append(nn.Dropout()).train()
    names = [set(vars(module)) for module in model.modules()]
    fast = accelerate(model)
    assert not any(module.training for module in fast.modules())
    assert all(module.training for module in model.modules())
    assert [set(vars(module)) for module in model.modules()] == names
    assert [type(module) for module in fast.modules()] == [type(module) for module in model.modules()]
    assert [(name, id(p)) for name, p in fast.state_dict(keep_vars=True).items()] == [
        (name, id(p)) for name, p in model.state_dict(keep_vars=True).items()
    ]
    assert ops_of(lambda: model(torch.randn(3, 12)))["ridgeline::linear"] == 0


@torch.no_grad()
def test_hooks_come_along_and_later_ones_stay_where_they_were_set():
    model, x, seen = block(), torch.randn(3, 12), []
    model[0].register_forward_pre_hook(lambda _, args: 2 * args[0])
    model[2].register_forward_hook(lambda _, args, kwargs, out: out + 1, with_kwargs=True)
    assert_same(fast := accelerate(model), model)
    handle = fast[3].register_forward_hook(lambda module, *_: seen.append(module))
    fast(x), model(x), handle.remove(), fast(x)
    assert seen == [fast[3]]


class Tapped(nn.Module):
    """Returns what a hook of its own has put aside."""

    def __init__(self, how):
        super().__init__()
        self.inner, self.drop = nn.Linear(12, 5), nn.Dropout()
        self.steps = [self.inner, lambda x: self.drop(x)]
        hooks = {"method": self.keep, "partial": partial(Tapped.keep, self), "closure": lambda *all: self.keep(*all)}
        self.inner.register_forward_hook(hooks[how])

    def keep(self, module, args, out):
        self.kept = out

    def forward(self, x):
        return self.steps[1](self.steps[0](x)) + self.kept


@pytest.mark.parametrize("how", ["method", "partial", "closure"])
def test_what_referred_to_the_original_refers_to_the_twin(how):
    (model := Tapped(how))(torch.randn(3, 12))
    fast, x = accelerate(model), torch.randn(3, 12)
    with torch.no_grad():
        assert_close(fast(x), 2 * F.linear(x, model.inner.weight, model.inner.bias))
    assert ops_of(lambda: fast(x))["ridgeline::linear"] == 1


def test_a_loading_hook_outlives_the_original():
    model, seen = block(), []
    model[0].register_load_state_dict_pre_hook(lambda module, *_: seen.append(module))
    model = accelerate(model)
    model.load_state_dict(block().state_dict())
    assert seen == [model[0]]


def test_a_layer_used_twice_has_one_twin():
    layer = nn.Linear(12, 12)
    fast = accelerate(model := nn.Sequential(layer, layer))
    assert fast[0] is fast[1]
    assert_same(fast, model)


@each_backend
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_accelerated_and_has_weights_of_its_own(backend, clone):
    assert_same(fast := accelerate(model := block()), model)
    assert_same(copied := clone(fast), model)
    copied.load_state_dict((other := block()).state_dict())
    assert_same(copied, other)
    assert_same(fast, model)
    assert ops_of(lambda: copied(torch.randn(3, 12)))["ridgeline::linear"] == 2


def test_deleting_it_frees_the_packed_weights_without_a_collection():
    assert_same(fast := accelerate(model := block(), frozen=True), model)
    panels = weakref.ref(fast[0].weight.panels)
    gc.collect()  # torch.testing leaves cycles that hold its callers
    gc.disable()
    try:
        del fast
        assert panels() is None
    finally:
        gc.enable()


@each_backend
def test_several_threads_from_the_first_call_on(backend):
    fast, inputs = accelerate(model := block()), [torch.randn(1 + at % 70, 12) for at in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(torch.no_grad()(fast), inputs)), list(map(model, inputs)))


@pytest.mark.parametrize("frozen", [False, True])
def test_gradients_are_torchs(frozen):
    model, x = block().requires_grad_(not frozen), torch.randn(3, 12, requires_grad=frozen)
    assert_same(fast := accelerate(model), model)
    wanted = [x] if frozen else list(model.parameters())
    with says_once("gradients"):
        for _ in range(2):
            assert_close(torch.autograd.grad(fast(x).sum(), wanted), torch.autograd.grad(model(x).sum(), wanted))


def test_a_model_that_wants_no_gradients_needs_no_no_grad():
    fast, x = accelerate(model := block().requires_grad_(False)), torch.randn(3, 12)
    assert_close([fast(x), fast(x)], [model(x)] * 2)


def test_autocast_is_torchs():
    assert_same(fast := accelerate(layer := nn.Linear(12, 5)), layer)
    with says_once("autocast"), torch.autocast("cpu"):
        assert_same(fast, layer)


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("to", [torch.float64, "meta"])
def test_other_dtypes_and_devices_are_torchs(to, early):
    model = block().to(to) if early else block()
    with says_once(str(to)):
        fast = accelerate(model)
        assert_same(fast, model.to(to), torch.randn(3, 12).to(to))


def test_a_forward_that_another_library_set_is_kept():
    layer = nn.Linear(12, 5)
    layer.forward = lambda x: -nn.Linear.forward(layer, x)
    assert_same(accelerate(layer), layer)


@pytest.mark.parametrize(
    "wrap",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        partial(prune.l1_unstructured, name="weight", amount=0.5),
    ],
)
def test_layers_that_compute_their_weight_stay_torchs(wrap):
    wrap((model := block())[0])
    assert_same(fast := accelerate(model.eval()), model)
    assert_same(fast, scrambled(model))
    assert "0" not in routed(fast)
    assert "3" in routed(fast)


def test_a_lazy_layer_must_have_run():
    model = nn.Sequential(nn.LazyLinear(5))
    with pytest.raises(InputError, match="Run the model once"):
        accelerate(model)
    model(torch.randn(3, 12))
    assert_same(fast := accelerate(model), model)
    assert routed(fast) == {"0": "linear"}


@pytest.mark.filterwarnings("ignore:.*nested.tensor")
@pytest.mark.parametrize("batch_first", [False, True])  # with it, torch runs a whole layer as one op
@torch.no_grad()
def test_torchs_transformer(batch_first):
    model = scrambled(nn.TransformerEncoder(nn.TransformerEncoderLayer(12, 2, 20, batch_first=batch_first), 2))
    fast, x, padding = accelerate(model), torch.randn(4, 4, 12), torch.ones(4, 4).triu(1).bool()
    assert_same(fast, model, x)
    assert_close(fast(x, src_key_padding_mask=padding), model(x, src_key_padding_mask=padding))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_mistakes_are_named():
    with pytest.raises(InputError, match="not a function"):
        accelerate(block)
    with pytest.raises(InputError, match="weights must be"):
        accelerate(block(), weights="int3")
    with pytest.raises(InputError, match="Accelerate first"):
        accelerate(nn.Sequential(torch.jit.script(nn.ReLU())))
