"""Floors from a served model's config, against arithmetic on paper."""

import json
import random
from contextlib import suppress

import pytest
from kineto import Trace, row
from pytest import approx
from support import shared

import ridgeline
from ridgeline.cost.kernel_names import role_of
from ridgeline.errors import InputError
from ridgeline.forecast.predicting import forecast
from ridgeline.forecast.step import Step
from ridgeline.traces import architecture, batches

LLAMA = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "hidden_act": "silu"}
DECODE = "execute_8_context_0(sq0sk0sqsq0sqsk0)_generation_8(sq8sk8000sqsq8sqsk8000)"
GEMM = "nvjet_tst_64x8_64x16_4x1_v_bz_TNT"
LAYER = ("rms_norm_kernel", GEMM, "flash_fwd_splitkv_kernel", GEMM, "rms_norm_kernel", GEMM, "act_and_mul_kernel", GEMM)


def replay(tmp_path, kernels=LAYER * 2, annotation=DECODE, config=LLAMA, time=100, tp=None, **header):
    trace = Trace(**header)
    trace.event("user_annotation", annotation, 0, 50)
    launch = trace.api("cudaGraphLaunch", 10)
    for at, name in enumerate(kernels):
        trace.kernel(name, 20 + time * at, time, launch)
    (tmp_path / "config.json").write_text(json.dumps(config))
    return trace.load(tmp_path, model=tmp_path / "config.json", tp=tp)


def real(tmp_path, name, model="openai/gpt-oss-120b", **changes):
    config = json.loads(shared("planning/model_configs.json").read_text())[model]["config"] | changes
    (tmp_path / "config.json").write_text(json.dumps(config))
    hardware = "MI300X" if "rocm" in name else None
    return ridgeline.load(shared(f"traces/{name}.json.gz"), model=tmp_path, hardware=hardware)


def test_a_replays_layers_have_the_configs_work(tmp_path):
    profile = replay(tmp_path)
    products = {each.module.rpartition(".")[2]: each.shapes[1] for each in profile.rows if each.op == "linear"}
    assert products == {
        "qkv_proj": [4096, 6144],
        "o_proj": [4096, 4096],
        "up_proj": [4096, 28672],
        "down_proj": [14336, 4096],
    }
    attention = row(profile, "attention")
    assert attention.matmul_flops == 2 * (4 * 8000 * 32 * 128)
    assert attention.bytes == 2 * (8000 * 2 * 8 * 128 * 2 + 2 * 8 * 4096 * 2)
    assert {each.inferred for each in profile.rows if each.floor_s} == {"model"}
    assert row(profile, "act_and_mul_kernel").label == "activation: act_and_mul_kernel"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"annotation": "forward"}, "no step says how many tokens"),
        ({"kernels": LAYER * 3}, "has 2 layers of attention, and a step runs 3"),
        ({"config": LLAMA | {"num_local_experts": 8, "num_experts_per_tok": 2}}, "runs no experts"),
        ({"time": 5}, "can't run as fast"),
    ],
)
def test_a_model_that_does_not_fit_gives_no_floor(tmp_path, changes, said):
    profile = replay(tmp_path, **changes)
    assert not any(each.inferred for each in profile.rows)
    assert any(said in note for note in profile.notes)


def test_a_layer_with_other_matmuls_keeps_them_unknown(tmp_path):
    profile = replay(tmp_path, (*LAYER[:2], GEMM, *LAYER[2:], GEMM) * 2)
    assert {each.op for each in profile.rows if each.inferred} == {"attention", "norm"}


@pytest.mark.parametrize(
    ("world", "tp", "shards", "said"), [(8, None, 8, "all 8 ranks"), (8, 2, 2, "width"), (None, None, 0, "Pass --tp")]
)
def test_the_tensor_parallel_size_is_given_or_said_to_be_assumed(tmp_path, world, tp, shards, said):
    kernels = (*LAYER, "cross_device_reduce_1stage") * 2
    profile = replay(tmp_path, kernels, tp=tp, distributedInfo={"rank": 0, "world_size": world})
    assert any(said in note for note in profile.notes)
    assert {each.ranks for each in profile.timelines[0].collectives} == {shards or None}
    down = [each.shapes[1][0] for each in profile.rows if each.module and each.module.endswith("down_proj")]
    assert down == ([14336 // shards] if shards else [])


def test_the_least_routing_is_no_ground_for_a_forecast(tmp_path):
    profile = real(tmp_path, "rocm_vllm_decode_graph")
    found = forecast(Step.of_profile(profile), profile.hardware, "graph")
    assert found.low_s < profile.kernel_s < found.high_s


def test_ranks_without_step_markers_have_a_page(tmp_path):
    for rank in range(2):
        trace = Trace(distributedInfo={"rank": rank})
        trace.mm(0)
        trace.write(tmp_path / f"{rank}.json")
    ridgeline.load(tmp_path).save(tmp_path / "r.html")
    assert "the mean of 2 devices" in (tmp_path / "r.html").read_text()


def test_decode_without_lengths_leaves_attention_unknown(tmp_path):
    profile = replay(tmp_path, annotation="execute_context_0(0)_generation_8(8)")
    assert {each.op for each in profile.rows if each.inferred} == {"linear", "norm"}
    assert any("cache's length" in note for note in profile.notes)


@pytest.mark.parametrize(
    ("name", "changes", "tokens", "layers", "shards", "share"),
    [
        ("b200_vllm_eager", {}, 888, 36, 8, 0.9),
        ("rocm_vllm_decode_graph", {"num_hidden_layers": 24, "num_local_experts": 32}, 32, 24, 1, 0.8),
        ("rocm_vllm_decode_graph", {}, 32, 24, 1, 0.8),
    ],
)
def test_real_traces_of_gpt_oss(tmp_path, name, changes, tokens, layers, shards, share):
    profile = real(tmp_path, name, **changes)
    assert sum(each.time_s for each in profile.rows if each.floor_s) > share * sum(each.time_s for each in profile.rows)
    assert all(each.floor_s <= each.time_s for each in profile.rows if each.floor_s)
    experts = [each for each in profile.rows if each.op in ("experts", "vllm::moe_forward")]
    weights = layers * 4 * 3 * 2880 * 2880 // shards
    assert sum(each.matmul_flops for each in experts) == 2 * tokens * weights
    assert sum(each.persistent_bytes for each in experts) == approx(weights / 2)
    assert any("A step runs 24 layers" in note for note in profile.notes) == (layers == 24 and not changes)


@pytest.mark.parametrize("model", ["meta-llama/Llama-3.1-8B", "Qwen/Qwen3-30B-A3B", "deepseek-ai/DeepSeek-V3"])
def test_the_wrong_model_for_a_real_trace(tmp_path, model):
    profile = real(tmp_path, "rocm_vllm_decode_graph", model)
    assert not any(each.inferred for each in profile.rows)
    assert any("isn't what this trace ran" in note for note in profile.notes)


@pytest.mark.parametrize("seed", range(30))
def test_the_work_that_sums_allow_is_never_more_than_the_true_one(seed):
    rng = random.Random(seed)
    new = [rng.randint(1, 40) for _ in range(rng.randint(1, 4))]
    keys, window = [n + rng.choice((0, rng.randint(0, 90))) for n in new], rng.choice((None, 1, 8, 64))
    sizes = list(zip(new, keys, strict=True))
    pairs = sum(min(k - n + at + 1, window or k) for n, k in sizes for at in range(n))
    read = sum(min(k, n - 1 + (window or k)) for n, k in sizes)
    squares, products = sum(n * n for n in new), sum(n * k for n, k in sizes)
    full = f"sq{sum(new)}sk{sum(keys)}sqsq{squares}sqsk{products}"
    for sums in (full, f"{sum(new)}_{squares}", f"{sum(new)}_{products}" if new == keys else sum(new)):
        found = batches.parse(f"execute_context_{len(new)}({sums})_generation_0(0)").prefill.in_window(window)
        assert found[0] <= read and found[1] <= pairs
        assert found == (read, pairs) or window or sums != full


def test_sglangs_steps():
    assert batches.parse("step[EXTEND bs=2 toks=64]").tokens == 64
    assert batches.parse("step[DECODE bs=2 g_sqsq=2 g_sqsk=30 g_sk=30]").decode == (2, 2, 30, 30)


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_config_is_read_or_refused(tmp_path, seed):
    rng = random.Random(seed)
    keys = [*" ".join(architecture.KEYS.values()).split(), "layer_types", "sliding_window", "text_config", "hidden_act"]
    config = LLAMA | {key: rng.choice((None, 0, -1, 1, 7, "8", 1.5, [], [{}], {}, True)) for key in rng.sample(keys, 3)}
    with suppress(InputError):
        assert sum(each.time_s for each in replay(tmp_path, config=config).rows) == approx(16e-4)


def test_fused_experts_are_charged_the_least_routing(tmp_path):
    trace = Trace()
    trace.run("vllm::inplace_fused_experts", 0, [16, 512], [8, 2048, 512], [8, 512, 1024], [16, 2], [16, 2])
    found = row(trace.load(tmp_path), "vllm::inplace_fused_experts")
    weights = 2 * 3 * 512 * 1024
    assert (found.matmul_flops, found.bytes, found.inferred) == (
        32 * weights,
        2 * weights + 2 * 2 * 16 * 512,
        "routing",
    )


def test_ligers_functions_are_costed(tmp_path):
    trace = Trace()
    trace.run("LigerRMSNormFunction", 0, [64, 512], [512], "1e-6", kernel="_rms_norm_forward_kernel")
    trace.run("LigerSiLUMulFunctionBackward", 200, [64, 512], kernel="_swiglu_backward_kernel")
    assert sorted(each.bytes for each in trace.load(tmp_path).rows) == [2 * (2 * 64 + 1) * 512, 2 * 5 * 64 * 512]


@pytest.mark.parametrize(
    ("role", "names"),
    {
        "GEMM": "Cijk_Alik_Bljk_BBS_BH sm90_xmma_gemm_bf16bf16 cutlass::Kernel2<cutlass_80_s16816gemm_relu_bf16>"
        " marlin::Marlin<half> wvSplitK_hf_sml_ _w8a8_block_fp8_matmul",
        "attention": "cutlass::device_kernel<flash::FlashAttnFwdSm90<x>> flash_bwd_dq_dk_dv_loop_kernel _fwd_kernel "
        "flashinfer::BatchDecodeWithPagedKVCacheKernel<x> _fwd_grouped_kernel_stage1 paged_attention_v2_kernel<x> "
        "cudnn_generated_fort_native_sdpa_sm90_flash_fprop",
        "experts": "fused_moe_kernel vllm::moe::topkGatingSoftmax<8> marlin_moe_wna16::Marlin<x> _matmul_ogs_NNT",
        "norm": "transformer_engine::normalization::ln_fwd_tuned_kernel<x> flashinfer::norm::FusedAddRMSNormKernel<8> "
        "_rms_norm_backward_kernel triton_red_fused_add_mean_mul_pow_rsqrt_0",
        "collective": "vllm::cross_device_reduce_1stage<x> userbuffers_fp16_sum_inplace_gpu_rr_rs",
        "loss": "liger_cross_entropy_kernel",
        "activation": "_swiglu_forward_kernel transformer_engine::gated_act_kernel<x>",
        "rotary": "_triton_rope transformer_engine::fused_rope_forward_kernel<x>",
        "elementwise": "triton_poi_fused_constant_pad_nd_moe_forward_0 at::native::elementwise_kernel<gemm_like>",
        None: "my_kernel",
    }.items(),
)
def test_what_a_name_shows(role, names):
    assert {name: role_of(name) for name in names.split()} == dict.fromkeys(names.split(), role)
