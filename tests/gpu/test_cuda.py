"""Live profiling on a real CUDA device. What can be checked without one is in tests/roofline/test_device.py."""

import json

import pytest
import torch
from torch import nn

import ridgeline
from ridgeline.capture import cupti
from ridgeline.hardware.gpu import measure_gpu
from ridgeline.hardware.machine import CRAMPED
from ridgeline.records import BETWEEN_OPS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
N = 2048
FORWARD_FLOPS = 2 * 2 * N**3


@pytest.fixture
def x():
    return torch.randn(N, N, device="cuda")


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(N, N), nn.GELU(), nn.Linear(N, N)).cuda()


def ops(profile):
    return [row for row in profile.rows if row.op != BETWEEN_OPS]


def kinds(profile):
    return {finding.kind for finding in profile.findings}


def captured(fn):
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        fn()
        with torch.cuda.graph(graph):
            fn()
    return graph


def test_machine_has_a_ceiling_at_or_above_each_matmul(cli):
    gpu = json.loads(cli("machine", "--device", "cuda", "--json").stdout)
    assert {"fp64", "fp32", "fp16", "bf16"} <= gpu["matmul"].keys()
    assert all(gpu["peak_flops"][dtype] >= rate["flops"] for dtype, rate in gpu["matmul"].items())
    assert gpu["bandwidth"]["L2"] > gpu["bandwidth"]["DRAM"]
    assert "Peak bf16" in cli("machine", "--device", "cuda").stdout


def test_ceilings_from_a_nearly_full_gpu_are_measured_again(monkeypatch, tmp_path):
    monkeypatch.setenv("RIDGELINE_CACHE", str(tmp_path))
    torch.cuda.empty_cache()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - 2**29, dtype=torch.uint8, device="cuda")
    with pytest.warns(ridgeline.RidgelineWarning, match="nearly full"):
        assert CRAMPED in measure_gpu("cuda").notes
    del ballast
    assert CRAMPED not in measure_gpu("cuda").notes


def test_a_training_step_has_all_its_kernels_and_work(model, x):
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step():
        model(x).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    profile = ridgeline.profile(step)
    assert profile.matmul_flops == ridgeline.count(step).matmul_flops == FORWARD_FLOPS * 5 // 2
    assert {row.phase for row in ops(profile)} == {"forward", "backward", "optimizer"}
    assert all(row.kernels and row.floor_s is not None for row in ops(profile))
    assert sum(row.time_s for row in profile.rows) == pytest.approx(profile.wall_s)
    assert not any("differ from call to call" in note or "no kernel" in note for note in profile.notes)


def test_autocast_is_scored_in_the_dtype_that_runs(model, x):
    profile = ridgeline.profile(torch.autocast("cuda", torch.float16)(lambda: model(x)))
    assert {row.dtype for row in profile.rows if row.matmul_flops} == {"fp16"}
    assert profile.matmul_flops == FORWARD_FLOPS


def test_a_convolution_on_tensor_cores_gets_their_roof():
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs tf32")
    conv, images = nn.Conv2d(256, 256, 3).cuda(), torch.randn(32, 256, 56, 56, device="cuda")
    assert [row.dtype for row in ridgeline.profile(lambda: conv(images)).rows if row.matmul_flops] == ["tf32"]


def test_peak_memory_is_the_allocators(x):
    torch.cuda.reset_peak_memory_stats()
    others = torch.cuda.memory_allocated() - x.nbytes
    x.exp().sin().cos()
    expected = torch.cuda.max_memory_allocated() - others
    assert ridgeline.profile(lambda: x.exp().sin().cos()).peak_memory_bytes == expected


def test_a_graphs_kernels_are_unknown_and_not_free(model, x):
    graph = captured(lambda: model(x))
    profile = ridgeline.profile(graph.replay)
    assert (profile.flops, profile.peak_memory_bytes) == (None, None)
    assert {row.family for row in ops(profile)} == {"graph kernel"}
    assert "graph-kernel" in kinds(profile)
    with pytest.warns(ridgeline.RidgelineWarning, match="leaves out"):
        assert ridgeline.count(graph.replay).flops is None


def test_a_triton_kernel_has_a_row_under_its_name(x):
    triton = pytest.importorskip("triton")
    import triton.language as tl

    @triton.jit
    def negate(data, block: tl.constexpr):
        at = data + tl.program_id(0) * block + tl.arange(0, block)
        tl.store(at, -tl.load(at))

    profile = ridgeline.profile(lambda: negate[(x.numel() // 1024,)](x, 1024))
    assert [(row.op, row.family) for row in ops(profile)] == [("negate", "direct kernel")]


def test_compiled_kernels_are_costed(model, x):
    compiled = torch.compile(model)
    profile = ridgeline.profile(torch.no_grad()(lambda: compiled(x)))
    assert (profile.matmul_flops, profile.uncosted_s) == (FORWARD_FLOPS, 0)
    assert not any("differ from call to call" in note for note in profile.notes)


def test_two_streams_share_their_time():
    streams, rows = [torch.cuda.Stream() for _ in range(2)], torch.randn(8, 2**21, device="cuda")

    def step():
        for stream in streams:
            with torch.cuda.stream(stream):
                rows.cumsum(1)

    profile = ridgeline.profile(step)
    assert [row.calls for row in ops(profile)] == [2]
    assert sum(row.time_s for row in profile.rows) == pytest.approx(profile.wall_s)
    assert any("side by side" in note for note in profile.notes)


def test_a_copy_from_the_host_is_a_transfer():
    batch = torch.ones(2**24)
    profile = ridgeline.profile(batch.cuda)
    assert [(row.family, row.bytes) for row in ops(profile)] == [("transfer", batch.nbytes)]
    assert "transfers" in kinds(profile)
    assert profile.peak_memory_bytes == batch.nbytes


def test_record_runs_once_and_leaves_out_earlier_work(model, x):
    x.exp()
    with ridgeline.record() as run:
        model(x)
    assert run.profile.matmul_flops == FORWARD_FLOPS
    assert {row.short_op for row in ops(run.profile)} == {"addmm", "gelu"}


def test_sessions_in_quick_succession_each_get_their_kernels(x):
    for _ in range(20):
        with ridgeline.record() as run:
            x.exp()
        assert [row.short_op for row in ops(run.profile)] == ["exp"]


def test_an_exported_trace_has_the_live_runs_work(model, x, tmp_path):
    live = ridgeline.profile(lambda: model(x))
    with cupti.detaching(), torch.profiler.profile(record_shapes=True, acc_events=True) as traced:
        model(x)
    traced.export_chrome_trace(str(tmp_path / "trace.json"))
    trace = ridgeline.load(tmp_path / "trace.json")
    assert (trace.flops, trace.bytes) == (live.flops, live.bytes)


def test_the_command_writes_profiles_that_diff_reads(cli, tmp_path):
    pytest.importorskip("vl_convert")
    cli("profile", "--device", "cuda", "--mode", "decode", "-o", "a.json", "-o", "a.html")
    cli("profile", "--device", "cuda:0", "--mode", "decode", "--hardware", "A100 80GB PCIe", "-o", "b.json")
    assert ridgeline.load(tmp_path / "b.json").kernel_s
    assert json.loads(cli("diff", "a.json", "a.json", "--json").stdout)["ratio"] == 1


def test_running_out_of_memory_names_the_gpu(cli, tmp_path):
    (tmp_path / "big.py").write_text("import torch\ndef step():\n    torch.empty(2**42, device='cuda')\n")
    assert "on GPU 0" in cli("profile", "big.py:step", status=2).stderr
