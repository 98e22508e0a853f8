import json
import math
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ridgeline
from ridgeline import InputError
from ridgeline.hardware import choice

H100 = "H100 SXM"
LENGTHS = {"input_tokens": 2000, "output_tokens": 300}
PARAMETERS = {"8b": 8.03e9, "70b": 70.55e9}


def one(path, hardware=H100, **given):
    return ridgeline.plan_serving(path, hardware=hardware, **LENGTHS | given)[0]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    size=st.sampled_from(["8b", "70b"]),
    gpu=st.sampled_from([H100, "L4", "T4", "B200 SXM", "MI300X"]),
    lengths=st.tuples(st.integers(1, 100_000), st.integers(1, 10_000)),
    load=st.fixed_dictionaries({"concurrency": st.integers(1, 10_000)})
    | st.fixed_dictionaries({"rate": st.floats(1e-3, 1e4)}),
    tp=st.sampled_from([1, 2, 8]),
    engine=st.sampled_from(["vllm", "sglang", "trtllm"]),
)
def test_no_plan_beats_the_hardware(model, size, gpu, lengths, load, tp, engine):
    prompt, output = lengths
    plan = one(model(size), gpu, input_tokens=prompt, output_tokens=output, tp=tp, engine=engine, **load)
    device, multiplied = choice.resolve(gpu), 0.86 * PARAMETERS[size]  # without the embedding and the head
    assert plan.tpot_s >= plan.tpot_low_s >= plan.tpot_floor_s >= 2 * multiplied / tp / device.bandwidth["DRAM"]
    assert (
        plan.ttft_s
        >= plan.ttft_low_s
        >= plan.ttft_floor_s
        >= 2 * multiplied * prompt / tp / (device.peak_flops["fp16"] * 1.001)
    )
    assert plan.requests_per_s * (prompt + output - 1) * 2 * multiplied <= plan.gpus * device.peak_flops["fp16"]
    assert plan.ttft_p99_s >= plan.ttft_s
    assert math.inf > plan.tpot_p99_s >= plan.tpot_s
    assert sum(plan.token_shares.values()) == pytest.approx(1)
    assert plan.gpus == plan.replicas * tp


def test_users_in_a_closed_loop_obey_littles_law(model):
    for users in 1, 16, 512:
        plan = one(model("70b"), tp=4, concurrency=users)
        assert plan.replicas == 1
        assert plan.tokens_per_s * (plan.ttft_s + 299 * plan.tpot_s) / 300 == pytest.approx(users, rel=0.06)


def test_users_beyond_the_cache_wait_and_leave_the_others_alone(model):
    full, over = (one(model("70b"), tp=4, concurrency=users) for users in (400, 800))
    assert (over.limited_by, over.fits, over.tpot_s) == ("the KV cache", True, full.tpot_s)
    assert over.ttft_s > 2 * full.ttft_s > 10 * one(model("70b"), tp=4, concurrency=64).ttft_s
    assert over.memory_bytes == pytest.approx(0.9 * choice.resolve(H100).memory_bytes, rel=0.01)


def test_the_search_finds_the_fewest_gpus_that_meet_the_limits(model):
    asked = {"rate": 20, "ttft_s": 1, "tpot_s": 0.05}
    plans = ridgeline.plan_serving(
        model("70b"), hardware=[H100, "L40S", "B200 SXM"], disaggregate=False, **LENGTHS, **asked
    )
    met = [plan for plan in plans if plan.meets]
    assert met == plans[: len(met)] == sorted(met, key=lambda plan: plan.gpus)
    assert all(plan.ttft_s <= 1 and plan.tpot_s <= 0.05 and plan.tokens_per_s == pytest.approx(6000) for plan in met)
    best = plans[0]
    assert plans.verdict.startswith(f"{best.gpus} x B200 SXM")
    assert best.gpus_low <= best.gpus <= best.gpus_high
    assert not one(model("70b"), best.hardware, tp=best.tp, replicas=best.replicas - 1, **asked).meets
    assert all(one(model("70b"), best.hardware, tp=tp, **asked).gpus >= best.gpus for tp in (2, 4, 8))
    assert one(model("70b"), best.hardware, tail=True, disaggregate=False, **asked).gpus > best.gpus


def test_prices_rank_by_cost_and_choose_the_hardware(model):
    plans = ridgeline.plan_serving(model("8b"), rate=10, prices={"B200": 500, "l40s": 2}, **LENGTHS)
    assert (plans[0].hardware, {plan.hardware for plan in plans}) == ("L40S", {"L40S", "B200 SXM"})
    assert plans[0].cost_per_hour == 2 * plans[0].gpus
    assert plans[0].cost_per_million_tokens == pytest.approx(plans[0].cost_per_hour / (3000 * 3600) * 1e6)
    assert one(model("8b"), rate=10).cost_per_hour is None


def test_the_nearest_plan_says_why_it_falls_short(model):
    for limit, why in ({"ttft_s": 0.01}, "even on an idle replica"), ({"tpot_s": 0.002}, "goes on reading the weights"):
        plans = ridgeline.plan_serving(model("70b"), hardware=H100, rate=5, **LENGTHS, **limit)
        assert (plans[0].tp, any(plan.meets for plan in plans)) == (8, False)
        assert plans.verdict.startswith("Nothing meets the limits")
        assert why in plans.verdict


def test_a_given_layout_is_always_answered(model):
    plans = ridgeline.plan_serving(model("70b"), hardware=H100, concurrency=8, tp=1, **LENGTHS)
    assert (len(plans), plans[0].fits, plans[0].meets, plans[0].limited_by) == (1, False, False, "memory")
    assert "doesn't fit" in plans.verdict
    assert (
        "can't keep up"
        in ridgeline.plan_serving(model("8b"), hardware="L4", rate=50, tp=1, replicas=1, **LENGTHS).verdict
    )


def test_a_model_too_large_for_a_node_gets_a_pipeline(model):
    plan = one(model("70b"), "T4", concurrency=4)
    assert (plan.fits, plan.weights, plan.pp > 1) == (True, "fp16", True)
    assert plan.gpus * 15e9 > 2 * PARAMETERS["70b"]
    assert "--dtype float16" in plan.command


def test_experts_spread_beyond_the_tensor_group_bring_data_parallel_attention(model):
    shared, own = (one(model("moe"), concurrency=64, tp=tp, ep=8) for tp in (8, 1))
    assert (own.dp, own.gpus, shared.dp, shared.gpus) == (8, 8, 1, 8)
    assert own.memory["weights"] > shared.memory["weights"]
    assert own.memory["kv_cache"] == pytest.approx(shared.memory["kv_cache"])
    assert shlex.split(own.command)[:8] == [
        "vllm",
        "serve",
        "MODEL",
        "--tensor-parallel-size",
        "1",
        "--data-parallel-size",
        "8",
        "--enable-expert-parallel",
    ]
    assert (
        "--tp-size 8 --enable-dp-attention --dp-size 8 --ep-size 8"
        in one(model("moe"), concurrency=64, tp=1, ep=8, engine="SGLang").command
    )


def test_separate_pools_spare_tokens_the_prompts(model):
    apart, together = (one(model("70b"), rate=20, tp=4, replicas=4, disaggregate=each) for each in (True, False))
    assert apart.gpus == 16 + apart.prefill.replicas * apart.prefill.tp * apart.prefill.pp
    assert apart.tpot_s < together.tpot_s / 2
    assert [line.rpartition("# ")[2] for line in apart.command.splitlines()] == ["prefill", "decode"]
    assert one(model("70b"), rate=20, tp=4, replicas=4, disaggregate=True, network_gbps=5).ttft_s > apart.ttft_s + 0.2


def test_a_cached_prefix_is_not_prefilled(model):
    cold, warm = (one(model("70b"), tp=4, concurrency=32, input_tokens=8000, prefix_hit=hit) for hit in (0, 0.9))
    assert warm.ttft_s < cold.ttft_s / 4
    assert warm.tpot_s < cold.tpot_s


def test_with_no_load_one_replica_takes_all_that_the_limits_allow(model):
    plan = one(model("8b"), tpot_s=0.02, tp=1)
    assert 0.018 < plan.tpot_s <= 0.02 < one(model("8b"), tp=1, concurrency=round(1.15 * plan.concurrency)).tpot_s


def test_the_frontier_trades_each_users_speed_for_throughput(model):
    frontier = ridgeline.plan_serving(model("70b"), hardware=H100, rate=1, **LENGTHS).record.frontier
    speeds, rates = ([getattr(point, key) for point in frontier] for key in ("tokens_per_s_user", "tokens_per_s_gpu"))
    assert (speeds, rates) == (sorted(speeds, reverse=True), sorted(rates))
    assert frontier[0].layout == "tp 8" != frontier[-1].layout


FP8_GROUP = {"weights": {"num_bits": 8, "type": "float"}, "input_activations": {"num_bits": 8}}


@pytest.mark.parametrize(
    ("table", "weights", "kv"),
    [
        ({"quant_method": "awq", "bits": 4}, "int4", "bf16"),
        ({"quant_method": "gptq", "bits": 8}, "int8", "bf16"),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "fp8", "bf16"),
        ({"quant_method": "mxfp4"}, "fp4", "bf16"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True, "load_in_8bit": False}, "int4", "bf16"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}, "fp4", "fp8"),
        ({"config_groups": {"a": FP8_GROUP}, "kv_cache_scheme": {"num_bits": 8, "type": "float"}}, "fp8", "fp8"),
        ({"config_groups": {"a": FP8_GROUP | {"weights": {"num_bits": 8, "type": "int"}}}}, "w8a8", "bf16"),
        ({"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp8_e4m3"}}}, "fp8", "bf16"),
    ],
)
def test_a_checkpoints_own_formats_on_a_gpu_without_their_arithmetic(model, table, weights, kv):
    plan = one(model("8b", quantization_config=table), "A100 80GB SXM", tp=1, concurrency=1)
    assert (plan.weights, plan.kv) == (weights, kv)
    assert plan.memory["weights"] < 0.6 * 2 * PARAMETERS["8b"]
    assert "--quantization" not in plan.command


def test_a_format_that_has_no_model_is_named(model):
    path = model("8b", quantization_config={"quant_method": "gptq", "bits": 3})
    with pytest.raises(InputError, match=r"'gptq', 3 bits.*--weights"):
        one(path, concurrency=1)
    assert one(path, concurrency=1, weights="AWQ").weights == "int4"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rate": 1, "concurrency": 1}, "not both"),
        ({"rate": math.nan}, "--rate takes a number"),
        ({"concurrency": 1.5}, "whole number"),
        ({"concurrency": True}, "whole number"),
        ({"input_tokens": None}, "mean lengths"),
        ({"output_tokens": "300"}, "--output-tokens takes"),
        ({"prefix_hit": 50}, "from 0 to 1"),
        ({"tp": 3}, "32 attention heads"),
        ({"tp": 2, "ep": 2}, "has none"),
        ({"engine": "tgi"}, "vllm, sglang or trtllm"),
        ({"weights": "int3"}, "--weights takes"),
        ({"hardware": "H100"}, "could be"),
        ({"hardware": 5}, "not a int"),
        ({"prices": {"L4": 1}}, "which --hardware doesn't name"),
        ({"disaggregate": True}, "needs --rate"),
    ],
)
def test_mistakes(model, given, message):
    with pytest.raises(InputError, match=message):
        one(model("8b"), **given)


def test_a_real_config_is_traced_once_and_others_are_refused(tmp_path, cli):
    sizes = {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "vocab_size": 256,
    }
    for kind in "llama", "bert", "no_such_model":
        (tmp_path / f"{kind}.json").write_text(json.dumps(sizes | {"model_type": kind}))
    plan = one(tmp_path / "llama.json", tp=1, concurrency=1)
    assert plan.memory["weights"] == 2 * (2 * (4 * 64 * 64 + 3 * 64 * 128 + 2 * 64) + 2 * 256 * 64 + 64)
    again = cli(
        "plan",
        "serve",
        "llama.json",
        "--input-tokens",
        2000,
        "--output-tokens",
        300,
        "--hardware",
        H100,
        "--tp",
        1,
        "--concurrency",
        1,
        "--json",
    )
    assert "torch" not in again.stderr
    assert json.loads(again.stdout)["plans"][0]["tpot_s"] == plan.tpot_s
    for kind, message in ("bert", "no decoder"), ("no_such_model", "Can't use the config"):
        with pytest.raises(InputError, match=message):
            one(tmp_path / f"{kind}.json")


def test_a_decode_pool_can_take_in_the_caches(model):
    plan = one(model("8b"), "L40S", input_tokens=8000, output_tokens=20, rate=20, disaggregate=True)
    assert plan.replicas * plan.tp * 25e9 / 8 > 20 * 8000 * 32 * 8 * 256 * 2
    assert plan.pp == plan.prefill.pp == 1


def test_layers_that_a_checkpoint_lists_stay_in_16_bits(model):
    def weight_bytes(*ignored):
        table = {"config_groups": {"a": FP8_GROUP}, "ignore": ["lm_head", *ignored]}
        return one(model("8b", quantization_config=table), tp=1, concurrency=1).memory["weights"]

    attention, down = 4096 * (2 * 4096 + 2048), 4096 * 14336
    assert weight_bytes("re:.*self_attn.*", "down_proj") - weight_bytes() == pytest.approx(32 * (attention + down))
    assert weight_bytes("model.layers.1.mlp.down_proj", "model.layers.3.*_attn") - weight_bytes() == pytest.approx(
        attention + down
    )


def test_blocks_of_scales_stay_on_one_gpu(model):
    path = model("moe", quantization_config={"quant_method": "fp8", "weight_block_size": [512, 512]})
    assert [plan.ep for plan in ridgeline.plan_serving(path, hardware=H100, tp=8, concurrency=4, **LENGTHS)] == [8]
    assert any("refuse" in note for note in ridgeline.plan_serving(path, hardware=H100, tp=8, ep=1, **LENGTHS).notes)
