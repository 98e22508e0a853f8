"""No change to the weights leaves an output stale."""

import copy
import mmap

import pytest
import torch
from torch import nn

from ridgeline import accelerate

from .layers import OPS, assert_close, assert_same, block, each_backend, ops_of, says_once

pytestmark = each_backend
either = pytest.mark.parametrize("through", ["original", "twin"])


def but_one_weight(model):
    """So that a glimpse at the first values sees nothing new."""
    state = copy.deepcopy(model.state_dict())
    state["0.weight"][7, 5] += 1
    return state


CHANGES = {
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


def test_nothing_is_packed_again_without_cause(backend):
    assert_same(fast := accelerate(model := block()), model)
    packed, other = fast[0].forward._prepared, block()
    other(torch.randn(3, 12)).sum().backward()
    torch.optim.SGD(other.parameters()).step()
    model[0].bias.data.add_(1)
    assert_same(fast, model, torch.randn(5, 12))
    assert fast[0].forward._prepared is packed


def test_it_returns_from_another_dtype(backend):
    assert_same(fast := accelerate(model := block()), model)
    with says_once("float64"):
        assert_same(fast.double(), model, torch.randn(3, 12).double())
    assert_same(fast, model.float())
    assert ops_of(lambda: fast(torch.randn(3, 12)))[OPS[backend]] == 2


def test_calling_it_again_picks_up_untracked_writes(backend):
    assert_same(fast := accelerate(model := block()), model)
    model[0].weight.detach().numpy()[7, 5] += 1
    model[2].eps = 0.5
    assert_same(accelerate(model), model)
    fast[2].eps = 0.5
    assert_same(accelerate(fast), model)


@either
@torch.inference_mode()
def test_weights_made_in_inference_mode_that_start_with_a_padding_row(backend, through):
    model, other = block(), block()
    for each in (model, other):
        each[0].weight[:2] = 0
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
    assert ops_of(lambda: fast(torch.randn(3, 12)))[OPS[backend]] == 2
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
