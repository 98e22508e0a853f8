import itertools

import pytest
import torch
from torch import nn

import ridgeline
from ridgeline.records import BETWEEN_OPS
from ridgeline.roofline import live


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(live, "BUDGET_S", 0)
    monkeypatch.setattr(live, "BLOCK_S", 0.01)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(64, 64), nn.ReLU()) for _ in range(3))
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def linears(profile, phase="forward"):
    return {row.module: row for row in profile.rows if row.matmul_flops and row.phase == phase}


def test_rows_fold_layers_and_add_up():
    model, x = Net(), torch.ones(8, 64)
    profile = ridgeline.profile(lambda: model(x))
    assert profile.name == "Net"
    assert {module: row.calls for module, row in linears(profile).items()} == {"blocks.*.0": 3, "head": 1}
    assert [layer.module for layer in linears(profile)["blocks.*.0"].layers] == [f"blocks.{i}.0" for i in range(3)]
    assert profile.matmul_flops == 2 * 8 * 64 * (3 * 64 + 10)
    assert sum(row.time_s for row in profile.rows) == pytest.approx(profile.wall_s)
    assert [row.op for row in profile.rows].count(BETWEEN_OPS) == 1
    recoverable = [row.recoverable_s for row in profile.rows]
    assert recoverable == sorted(recoverable, reverse=True)


def test_backward_ops_join_their_forward_module():
    model, x = Net(), torch.ones(8, 64)
    profile = ridgeline.profile(lambda: model(x).sum().backward())
    head = [row for row in profile.rows if row.module == "head" and row.phase == "backward"]
    assert sum(row.matmul_flops for row in head) == 2 * linears(profile)["head"].matmul_flops


def test_wall_time_comes_from_unprofiled_calls(monkeypatch):
    monkeypatch.setattr(live.Gauges, "read", lambda self: None)  # they take no time on the fake clock
    now, x = [0.0], torch.ones(4)
    ceilings = ridgeline.profile(lambda: x + x).hardware  # they need the real clock
    monkeypatch.setattr("ridgeline.hardware.local.measure", lambda *_: ceilings)

    def step():
        now[0] += 5 if torch.autograd._profiler_enabled() else 1
        return x + x

    monkeypatch.setattr(ridgeline.timing, "clock", lambda: now[0])
    assert ridgeline.profile(step).wall_s == 1


def test_peak_memory_is_inputs_plus_live_outputs():
    x = torch.ones(2**18)
    assert ridgeline.profile(lambda: x.exp().sin().cos()).peak_memory_bytes == 3 * x.nbytes


def test_results_and_fast_paths_are_unchanged():
    layer, x = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval(), torch.randn(2, 8, 32)
    outputs, fused = [], torch._transformer_encoder_layer_fwd
    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        expected = layer(x)
        patch.setattr(torch, "_transformer_encoder_layer_fwd", lambda *a: outputs.append(fused(*a)) or outputs[-1])
        calls = itertools.count()
        ridgeline.profile(lambda: (next(calls), layer(x)))
    assert len(outputs) == next(calls)
    assert all(torch.equal(output, expected) for output in outputs)
    assert not nn.modules.module._global_forward_hooks


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("run", [ridgeline.profile, ridgeline.count])
def test_compiled_state_is_unchanged(run, warm):
    torch.compiler.reset()
    compiles, runs = [], []

    def backend(graph, _):
        compiles.append(graph)
        return lambda *args: (runs.append(1), graph(*args))[1]

    model, x = torch.compile(Net(), backend=backend), torch.ones(8, 64)
    if warm:
        model(x)
    assert run(lambda: model(x)).matmul_flops == 2 * 8 * 64 * (3 * 64 + 10)
    runs.clear()
    model(x)
    assert (len(compiles), len(runs)) == (1, 1)


def test_record_runs_once():
    model, calls = Net(), []
    with ridgeline.record() as run:
        calls.append(model(torch.ones(8, 64)))
        with pytest.raises(ridgeline.InputError, match="after the `with` block"):
            _ = run.profile
    assert len(calls) == 1
    assert set(linears(run.profile)) == {"blocks.*.0", "head"}


def test_shapes_that_vary_are_noted():
    sizes = itertools.count(1)
    profile = ridgeline.profile(lambda: torch.ones(next(sizes)).exp())
    assert any("differ from call to call" in note for note in profile.notes)


def test_a_function_without_ops_is_all_between_ops():
    profile = ridgeline.profile(lambda: sum(range(100)))
    assert [row.op for row in profile.rows] == [BETWEEN_OPS]


def test_an_error_passes_through_and_leaves_no_profiler_running():
    with pytest.raises(ZeroDivisionError), ridgeline.record():
        _ = 1 / 0
    assert not torch.autograd._profiler_enabled()


@pytest.mark.parametrize("run", [ridgeline.profile, ridgeline.count])
def test_nested_profilers_are_refused(run):
    x = torch.ones(4)
    with torch.profiler.profile() as outer:
        with pytest.raises(ridgeline.InputError, match="Another torch profiler"):
            run(x.exp)
        x.sin()
    assert "aten::sin" in {event.name for event in outer.events()}

    def profiles_itself():
        with torch.profiler.profile():
            x.exp()

    with pytest.raises(ridgeline.InputError, match="Another torch profiler"):
        run(profiles_itself)


def test_what_cannot_be_timed_is_refused():
    with pytest.raises(ridgeline.InputError, match="lambda"):
        ridgeline.profile(torch.ones(2))
    with pytest.raises(ridgeline.InputError, match=r"ridgeline\.count"):
        ridgeline.profile(torch.ones(4, device="meta").exp)


def test_onednn_tensors_are_real():
    x, weight = torch.randn(8, 32).to_mkldnn(), torch.randn(16, 32).to_mkldnn()
    assert ridgeline.profile(lambda: nn.functional.linear(x, weight)).matmul_flops == 2 * 8 * 32 * 16


def test_tensors_without_data_are_refused():
    x = torch.empty(8, 8, device="meta")
    with pytest.raises(ridgeline.InputError, match="fake or meta"):
        ridgeline.profile(lambda: x @ x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_a_torchscript_model_is_profiled():
    x = torch.ones(4, 64)
    traced = torch.jit.trace(torch.nn.Sequential(torch.nn.Linear(64, 32)), x)
    assert ridgeline.count(lambda: traced(x)).matmul_flops == 2 * 4 * 64 * 32
    with ridgeline.record() as run:
        traced(x)
    assert run.profile.matmul_flops == 2 * 4 * 64 * 32
