from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import FIXTURES
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional as F
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

import ridgeline
from ridgeline.errors import InputError, RidgelineWarning

H100 = "H100 SXM"
PLACES = {"real": nullcontext, "fake": FakeTensorMode, "meta": lambda: torch.device("meta")}
CONTEXTS = {
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
}


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def is_ordered(found):
    return found.floor_s <= found.low_s <= found.time_s <= found.high_s


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("context", CONTEXTS)
def test_the_work_is_what_count_finds(place, context):
    with PLACES[place]():
        model, x = nn.Sequential(nn.Conv1d(4, 4, 1), nn.Linear(8, 16), nn.GELU()), torch.randn(2, 4, 8)

    def step():
        with CONTEXTS[context]():
            model(x)

    found, work = ridgeline.predict(step, hardware=H100), ridgeline.count(step)
    assert (found.flops, found.bytes) == (work.flops, work.bytes)
    assert found.matmul_flops == 2 * 2 * 8 * 4 * 4 + 2 * 8 * 8 * 16
    assert is_ordered(found)


@pytest.mark.parametrize("place", PLACES)
def test_a_training_step_has_every_phase(place):
    with PLACES[place]():
        model, x = nn.Linear(8, 16), torch.randn(4, 8)
        optimizer = torch.optim.SGD(model.parameters())
        found = ridgeline.predict(lambda: (model(x).sum().backward(), optimizer.step()), hardware=H100)
    assert found.matmul_flops == 2 * (2 * 4 * 8 * 16)
    assert {row.phase for row in found.rows} == {"forward", "backward", "optimizer"}


def test_it_calls_once_and_leaves_compiled_code_compiled():
    calls, x = [], torch.randn(8, 8)

    def backend(graph, _):
        return lambda *args: calls.append("compiled") or graph(*args)

    compiled = torch.compile(lambda: x @ x, backend=backend)
    found = ridgeline.predict(lambda: calls.append("step") or compiled(), hardware=H100)
    compiled()
    assert (calls, found.matmul_flops) == (["step", "compiled"], 2 * 8**3)


def test_the_users_error_is_theirs_and_nothing_stays_switched_on():
    with pytest.raises(ZeroDivisionError):
        ridgeline.predict(lambda: 1 / 0, hardware=H100)
    assert not (is_in_torch_dispatch_mode() or torch.autograd._profiler_enabled())


def test_an_empty_function_takes_no_time():
    found = ridgeline.predict(lambda: None, hardware=H100)
    assert (found.time_s, found.high_s, found.rows, found.peak_memory_bytes) == (0, 0, [], 0)


def test_a_custom_op_is_named_and_left_out():
    @torch.library.custom_op("forecast_test::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    with pytest.warns(RidgelineWarning, match="leaves out forecast_test::twice"):
        found = ridgeline.predict(lambda: twice(torch.ones(4)), hardware=H100)
    assert [(row.flops, row.validated) for row in found.rows if row.basis == "unknown"] == [(None, False)]


def test_peak_memory_counts_what_is_alive_at_once():
    x, held = meta(1000, dtype=torch.float32), []

    def chain():
        y = x
        for _ in range(5):
            y = y.sin()

    def replacing():
        held.pop().add_(1)
        return x.sin()

    def peak(fn):
        return ridgeline.predict(fn, hardware=H100).peak_memory_bytes

    assert peak(chain) == 3 * 4000
    assert peak(lambda: [x.sin() for _ in range(5)]) == 6 * 4000
    assert peak(lambda: x.view(10, 100).t().add_(1)) == 4000
    assert peak(lambda: [torch.tensor([1.0] * 100).ndim for _ in range(5)]) == 400
    held.append(meta(1000, dtype=torch.float32))
    assert peak(replacing) == 2 * 4000


def test_whether_it_fits():
    x = meta(10 * 2**30)
    assert [ridgeline.predict(x.sin, hardware=name).fits for name in (H100, "L4")] == [True, False]


def test_a_large_matmuls_floor_is_its_flops_over_the_peak():
    a = meta(8192, 8192)
    found = ridgeline.predict(lambda: a @ a, hardware=FIXTURES / "device-1.toml", launch="graph")
    assert found.floor_s == pytest.approx(2 * 8192**3 / 240e12)
    assert found.floor_s < found.time_s < 2 * found.floor_s


def test_small_ops_wait_for_the_host_unless_a_graph_replays_them():
    x = meta(16)
    eager, graph = (
        ridgeline.predict(lambda: [x.sin() for _ in range(50)], hardware=H100, launch=launch)
        for launch in ("eager", "graph")
    )
    assert eager.time_s > 1.5 * graph.time_s
    assert sum(row.time_s for row in eager.rows) == pytest.approx(eager.time_s)


@given(
    sizes=st.tuples(*[st.sampled_from([0, 1, 7, 128, 5000])] * 3),
    hardware=st.sampled_from([H100, "T4", "MI300X", "M4 Pro 20-core", FIXTURES / "machine-1.json"]),
    launch=st.sampled_from(["eager", "graph"]),
)
def test_the_interval_is_ordered(sizes, hardware, launch):
    a, b = meta(*sizes[:2], dtype=torch.float16), meta(*sizes[1:], dtype=torch.float16)
    assert is_ordered(ridgeline.predict(lambda: a @ b, hardware=hardware, launch=launch))


@pytest.mark.parametrize(
    ("hardware", "dtype", "kv_heads", "masked", "backend"),
    [
        ("A100 80GB SXM", torch.bfloat16, 2, False, "flash"),
        ("A100 80GB SXM", torch.bfloat16, 8, True, "memory-efficient"),
        ("A100 80GB SXM", torch.float32, 8, False, "memory-efficient"),
        ("A100 80GB SXM", torch.float32, 2, False, "math"),
        ("T4", torch.float16, 8, False, "memory-efficient"),
        ("T4", torch.float16, 2, False, "math"),
        ("M4 Pro 20-core", torch.float16, 8, False, "math"),
    ],
)
def test_attention_backends(hardware, dtype, kv_heads, masked, backend):
    q, k = meta(1, 8, 512, 64, dtype=dtype), meta(1, kv_heads, 512, 64, dtype=dtype)
    mask = meta(512, 512, dtype=torch.bool) if masked else None
    found = ridgeline.predict(lambda: F.scaled_dot_product_attention(q, k, k, mask, enable_gqa=True), hardware=hardware)
    assert [name.partition(" (")[0] for name in found.attention] == [backend]


def test_the_math_backend_needs_memory_for_its_scores():
    with FakeTensorMode():
        q, k = (torch.empty(1, heads, 32768, 64, dtype=torch.float16) for heads in (8, 2))
    fused, unfused = (
        ridgeline.predict(lambda: F.scaled_dot_product_attention(q, k, k, enable_gqa=True), hardware=name)
        for name in ("L4", "T4")
    )
    assert (fused.fits, unfused.fits) == (True, False)
    assert unfused.peak_memory_bytes - fused.peak_memory_bytes == 2 * 4 * 8 * 32768**2


def test_what_nothing_measured_covers_widens_the_interval():
    a, images, weight = (meta(*shape, dtype=torch.float16) for shape in ([4096] * 2, [64] * 4, [64, 64, 3, 3]))
    matmul = ridgeline.predict(lambda: a @ a, hardware=H100)
    for fn, hardware, words in (
        (lambda: F.conv2d(images.float(), weight.float()), H100, "tf32 convolutions"),
        (lambda: a @ a, "M4 Pro 20-core", "Apple GPUs"),
    ):
        found = ridgeline.predict(fn, hardware=hardware)
        assert found.high_s / found.time_s > 1.3 * matmul.high_s / matmul.time_s
        assert any("widened" in note and words in note for note in found.notes)


def test_two_figures_describe_a_gpu(tmp_path):
    (path := tmp_path / "mine.toml").write_text("fp32_tflops = 10\nmem_bw_gbs = 500")
    a = meta(4096, 4096, dtype=torch.float32)
    found = ridgeline.predict(lambda: a @ a, hardware=path)
    assert (found.floor_s, found.fits) == (pytest.approx(2 * 4096**3 / 10e12), None)
    with pytest.raises(InputError, match="no bf16 peak in its description"):
        ridgeline.predict(lambda: a.bfloat16() @ a.bfloat16(), hardware=path)


@pytest.mark.parametrize(
    ("fn", "options", "message"),
    [
        (lambda: None, {"hardware": "H1000"}, "nearest: .*H100"),
        (lambda: None, {"hardware": H100, "launch": "lazy"}, "Choose eager"),
        (lambda: meta(8, 8) @ meta(8, 8), {"hardware": "T4"}, "T4 has no bf16"),
        (lambda: meta(1).item(), {"hardware": H100}, "can't be traced without data"),
    ],
)
def test_mistakes(fn, options, message):
    with pytest.raises(InputError, match=message):
        ridgeline.predict(fn, **options)


def test_calls_that_share_a_row_keep_their_own_sizes():
    x, weight = meta(32, 64, 128, 128), meta(64, 64, 3, 3)

    def convolving(*strides):
        found = ridgeline.predict(
            lambda: [F.conv2d(x, weight, None, s) for s in strides], hardware=H100, launch="graph"
        )
        return found.time_s, [size.m for row in found.rows for size in row.contractions]

    (fine_s, _), (coarse_s, _), (both_s, positions) = convolving(1), convolving(2), convolving(1, 2)
    assert positions == [32 * 126**2, 32 * 63**2]
    assert both_s == pytest.approx(fine_s + coarse_s, rel=0.1)


def test_a_product_is_forecast_by_its_sizes_whichever_op_runs_it():
    a, b, c = meta(64, 256, 128), meta(64, 128, 256), meta(256, 256)
    wide, tall = meta(256, 64 * 128), meta(64 * 128, 256)
    summed, whole = (
        ridgeline.predict(fn, hardware=H100, launch="graph").time_s
        for fn in (lambda: torch.addbmm(c, a, b), lambda: torch.addmm(c, wide, tall))
    )
    assert summed == pytest.approx(whole)
