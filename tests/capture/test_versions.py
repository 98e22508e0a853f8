"""What the adapter works out or records by itself where torch is too old to, against torch where it isn't."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import calls_of, needs_torch
from torch import func, nn
from torch.testing._internal.two_tensor import TwoTensor

import ridgeline
from ridgeline.capture.internals import overloads, profiling
from ridgeline.capture.internals.dispatcher import TorchDispatchMode
from ridgeline.capture.internals.tensors import FakeTensorMode
from ridgeline.capture.profiler import Capture
from ridgeline.cost.forwarding import MODE, SUBCLASS


def walk(events):
    for event in events:
        yield event
        yield from walk(event.children)


@needs_torch("2.7", "recording overloads")
@pytest.mark.filterwarnings("ignore")
def test_an_overload_is_inferred_as_torch_records_it():
    layer, x, square = nn.TransformerEncoderLayer(8, 2, 16), torch.randn(3, 2, 8), torch.randn(4, 4)
    scripted = torch.jit.trace(lambda a: (a @ a).relu() @ a + a.sum(0), square)
    config = profiling.config(all_threads=False, overloads=True)
    with torch.autograd.profiler.profile(record_shapes=True, use_kineto=True, experimental_config=config) as session:
        F.cross_entropy(layer(x).flatten(0, 1), torch.arange(6)).backward()
        torch.optim.AdamW(layer.parameters(), foreach=True).step()
        func.grad(lambda a: torch.mm(a, square).sum())(square)
        torch.mm(square, square, out=torch.empty(4, 4))
        scripted(square), square.max(0), square.max(square), torch.where(square > 0, square, 0), square.squeeze(0)
    events = [event for event in walk(session.kineto_results.experimental_event_tree()) if "aten::" in event.name]
    wrong = {e.name for e in events if overloads._facts(e.name, overloads.inferred(e)) != overloads.facts(e.name, e)}
    assert len(events) > 500 and not wrong


def products(fn):
    capture = Capture()
    with capture.running(), capture.step():
        fn()
    return [op for op in capture.steps()[0].children if op.name == "aten::mm"]


def test_an_op_has_one_event_for_whatever_intercepts_it():
    x = torch.ones(2, 2)
    pair, fake = TwoTensor(x, x.clone()), FakeTensorMode()

    def step():
        class Passing(TorchDispatchMode):
            def __torch_dispatch__(self, op, types, args=(), kwargs=None):
                return op(*args, **kwargs)

        class Inheriting(Passing):
            def __torch_dispatch__(self, *args, **kwargs):
                return super().__torch_dispatch__(*args, **kwargs)

        torch.mm(pair, x)
        with Inheriting():
            torch.mm(x, x)
        with fake:
            torch.mm(*[torch.ones(2, 2)] * 2)

    handler = vars(TwoTensor)["__torch_dispatch__"]
    assert [[child.name for child in op.children] for op in products(step)] == [[SUBCLASS], [MODE], [MODE]]
    assert vars(TwoTensor)["__torch_dispatch__"] is handler


def test_a_model_with_a_hook_of_its_own_is_not_compiled_again():
    graphs, model, x = [], nn.Sequential(nn.Linear(4, 4), nn.ReLU()), torch.ones(4)
    model[0].register_forward_hook(lambda *_: None)
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
    for _ in range(2):
        products(lambda: compiled(x))
    torch.compiler.reset()
    assert len(graphs) == 1


@pytest.mark.parametrize("in_the_step", [False, True])
def test_a_module_that_is_compiled_in_place_keeps_its_name(in_the_step):
    class Square(nn.Module):
        def forward(self, x):
            return x @ x

    graphs, model, x = [], nn.Sequential(nn.ReLU(), Square()), torch.ones(4, 4)
    compile_ = partial(model[1].compile, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    in_the_step or compile_()
    for first in (True, False):
        calls = calls_of(lambda: (first and in_the_step and compile_(), model(x)))  # noqa: B023
    torch.compiler.reset()
    assert [call.module for call in calls if call.family == "matmul"] == ["1"] and len(graphs) == 1


def test_a_custom_op_has_its_event_whenever_it_was_defined():
    def sine(x: torch.Tensor) -> torch.Tensor:
        return x.sin()

    def define(name):
        return torch.library.custom_op(f"versions::{name}", sine, mutates_args=())

    early, x = define("early"), torch.ones(4)
    with pytest.warns(ridgeline.RidgelineWarning):
        assert ridgeline.count(lambda: (early(x), define("late")(x))).uncosted == ("versions::early", "versions::late")


def test_every_place_where_a_capture_listens_is_there():
    sites = [site for site in vars(profiling).values() if isinstance(site, profiling.Site)]
    assert sites and [site for site in sites if not site.exists()] == []


def test_what_the_compiler_traces_is_no_work(tmp_path):
    model, x = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU()), torch.randn(8, 32)
    torch.compiler.reset()
    with ridgeline.record() as run:
        torch.compile(model, backend="aot_eager")(x)
    assert run.profile.matmul_flops == 2 * 8 * 32 * 32
    torch.compiler.reset()
    with torch.profiler.profile(record_shapes=True) as profiler:
        torch.compile(model, backend="aot_eager")(x).sum().backward()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    assert ridgeline.load(tmp_path / "trace.json").matmul_flops == 2 * (2 * 8 * 32 * 32)


def test_a_step_may_reset_the_compiler():
    model, x = torch.nn.Linear(8, 8), torch.randn(4, 8)
    assert ridgeline.count(lambda: (torch.compiler.reset(), model(x))).matmul_flops == 2 * 4 * 8 * 8
