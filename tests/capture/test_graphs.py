"""Fused kernels get the FLOPs of their graphs. test_styles.py checks them under Inductor itself."""

import gc
import weakref

import pytest
import torch
from torch import nn

from ridgeline.capture.graphs import MARK, Graphs, _leave_out_masked
from ridgeline.capture.profiler import Capture
from ridgeline.cost import Cost
from ridgeline.cost.calls import COMPILED_KERNELS, Call
from ridgeline.records import Op


@pytest.fixture
def hidden_flops():
    """Compiles a function, and gives the FLOPs of the graphs that a call runs, as if all their ops were fused."""
    graphs = Graphs()

    def count(function, *args, **options):
        torch.compiler.reset()
        compiled = torch.compile(function, backend=lambda g, _: graphs.compiling(g, lambda: g.forward), **options)
        compiled(*args)
        graphs.is_marking, capture = True, Capture(cuda=False)
        with capture.running(), capture.step():
            compiled(*args)
        marks = [op for op in capture.steps()[0].walk() if op.name.startswith(MARK)]
        calls = [Call(COMPILED_KERNELS, None, "forward", None, None, mark) for mark in marks]
        graphs.fill_in(Op("step", 0, 1, children=marks), calls)
        return [call.fused and call.fused.flops for call in calls]

    return count


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_flops_are_those_of_the_eager_form(hidden_flops, dynamic):
    x, weight = torch.ones(5, 7), torch.ones(7, 3)
    assert hidden_flops(lambda x: (x @ weight).relu() * 2, x, dynamic=dynamic) == [2 * 5 * 7 * 3 + 2 * 5 * 3]


def test_counting_changes_no_tensor_and_draws_no_random_number(hidden_flops):
    state = torch.zeros(6)
    torch._dynamo.mark_static_address(state, guard=True)
    torch.manual_seed(0)
    first, second, third = torch.rand(6), torch.rand(6), torch.rand(6)
    torch.manual_seed(0)
    assert all(hidden_flops(lambda: state.add_(torch.rand(6))))
    assert torch.equal(state, first + second)
    assert state._version == 2
    assert torch.equal(torch.rand(6), third)


def test_an_optimizers_graph_is_counted_and_keeps_no_weight_alive(hidden_flops):
    weight = nn.Parameter(torch.ones(100, 100))
    weight.grad = torch.ones_like(weight)
    flops = sum(hidden_flops(torch.optim.AdamW([weight]).step))
    assert 10 * weight.numel() <= flops <= 16 * weight.numel()
    alive = weakref.ref(weight)
    del weight
    torch.compiler.reset()
    gc.collect()
    assert alive() is None


def test_the_users_own_code_in_a_graph_is_never_run_again(hidden_flops):
    calls = []

    @torch.compiler.allow_in_graph
    def own(x):
        calls.append(type(x))
        return x + 1

    assert hidden_flops(lambda x: own(x) * 2, torch.ones(4)) == []
    assert calls[-2:] == [torch.Tensor, torch.Tensor]


def test_masked_pairs_stay_out_of_compiled_attention():
    def call(name, family, flops):
        return Call(name, None, "forward", family, Cost(flops, flops), Op(name, 0, 0))

    whole = [call("aten::linear", "matmul", 1000), call("aten::scaled_dot_product_attention", "attention", 120)]
    shown = [call("aten::mm", "matmul", 1000), call("aten::bmm", "matmul", 100), call("aten::bmm", "matmul", 100)]
    _leave_out_masked(whole, shown)
    assert [each.cost.matmul_flops for each in shown] == [1000, 60, 60]
