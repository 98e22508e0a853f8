import pytest
from support import require_transformers

from ridgeline.errors import InputError
from ridgeline.forecast import decoder, describing, loads, matrices, serving
from ridgeline.forecast.decoder import Attention, Cache, Decoder, Deployment, Linear
from ridgeline.hardware import choice
from ridgeline.workloads import huggingface
from ridgeline.workloads.options import Options

H100, BF16 = choice.resolve("H100 SXM"), Deployment("bf16")
L, C, FFN, V, KV = 80, 8192, 28672, 128256, 8 * 128
LAYER_WEIGHTS = C * (C + 2 * KV) + C * C + 3 * C * FFN


def llama_70b(layers=L):
    linears = [Linear(n, k, layers) for n, k in ((C + 2 * KV, C), (C, C), (2 * FFN, C), (C, FFN))]
    return Decoder(
        parameters=layers * (LAYER_WEIGHTS + 2 * C) + 2 * V * C + C,
        hidden=C,
        layers=layers,
        positions=131072,
        linears=[*linears, Linear(V, C, head=True)],
        caches=[Cache(layers, 8, 256)],
        attention=[Attention(layers, 64, 8, 256, 256)],
    )


def described(path):
    options = Options(weightless=True)
    return describing.describe(huggingface.weightless_model(huggingface.read_config(path, options), options)[0])


def test_a_trace_finds_a_llamas_structure(config):
    heads = {"num_attention_heads": 64, "num_key_value_heads": 8, "max_position_embeddings": 131072}
    assert described(config(hidden_size=C, intermediate_size=FFN, vocab_size=V, **heads)) == llama_70b(2)


def test_closed_forms():
    found = serving.serve(llama_70b(), BF16, H100, batch=3, context=1000)
    assert found.parameters == 70_553_706_496  # as Llama 3 70B's checkpoint has
    assert (found.weight_bytes, found.kv_bytes_per_token) == (2 * found.parameters, 2 * L * KV * 2)
    assert found.kv_bytes == 3 * 1000 * found.kv_bytes_per_token
    assert found.decode_flops == 3 * (2 * L * LAYER_WEIGHTS + 2 * V * C + 4 * L * C * 1000)
    assert found.prefill_flops == 3 * (2 * L * LAYER_WEIGHTS * 1000 + 2 * V * C + 4 * L * C * 1000 * 1001 // 2)
    streamed = found.weight_bytes - 2 * V * C + found.kv_bytes
    assert found.decode.floor_s == pytest.approx(streamed / H100.bandwidth["DRAM"], rel=0.01)
    assert (found.decode.fits, found.largest_batch) == (False, 0)
    assert "Try --tp 2" in found.notes[0]


def test_quantising_spares_the_embeddings_and_the_head():
    model = llama_70b()
    rest = 2 * (model.parameters - L * LAYER_WEIGHTS)
    assert decoder.weight_bytes(model, Deployment("bf16", "int8")) == L * LAYER_WEIGHTS + rest
    assert decoder.weight_bytes(model, Deployment("bf16", "int4")) == L * LAYER_WEIGHTS * (4 + 16 / 128) / 8 + rest
    assert decoder.kv_bytes(model, Deployment("bf16", kv="fp8"), 10) == 10 * 2 * L * KV


def test_tensor_parallelism():
    model = llama_70b()
    one, four, sixteen = (serving.serve(model, BF16._replace(devices=n), H100, 1, 4096) for n in (1, 4, 16))
    assert (four.kv_bytes, sixteen.kv_bytes) == (one.kv_bytes, 2 * one.kv_bytes)  # 8 heads are copied to 16 GPUs
    assert four.decode_flops == one.decode_flops
    assert one.all_reduce_s == 0 < four.all_reduce_s < sixteen.all_reduce_s
    assert one.decode.token_s / 4 < four.decode.token_s < one.decode.token_s / 2
    room = 4 * (0.9 * H100.memory_bytes - loads.RUNTIME_BYTES) - four.weight_bytes
    assert four.largest_batch == pytest.approx(room / four.kv_bytes, abs=1.5)
    assert all(each.fits and each.floor_s <= each.low_s <= each.token_s <= each.high_s for each in four.points)


def test_decode_turns_compute_bound_just_past_the_ridge():
    """A 16-bit weight does one FLOP a byte for each sequence."""
    for weights, share in (None, 1), ("int8", 1 / 2):
        batch = serving.Engine(llama_70b(), Deployment("bf16", weights), H100).compute_bound_batch()
        assert 1 <= batch / (share * H100.ridge("bf16")) < 1.1


def test_a_window_caps_the_cache_of_the_layers_that_have_one(config):
    model = described(config("gemma2", sliding_window=16, head_dim=32))
    assert decoder.kv_bytes(model, BF16, 100) == (16 + 100) * 2 * 2 * 32 * 2


def test_only_the_chosen_experts_work(config):
    model = described(config("mixtral", num_local_experts=8, num_experts_per_tok=2))
    expert, attention = 3 * 64 * 128, 64 * (64 + 32 + 32 + 64)
    assert model.parameters - model.active_parameters == 2 * 6 * expert
    weights = 2 * (attention + 64 * 8 + 2 * expert) + 64 * 256
    assert serving.serve(model, BF16, H100, 1, 10).decode_flops == 2 * weights + 2 * 4 * 64 * 10


def test_latent_attention_keeps_only_the_latent(config):
    require_transformers("5.27", "a cache of the latent")
    latent = {"kv_lora_rank": 32, "q_lora_rank": 48, "qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 16}
    model = described(config("deepseek_v3", num_key_value_heads=4, **latent))
    assert decoder.kv_bytes(model, BF16, 10) == 10 * 2 * (32 + 8) * 2


def test_a_recurrent_state_does_not_grow(config):
    require_transformers("5.27", "a Mamba that counts its own positions")
    model = described(config("mamba", state_size=8, conv_kernel=4))
    assert decoder.kv_bytes(model, BF16, 1) == decoder.kv_bytes(model, BF16, 1000) == 2 * 128 * (8 + 4) * 2


@pytest.mark.parametrize(
    ("heads", "tp", "message"),
    [((64, 8), 3, "64 attention heads"), ((40, 10), 4, "10 key-value heads equally. Use 1, 2, 5, 10, 20 or 40")],
)
def test_heads_that_the_gpus_cannot_share(heads, tp, message):
    model = llama_70b()._replace(attention=[Attention(L, *heads, 256, 256)])
    with pytest.raises(InputError, match=message):
        serving.Engine(model, BF16._replace(devices=tp), H100)


def test_fp4_runs_at_its_own_peak_or_else_as_weights_alone():
    def prefill_floor_s(weights, gpu):
        timed = serving.Engine(llama_70b(), Deployment("bf16", weights), choice.resolve(gpu)).timed(1, 4096, 4096)
        return timed[2].floor.compute_s

    assert prefill_floor_s("fp4", "B200") == pytest.approx(prefill_floor_s(None, "B200") / 4)
    assert prefill_floor_s("fp4", "H100 SXM") == prefill_floor_s(None, "H100 SXM")
    assert "multiplied in bf16" in serving.serve(llama_70b(), Deployment("bf16", "fp4"), H100, 1, 128).notes[0]


def test_users_take_turns_at_their_prompts_and_stall_each_others_tokens():
    one, many = (serving.serve(llama_70b(), BF16._replace(devices=8), H100, batch, 4096, 256) for batch in (1, 64))
    assert one.first_token_s < many.first_token_s < 8 * one.first_token_s  # and not 64 prompts at once
    assert one.decode.token_s == pytest.approx(one.decode.step_s)
    # In the time of an answer, every other user's prompt is prefilled once.
    stalled_s = 256 * (many.decode.token_s - many.decode.step_s)
    assert stalled_s == pytest.approx(63 * one.first_token_s, rel=0.25)


def test_falcons_key_value_heads_are_cached_once(config):
    model = described(config("falcon", new_decoder_architecture=True))
    assert decoder.kv_bytes_per_token(model, BF16) == 2 * 2 * 2 * 16 * 2


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "mixtral"])
def test_the_named_matrices_are_the_described_ones(config, model_type):
    options = Options(weightless=True)
    if model_type == "mixtral":
        require_transformers("5", "experts that are chosen without reading values")
    model = huggingface.weightless_model(huggingface.read_config(config(model_type), options), options)[0]
    found = describing.describe(model)
    for of_experts in False, True:
        layers = [e for e in found.linears if (e.experts > 1) == of_experts and not (e.head or found.is_copied(e))]
        named = sum(each.parameters for each in matrices.of(model, found) if each.is_expert == of_experts)
        assert named == sum(each.parameters for each in layers)
