"""Linking kernels to ops, and costing those."""

import pytest
import torch
from kineto import BF16, H100, MM_FLOPS, N, Trace, kinds, noted, row, rows, training
from pytest import approx
from torch import nn

import ridgeline


def test_rows_have_gpu_time_and_datasheet_floors(tmp_path):
    profile = training().load(tmp_path)
    mm, add = row(profile, "aten::mm"), row(profile, "aten::add")
    assert (mm.calls, mm.matmul_flops, mm.bound, mm.kernels) == (16, 16 * MM_FLOPS, "compute", ["gemm"])
    assert (mm.time_s, mm.floor_s) == approx((16 * 200e-6, 16 * MM_FLOPS / 989.4e12))
    from_dram = 96 / 50 - 1  # its 96 MiB are just short of twice the L2, where hits end
    assert (add.bound, add.floor_s) == ("memory", approx(from_dram * 16 * 3 * 2 * N * N / 3350e9))
    assert profile.kernel_s == approx(sum(each.time_s for each in profile.rows)) == approx(16 * 250e-6)


@pytest.mark.parametrize(
    ("op", "strides", "time", "passes"),
    [
        ("aten::add", True, 500, 3),
        ("aten::mul", True, 500, 2),  # it may be a square
        ("aten::add", True, 350, 2),  # three passes take 480
        ("aten::add", False, 500, 3),
        ("aten::add", False, 200, 1),  # each operand may be a broadcast
    ],
)
def test_a_floor_counts_the_least_that_operands_which_look_alike_can_be(tmp_path, op, strides, time, passes):
    trace, shape = Trace(), [16 * N, N]
    trace.run(op, 0, shape, shape, time=time, more={"Input Strides": [[N, 1]] * 2} if strides else None)
    profile, nbytes = trace.load(tmp_path), 2 * 16 * N * N
    assert (profile.bytes, profile.floor_s) == (3 * nbytes, approx(passes * nbytes / 3350e9))
    assert noted(profile, "share memory") == (passes < 3)


def test_a_gradient_s_product_has_two_operands(tmp_path):
    trace, shape = Trace(), [16 * N, N]
    trace.op("autograd::engine::evaluate_function: MulBackward0", 0, 30)
    trace.run("aten::mul", 5, shape, shape, time=500)
    assert trace.load(tmp_path).floor_s == approx(3 * 2 * 16 * N * N / 3350e9)


def test_what_is_missing_is_null_and_named(tmp_path):
    trace = Trace(device=None)
    trace.run("aten::mm", 0)
    trace.kernel("Memset (Device)", 200, 1, cat="gpu_memset", bytes=64)
    profile = trace.load(tmp_path)
    assert profile.kernel_s == approx(100e-6)
    (timeline,) = profile.timelines
    assert {profile.flops, profile.bytes, profile.floor_s, profile.hardware, profile.steps, timeline.rank} == {None}
    for option in ("record_shapes=True", "with_stack=True", "prof.step()", "profile_memory=True", "--hardware"):
        assert noted(profile, option)


def test_the_2021_format_gives_the_same_result(tmp_path):
    trace = training()
    trace.run("aten::relu_", 4150, [8], time=0)
    today = trace.load(tmp_path)
    old = {"cpu_op": "Operator", "user_annotation": "Operator", "kernel": "Kernel", "cuda_runtime": "Runtime"}
    for event in trace.events:
        event["tid"] = (
            f"stream {event['tid']}"
            if event["cat"] == "kernel"
            else str(event["tid"])
            if event["cat"] in old
            else event["tid"]
        )
        event["cat"] = old.get(event["cat"], event["cat"])
    assert trace.load(tmp_path) == today
    assert row(today, "aten::relu_").time_s == 0


def test_kernels_link_by_correlation_then_by_time(tmp_path):
    trace = Trace()
    wrong = trace.op("aten::relu", 0, 5, [8])["args"]["External id"]
    trace.op("aten::mm", 10, 10, [N, N], [N, N])
    trace.kernel("gemm", 30, 200, trace.api("cuLaunchKernel", 12, cat="cuda_driver"))["args"]["External id"] = wrong
    assert [(each.op, each.time_s) for each in trace.load(tmp_path).rows] == [("aten::mm", approx(200e-6))]


def test_a_launch_on_a_renumbered_thread_links_by_id(tmp_path):
    trace = Trace()
    trace.mm(0)
    trace.events[1]["tid"] = -77
    trace.events[1]["args"]["External id"] = trace.events[0]["args"]["External id"]
    assert row(trace.load(tmp_path), "aten::mm").time_s == approx(200e-6)


def test_ids_that_recur_link_to_the_nearest_launch(tmp_path):
    trace = Trace()
    trace.mm(0)
    trace.run("aten::relu", 1000, [8], time=3)
    for event in trace.events[4:]:
        event["args"]["correlation"] = trace.events[1]["args"]["correlation"]
    assert {each.op: each.time_s for each in trace.load(tmp_path).rows} == approx(
        {"aten::mm": 200e-6, "aten::relu": 3e-6}
    )


def test_kernels_with_no_op_get_rows_of_their_own(tmp_path):
    trace = Trace()
    trace.kernel("earlier", 0, 50)
    trace.kernel("earlier", 50, 50)
    trace.op("mylib::replay", 100, 10)
    graph = trace.api("cudaGraphLaunch", 102)
    trace.kernel("replayed_a", 110, 30, graph)
    trace.kernel("replayed_b", 140, 20, graph)
    trace.kernel("by_hand", 160, 10, trace.api("cuLaunchKernel", 120))
    profile = trace.load(tmp_path)
    assert {each.op: round(each.time_s * 1e6) for each in profile.rows} == {
        "earlier": 100,
        "replayed_a": 30,
        "replayed_b": 20,
        "by_hand": 10,
    }
    assert profile.kernel_s == profile.uncosted_s == approx(160e-6)
    assert set(kinds(profile)) >= {"unlinked-kernel", "graph-kernel", "direct-kernel"}


@pytest.mark.parametrize(
    ("name", "gib", "units", "found"),
    [
        ("NVIDIA H100 80GB HBM3", 79.2, 132, "H100 SXM"),
        ("AMD Instinct MI300X VF", 191.5, 304, "MI300X"),
        ("NVIDIA A100-PG509-200", 39.4, 108, "A100 40GB SXM"),
        ("NVIDIA A100-PG509-200", 79.2, 108, "A100 80GB SXM"),
        ("NVIDIA A100", 79.2, 108, None),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", 9.5, 16, None),
        ("", 192, 304, None),
    ],
)
def test_the_device_is_matched_or_asked_for(tmp_path, name, gib, units, found):
    profile = training(device={"id": 0, "name": name, "totalGlobalMem": int(gib * 2**30), "numSms": units}).load(
        tmp_path
    )
    assert (profile.hardware and profile.hardware.name) == found
    assert noted(profile, "--hardware") == (profile.floor_s is None) == (found is None)


def test_other_hardware_can_be_asked_for(tmp_path):
    profile = training().load(tmp_path, hardware="A100 80GB SXM")
    assert row(profile, "aten::mm").floor_s == approx(16 * MM_FLOPS / 312e12)
    assert noted(profile, f"ran on {H100['name']}")


@pytest.mark.parametrize(
    ("hardware", "kernel", "peak"),
    [
        ("H100 SXM", "sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_ffma", 67e12),
        ("H100 SXM", "sm90_xmma_gemm_f32f32_tf32f32_f32_nn_n", 494.7e12),
        ("A100 40GB SXM", "cutlass_80_tensorop_s1688gemm_256x64", 156e12),
        ("MI210", "Cijk_Ailk_Bljk_SB_MT128x128x16", 45.3e12),
    ],
)
def test_fp32_gets_the_tensor_core_roof_only_on_evidence(tmp_path, hardware, kernel, peak):
    trace = Trace()
    trace.mm(0, dtype="float", kernel=kernel, time=5000)
    assert trace.load(tmp_path, hardware=hardware).floor_s == approx(MM_FLOPS / peak)


def test_a_wrapper_gives_way_to_its_copy_and_its_matmul(tmp_path):
    trace = Trace()
    trace.op("aten::matmul", 0, 50, [N, N], [N, N])
    trace.run("aten::clone", 5, [N, N], time=30)
    trace.mm(20)
    profile = trace.load(tmp_path)
    assert sorted(each.op for each in profile.rows) == ["aten::clone", "aten::mm"]
    assert profile.matmul_flops == MM_FLOPS


def test_a_matmul_whose_kernel_is_missing_keeps_its_flops_apart(tmp_path):
    trace = Trace()
    trace.mm(0)
    trace.op("aten::mm", 50, 10, [N, N], [N, N])
    profile = trace.load(tmp_path)
    assert [(each.matmul_flops, each.floor_s is None) for each in profile.rows] == [(MM_FLOPS, False), (MM_FLOPS, True)]
    assert noted(profile, "launched no kernel")


def test_a_host_copy_is_bound_by_pcie(tmp_path):
    trace = Trace()
    trace.op("aten::to", 0, 10, [N, N])
    trace.kernel(
        "Memcpy HtoD (Pageable -> Device)", 9, 4000, trace.api("cudaMemcpyAsync", 2), cat="gpu_memcpy", bytes=63e6
    )
    profile = trace.load(tmp_path)
    assert [(each.level, each.floor_s) for each in profile.rows] == [("PCIe", approx(1e-3))]
    assert (profile.kernel_s, kinds(profile)) == (0, ["transfers"])


@pytest.mark.parametrize(
    ("name", "inputs", "flops", "elements"),
    [
        ("triton_poi_fused_mul_silu_2", ([64, 32], [64, 32], "2048"), 5 * 2048, 2 * 2048),
        ("triton_red_fused_mean_pow_0", ([64, 32], [64], "64", "32"), 2 * 2048, 2048 + 64),
        ("triton_poi_fused_embedding_1", ([8], [50000, 32], [8, 32], "256"), 0, 8 + 2 * 256),
        ("triton_tem_fused_mm_3", ([64, 32], [32, 16], [64, 16]), 2 * 64 * 32 * 16, 2048 + 512 + 1024),
        ("_C::fused_add_rms_norm", ([64, 32], [64, 32], [32], "1e-5"), 5 * 2048, 4 * 2048 + 32),
        ("_C::silu_and_mul", ([64, 32], [64, 64]), 5 * 2048, 3 * 2048),
        ("_C::rotary_embedding", ([4], [4, 64], [4, 32], "16", [999, 16], "True"), 3 * 384, 2 * 384 + 4 + 64),
        ("_C_cache_ops::reshape_and_cache_flash", ([4, 8], [4, 8], [999, 8], [999, 8], [4]), 0, 4 * 32 + 4),
        (
            "flash_attn::_flash_attn_forward",
            (*[[1, 64, 12, 64]] * 3, "0.", "0.1", "True", "-1"),
            6_389_760 + 5 * 24960,
            4 * 49152,
        ),
    ],
)
def test_compiled_and_extension_kernels_are_costed(tmp_path, name, inputs, flops, elements):
    trace = Trace()
    trace.run(name, 0, *inputs)
    (only,) = trace.load(tmp_path).rows
    assert (only.flops, only.bytes) == (flops, 2 * elements)


def test_an_old_traces_convolution_takes_its_size_from_the_next_op(tmp_path):
    trace = Trace()
    trace.run("aten::convolution", 0, [2, 3, 32, 32], [8, 3, 3, 3], *[""] * 7)
    trace.run("aten::relu", 20, [2, 8, 16, 16])
    trace.run("aten::convolution", 40, [2, 8, 16, 16], [4, 8, 3, 3], *[""] * 7)
    unknown, known = rows(trace.load(tmp_path), "aten::convolution")
    assert (known.matmul_flops, unknown.matmul_flops) == (2 * 2 * 8 * 16 * 16 * 27, None)


def test_attention_with_an_unrecorded_mask_is_unknown(tmp_path):
    trace = Trace()
    trace.run("aten::_scaled_dot_product_flash_attention", 0, *[[1, 12, 64, 64]] * 3, "", "")
    assert trace.load(tmp_path).flops is None


def test_a_lists_dtype_comes_from_its_kernel(tmp_path):
    trace = Trace()
    trace.run("aten::cat", 0, ([4, 8], [4, 8]), "1", kernel="CatArrayBatchedCopy<OpaqueType<2u>, unsigned int>")
    assert trace.load(tmp_path).bytes == 2 * 2 * 64


def test_modules_fold_and_backward_ops_join_them(tmp_path):
    trace = training(steps=1)
    trace.events[2]["args"]["Sequence number"] = 41
    backward = {"Sequence number": 41, "Fwd thread id": 1}
    trace.op("autograd::engine::evaluate_function: MmBackward0", 2000, 30, tid=101, more=backward)
    trace.mm(2005, tid=101)
    trace.event("user_annotation", "Optimizer.step#SGD.step", 3000, 30)
    trace.run("aten::add_", 3005, [N], [N])
    assert {(each.op, each.phase, each.module) for each in trace.load(tmp_path).rows} == {
        ("aten::mm", "forward", "Net.Block.*.Linear"),
        ("aten::add", "forward", "Net.Block.*"),
        ("aten::mm", "backward", "Net.Block.0.Linear"),
        ("aten::add_", "optimizer", "SGD.step"),
    }


def test_torchscript_modules(tmp_path):
    trace = Trace()
    trace.mm(0, more={"Module Hierarchy": "TOP(Net)::forward.encoder(Encoder)::forward.fc(Linear)::forward"})
    assert trace.load(tmp_path).rows[0].module == "encoder.fc"


def test_a_real_cpu_trace_counts_as_the_live_run_does(tmp_path):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2), nn.Flatten(2), nn.TransformerEncoderLayer(49, 7, 32, 0.0, batch_first=True)
    )

    def step():
        model(torch.ones(2, 3, 16, 16)).sum().backward()

    schedule = torch.profiler.schedule(wait=0, warmup=1, active=3, repeat=1)
    with torch.profiler.profile(
        record_shapes=True, with_stack=True, profile_memory=True, schedule=schedule
    ) as profiler:
        for _ in range(4):
            step()
            profiler.step()
    profiler.export_chrome_trace(str(tmp_path / "cpu.json"))
    profile = ridgeline.load(tmp_path / "cpu.json")
    assert (profile.steps, profile.matmul_flops) == (3, 3 * ridgeline.count(step).matmul_flops)
    assert sum(each.time_s for each in profile.rows) == approx(profile.wall_s, rel=0.01)
    assert row(profile, "aten::convolution_backward").module == "Sequential.Conv2d"
    assert profile.peak_memory_bytes > 0
    assert (profile.hardware, profile.floor_s, profile.kernel_s) == (None, None, 0)
    assert ridgeline.load(tmp_path / "cpu.json", hardware="local").floor_s > 0


@pytest.mark.parametrize("dtype", ["float", BF16])
def test_kernels_that_took_no_time_upset_no_finding(tmp_path, dtype):
    trace = Trace()
    trace.mm(0, time=0, dtype=dtype)
    trace.run("aten::add", 20, [N, N], [N, N], time=0)
    trace.kernel("Memcpy DtoH (Device -> Pinned)", 40, 0, cat="gpu_memcpy", bytes=10**9)
    trace.kernel("k", 50, 100)
    assert trace.load(tmp_path).kernel_s == approx(100e-6)


@pytest.mark.parametrize("ids", ["zero", "external only", "no launches"])
def test_whichever_ids_there_are_link(tmp_path, ids):
    trace = Trace()
    trace.mm(0)
    op, launch, kernel = trace.events
    launch["args"] = kernel["args"] = (
        {"correlation": 0} if ids == "zero" else {"External id": op["args"]["External id"]}
    )
    if ids == "no launches":
        trace.events.remove(launch)
    assert row(trace.load(tmp_path), "aten::mm").time_s == approx(200e-6)


@pytest.mark.parametrize(
    ("kernel", "talks"),
    [
        ("small_gather_kernel", False),
        ("triton_poi_fused_all_reduce_div_1", False),
        ("void reduce_kernel<AllReduceOp>(int)", False),
        ("void tensorrt_llm::oneShotAllReduceKernel<half>(Params)", True),
        ("void (anonymous namespace)::multimem_all_reduce_kernel<float>(float*)", True),
    ],
)
def test_which_kernels_communicate(tmp_path, kernel, talks):
    trace = Trace()
    trace.kernel(kernel, 0, 10)
    assert bool(trace.load(tmp_path).timelines[0].collectives) == talks
