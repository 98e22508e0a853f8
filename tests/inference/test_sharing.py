"""A twin reads the weights that it shares in place, so no change to them leaves an output stale."""

import copy
import gc
import mmap
import pickle
import random
import weakref
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from transformers.pytorch_utils import Conv1D

from ridgeline import accelerate
from ridgeline.hardware.library import using_threads

from .layers import assert_close, assert_same, block, each_backend, ops_of, says_once, scrambled

pytestmark = each_backend
either = pytest.mark.parametrize("through", ["original", "twin"])


def but_one_weight(model):
    state = copy.deepcopy(model.state_dict())
    state["0.weight"][7, 5] += 1
    return state


def merge_low_rank(model):
    up = torch.randn(40, 2)
    up[:20] = 0
    model[0].weight.data += up @ torch.randn(2, 12)


CHANGES = {
    "pruned rows": lambda model: model[0].weight.data[20:30].zero_(),
    "low-rank merge": merge_low_rank,
    "numpy": lambda model: model[0].weight.detach().numpy()[7].fill(1),
    "same address, other strides": lambda model: setattr(model[0].weight, "data", model[0].weight.data.view(12, 40).T),
    "no unit stride": lambda model: setattr(model[0], "weight", nn.Parameter(torch.randn(40, 24)[:, ::2])),
    "padded rows": lambda model: setattr(model[0], "weight", nn.Parameter(torch.randn(40, 24)[:, 5:17])),
    "expanded": lambda model: setattr(model[0], "weight", nn.Parameter(torch.randn(12).expand(40, 12))),
    "negated": lambda model: setattr(model[0], "weight", nn.Parameter(torch._neg_view(model[0].weight.data))),
    "load": lambda model: model.load_state_dict(but_one_weight(model)),
    "assign": lambda model: model.load_state_dict(block().state_dict(), assign=True),
    "new weight": lambda model: setattr(model[0], "weight", nn.Parameter(torch.randn(40, 12))),
    "new transposed weight": lambda model: setattr(model[0], "weight", nn.Parameter(torch.randn(12, 40).T)),
    "new bias": lambda model: setattr(model[3], "bias", nn.Parameter(torch.randn(9))),
    "strided bias": lambda model: setattr(model[0], "bias", nn.Parameter(torch.randn(80)[::2])),
    "broadcast bias": lambda model: setattr(model[3], "bias", nn.Parameter(torch.ones(1))),
    "no bias": lambda model: [setattr(model[at], "bias", None) for at in (0, 2)],
    "no norm weight": lambda model: setattr(model[4], "weight", None),
    "one weight": lambda model: model[0].weight[7, 5].add_(1),
    "through state_dict": lambda model: model.state_dict()["3.weight"][7, 5].add_(1),
    "foreach": lambda model: torch._foreach_add_([model[0].weight[7:]], 1),
    "vectors": lambda model: [p.data[-1].add_(1) for p in model.parameters() if p.ndim == 1],
    "new data": lambda model: [setattr(p, "data", p + 0.1) for p in model.parameters()],
    "bf16 and back": lambda model: model.bfloat16().float(),
    "moved, then edited": lambda model: model.share_memory()[2].weight.add_(1),
}


@either
@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_change_shows_in_both(backend, through, change):
    fast, x = accelerate(model := block()), torch.randn(3, 12)
    assert_same(fast, model, x)
    before = model(x)
    CHANGES[change](fast if through == "twin" else model)
    assert (model(x) - before).abs().max() > 1e-3
    assert_same(fast, model, x)


@pytest.mark.parametrize("how", ["fused", "foreach"])
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam])
def test_optimizer_steps(backend, optimizer, how):
    fast = accelerate(model := block())
    steps = optimizer(model.parameters(), lr=0.5, **{how: True})
    (weight := model[0].weight).grad = torch.zeros(40, 12)
    weight.grad[7, 5] = 1
    for _ in range(3):
        assert_same(fast, model)
        steps.step()


@either
def test_a_weight_that_shrinks_in_place(backend, through):
    fast = accelerate(layer := nn.Linear(12, 40))
    assert_same(fast, layer)
    for p in (fast if through == "twin" else layer).parameters():
        p.data = p.data[:7]
    assert_same(fast, layer)


@pytest.mark.parametrize("transposed", [False, True])
def test_random_shapes_and_layouts_match_float64(backend, transposed):
    pick = random.Random(0)
    for _ in range(40):
        M, K, N = (pick.choice([1, pick.randint(2, 20), pick.randint(21, 300)]) for _ in range(3))
        layer = scrambled(Conv1D(N, K) if transposed else nn.Linear(K, N, bias=pick.random() < 0.5))
        rows, columns = layer.weight.shape
        padded = torch.randn(rows + 3, columns + 5) / K**0.5
        layer.weight.data = pick.choice([padded, padded.T.contiguous().T])[1 : 1 + rows, 2 : 2 + columns]
        fast, exact, x = accelerate(layer), copy.deepcopy(layer).double(), torch.randn(M, K)
        with using_threads(pick.choice([1, 3])):
            assert_same(fast, lambda x, exact=exact: exact(x.double()).float(), x)
            assert ops_of(partial(fast, x))["ridgeline::linear"] == 1


def test_it_holds_no_tensor_that_the_model_has_dropped(backend):
    assert_same(fast := accelerate(model := block()), model)
    memory = [weakref.ref(p.untyped_storage()) for p in model.parameters()]
    model.load_state_dict(block().state_dict(), assign=True)
    gc.collect()
    assert not any(each() is not None for each in memory)
    assert_same(fast, model)


WRAPS = {
    "pruned": (lambda m: prune.l1_unstructured(m, "weight", 0.5), lambda m: prune.remove(m, "weight")),
    "pruned bias": (lambda m: prune.l1_unstructured(m, "bias", 0.5), lambda m: prune.remove(m, "bias")),
    "normed": (parametrizations.weight_norm, lambda m: parametrize.remove_parametrizations(m, "weight")),
    "parametrised bias": (
        lambda m: parametrize.register_parametrization(m, "bias", nn.Tanh()),
        lambda m: parametrize.remove_parametrizations(m, "bias"),
    ),
}


@either
@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("make", [lambda: nn.Linear(12, 5), lambda: nn.LayerNorm(12), lambda: nn.Conv1d(3, 2, 3)])
@torch.no_grad()
def test_pruning_or_parametrising_one_model_leaves_both_true_to_their_state_dicts(backend, through, wrap, make):
    apply, remove = WRAPS[wrap]
    model, plain, wrapped = scrambled(make()), make(), make()
    assert_same(fast := accelerate(model), model)
    changed, other = (fast, model) if through == "twin" else (model, fast)
    apply(changed), apply(wrapped)
    for each, like in ((changed, wrapped), (other, plain)):
        like.load_state_dict(each.state_dict())
        assert_same(each, like)
    late = accelerate(changed)
    remove(changed)
    assert_same(fast, model)
    wrapped.load_state_dict(late.state_dict())
    assert_same(late, wrapped)


@torch.no_grad()
def test_buffers_are_shared_and_modules_are_not(backend):
    fast = accelerate(model := block().append(nn.BatchNorm1d(9)).eval())
    model[6].running_mean = torch.ones(9)
    assert_same(fast, model)
    before = copy.deepcopy(model)
    model[0] = nn.Linear(12, 40)
    torch.testing.assert_close(fast.state_dict(), before.state_dict())
    assert_same(fast, before)


def test_the_original_still_pickles_alone_and_compiles(backend):
    fast = accelerate(model := block())
    assert b"ridgeline" not in pickle.dumps(model)
    assert_same(fast, torch.compile(model, fullgraph=True, backend="eager"))
    torch.compiler.reset()


def test_it_returns_from_another_dtype(backend):
    assert_same(fast := accelerate(model := block()), model)
    with says_once("float64"):
        assert_same(fast.double(), model, torch.randn(3, 12).double())
    assert_same(fast, model.float())
    assert ops_of(lambda: fast(torch.randn(3, 12)))["ridgeline::linear"] == 2


def test_its_own_attributes_take_effect(backend):
    assert_same(fast := accelerate(model := block()), model)
    for at, name, value in ((2, "eps", 0.5), (4, "eps", 0.5), (1, "approximate", "tanh")):
        for each in (model, fast):
            setattr(each[at], name, value)
        assert_same(fast, model, 3 * torch.randn(3, 12))


@either
@torch.inference_mode()
def test_weights_made_in_inference_mode(backend, through):
    model, other = block(), block()
    assert_same(fast := accelerate(model), model)
    (fast if through == "twin" else model).load_state_dict(other.state_dict())
    assert_same(fast, other)
    fast.load_state_dict(but_one_weight(model))
    assert_same(fast, model)


def test_it_may_be_made_and_first_run_in_inference_mode(backend):
    model = block()
    with torch.inference_mode():
        assert_same(fast := accelerate(model), model)
        model[0].weight[7, 5] += 1
        assert_same(fast, model)
    assert_same(fast, model)


def test_unaligned_weights_in_a_mapped_file(backend, tmp_path):
    model, mapped, state, offset = block(), block(), {}, 1
    (path := tmp_path / "weights").write_bytes(
        b"\0" + b"".join(t.numpy().tobytes() for t in model.state_dict().values())
    )
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    for name, t in model.state_dict().items():
        state[name] = torch.frombuffer(memory, dtype=t.dtype, count=t.numel(), offset=offset).view(t.shape)
        offset += t.nbytes
    mapped.load_state_dict(state, assign=True)
    assert_same(fast := accelerate(mapped), model)
    assert ops_of(lambda: fast(torch.randn(3, 12)))["ridgeline::linear"] == 2
    with torch.no_grad():
        for each in (model, mapped):
            each[2].weight[-1] = 3
    assert_same(fast, model)


@torch.no_grad()
def test_a_functional_call_borrows_other_weights(backend):
    fast, other, x = accelerate(model := block()), block(), torch.randn(3, 12)
    assert_same(fast, model)
    assert_close(torch.func.functional_call(fast, other.state_dict(), x), other(x))
    assert_same(fast, model)
