"""The twin under compilers, tracers and the profiler."""

import re

import pytest
import torch
from support import PAPER_CPU, has_torch, require
from torch import nn

import ridgeline
from ridgeline import accelerate
from ridgeline.roofline import live

from .layers import assert_close, assert_same, block, each_backend, ops_of
from .test_huggingface import IDS, decoder


@pytest.fixture(autouse=True)
def _fresh_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    yield
    torch.compiler.reset()


@each_backend
def test_one_graph_serves_every_size_and_follows_the_weights(backend):
    model = block()
    compiled = torch.compile(accelerate(model), fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same(compiled, model)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(compiled, model, torch.randn(70, 12))
        assert ops_of(lambda: compiled(torch.randn(3, 12)))["ridgeline::linear"] == 2
        model[0].weight.detach()[7, 5] += 1
        assert_same(compiled, model)
    model.load_state_dict(block().state_dict(), assign=True)
    assert_same(compiled, model)


def test_inductor():
    require("g++", "clang++")
    model = nn.Sequential(nn.Linear(12, 40), nn.Linear(40, 5))
    assert_same(compiled := torch.compile(accelerate(model), fullgraph=True), model)
    model[0].weight.detach()[7, 5] += 1
    assert_same(compiled, model)
    assert ops_of(lambda: compiled(torch.randn(3, 12)))["ridgeline::linear"] == 2


def test_compiled_gradients_are_torchs():
    compiled, x = torch.compile(accelerate(model := block()), fullgraph=True, backend="aot_eager"), torch.randn(3, 12)
    assert_close(*(torch.autograd.grad(each(x).sum(), list(model.parameters())) for each in (compiled, model)))


def test_a_graph_may_be_given_another_bias():
    fast, given = accelerate(model := block()), {"0.bias": torch.randn(40)}
    whole = has_torch("2.7")  # before it, Dynamo can't iterate over a subclass of dict
    compiled = torch.compile(lambda x: torch.func.functional_call(fast, given, x), fullgraph=whole, backend="aot_eager")
    assert_same(compiled, lambda x: torch.func.functional_call(model, given, x))


def test_it_runs_while_another_thread_compiles(monkeypatch):
    fast = accelerate(model := block())
    monkeypatch.setattr(torch.compiler, "_is_compiling_flag", True)  # all threads share it
    assert_same(fast, model)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("make", [block, lambda: nn.Linear(12, 5)])
@pytest.mark.parametrize(
    "trace",
    [
        lambda model, x: torch.export.export(model, (x,)).module(),
        lambda model, x: torch.export.export(model, (x,), strict=True).module(),
        torch.jit.trace,
        lambda model, x: torch.fx.symbolic_trace(model),
    ],
    ids=["export", "strict", "trace", "fx"],
)
@torch.no_grad()
def test_what_is_traced_computes_the_same(make, trace, request):
    is_strict = re.search("strict" if has_torch("2.7") else "export|strict", request.node.name)
    if is_strict and not has_torch("2.13"):
        pytest.skip("Dynamo's export of a model whose forward was replaced needs a newer torch")
    assert_same(fast := accelerate(model := make()), model)
    assert_same(traced := trace(fast, torch.randn(3, 12)), model)
    if "fx" not in request.node.name:  # which keeps the layers as they are
        assert not any("ridgeline" in op for op in ops_of(lambda: traced(torch.randn(3, 12))))


@torch.no_grad()
def test_vmap_and_forward_mode():
    assert_same(fast := accelerate(model := block()), model)
    x = torch.randn(2, 3, 12)
    assert_same(torch.vmap(fast), model, x)
    assert_close(*(torch.func.jvp(each, (x[0],), (x[1],)) for each in (fast, model)))


@each_backend
@torch.no_grad()
def test_profile_shows_our_ops_and_the_same_products(backend, monkeypatch):
    monkeypatch.setattr(live, "BUDGET_S", 0)
    monkeypatch.setattr(live, "BLOCK_S", 0.01)
    monkeypatch.setattr("ridgeline.hardware.local.measure", lambda *_: PAPER_CPU)
    fast = accelerate(model := decoder())
    profile, want = ridgeline.profile(lambda: fast(IDS)), ridgeline.count(lambda: model(IDS)).matmul_flops
    assert profile.matmul_flops == ridgeline.count(lambda: fast(IDS)).matmul_flops == want
    assert {"ridgeline::linear", "ridgeline::rmsnorm", "ridgeline::rotary"} <= {row.op for row in profile.rows}
    assert [row.op for row in profile.rows if "::" in row.op and row.flops is None] == []


@each_backend
@torch.no_grad()
def test_a_compiled_twin_and_a_first_call_are_counted_once(backend, monkeypatch):
    monkeypatch.setattr(live, "BUDGET_S", 0)
    monkeypatch.setattr(live, "BLOCK_S", 0.01)
    monkeypatch.setattr("ridgeline.hardware.local.measure", lambda *_: PAPER_CPU)
    fast, x, want = accelerate(block()), torch.randn(3, 12), 2 * 3 * (12 * 40 + 40 * 9)
    with ridgeline.record() as run:
        fast(x)
    compiled = torch.compile(fast, fullgraph=True, backend="aot_eager")
    for profile in (run.profile, ridgeline.profile(lambda: compiled(x))):
        assert profile.matmul_flops == want
        assert [row.op for row in profile.rows if "::" in row.op and row.flops is None] == []
    assert ridgeline.count(lambda: compiled(x)).matmul_flops == want
