"""Closed forms for each kind of block in a GGUF file."""

import pytest

from ridgeline.forecast import decoder, engine_kernels
from ridgeline.forecast.decoder import Deployment, Unaccounted
from ridgeline.llm import gguf_decoder
from ridgeline.llm.gguf import Gguf, Weight

C, HEADS, ENTRY = 128, 4, 2 * 128 * 2  # the bytes of a token's keys and values in a layer
HOW = Deployment("fp32", kv="fp16")
LATENT = {"head_count_kv": 1, "key_length": 80, "value_length": 64, "kv_lora_rank": 64}
LATENT |= {"key_length_mla": 48, "value_length_mla": 32}
INDEXER = {"indexer.top_k": 16, "indexer.head_count": 2, "indexer.key_length": 8}
SSM = {"ssm.conv_kernel": 4, "ssm.inner_size": 256, "ssm.state_size": 16, "ssm.group_count": 2}
SSM_BYTES = 4 * (3 * (256 + 2 * 2 * 16) + 256 * 16)


def described(family, attention=None, facts=None, tensors=None, layers=4):
    """Each block has one C x C matrix."""
    facts = {"block_count": layers, "embedding_length": C, **(facts or {})}
    facts |= {f"attention.{key}": value for key, value in {"head_count": HEADS, **(attention or {})}.items()}
    facts = {"general.architecture": family} | {f"{family}.{key}": value for key, value in facts.items()}
    shapes = {"token_embd.weight": (C, 64)} | {f"blk.{at}.ffn_up.weight": (C, C) for at in range(layers)}
    weights = [Weight(name, shape, "F16", 2) for name, shape in (shapes | (tensors or {})).items()]
    return gguf_decoder.describe(Gguf(None, facts, weights))


def attention_flops(model, context, queries=1):
    return sum(
        each.flops for each in engine_kernels.kernels(model, HOW, 1, queries, context) if each.family == "attention"
    )


def multiplied(model):
    return sum(each.calls * each.n * each.k for each in model.linears)


def test_a_prediction_layer_is_neither_run_nor_cached():
    model = described("glm4moe", facts={"nextn_predict_layers": 1}, tensors={"blk.3.nextn.eh_proj.weight": (256, C)})
    assert (multiplied(model), model.layers) == (3 * C * C + 64 * C, 3)
    assert model.unused == (("blk.3", 3 * C * C),)
    assert decoder.kv_bytes(model, HOW, 1) == 3 * ENTRY


def test_latent_attention_keeps_only_keys_and_decodes_in_them():
    model = described("deepseek2", LATENT)
    assert decoder.kv_bytes(model, HOW, 1) == 4 * 80 * 2
    assert attention_flops(model, 10) == 4 * 2 * HEADS * 10 * (80 + 64)
    assert attention_flops(model, 10, 10) == 4 * 2 * HEADS * 55 * (48 + 32)


def test_an_older_latent_file_is_cached_expanded():
    model = described("deepseek2", {"key_length": 48, "value_length": 32, "kv_lora_rank": 64})
    assert decoder.kv_bytes(model, HOW, 1) == 4 * HEADS * 80 * 2


@pytest.mark.parametrize(
    ("family", "attention", "entries"),
    [
        ("gemma2", {}, 6 * 4096 + 6 * 10_000),
        ("gemma3", {"sliding_window": 16}, 10 * 16 + 2 * 10_000),
        ("gemma3", {"sliding_window": 16, "sliding_window_pattern": 3}, 8 * 16 + 4 * 10_000),
        ("gpt-oss", {"sliding_window": 16}, 6 * 16 + 6 * 10_000),
        ("mimo2", {"sliding_window": 16, "sliding_window_pattern": [True] + [False] * 11}, 16 + 11 * 10_000),
        ("llama4", {}, 9 * 8192 + 3 * 10_000),
        ("llama4", {"sliding_window": 0}, 12 * 10_000),
        ("phi3", {"sliding_window": 16}, 12 * 10_000),  # llama.cpp ignores it
    ],
)
def test_windows(family, attention, entries):
    model = described(family, attention, layers=12)
    assert decoder.kv_bytes(model, HOW, 10_000) == entries * ENTRY
    assert attention_flops(model, 10_000) == entries * 4 * C


def test_a_layer_that_borrows_a_cache_still_attends():
    attention = {"sliding_window": 16, "sliding_window_pattern": [True, False] * 2, "shared_kv_layers": 2}
    attention |= {"key_length_swa": 16, "value_length_swa": 16}
    model = described("gemma4", attention, tensors={"blk.3.attn_k.weight": (C, C)})
    assert decoder.kv_bytes(model, HOW, 100) == (16 // 2 + 100) * ENTRY
    assert attention_flops(model, 100) == 2 * (16 // 2 + 100) * 4 * C
    assert model.unused == (("attn_k", C * C),)


@pytest.mark.parametrize(
    ("family", "attention", "facts", "attending", "recurrent"),
    [
        ("mamba2", {"head_count": 0}, {}, 0, 4),
        ("jamba", {"head_count_kv": [0, 4, 0, 0]}, {}, 1, 3),
        ("qwen35", {}, {"full_attention_interval": 2}, 2, 2),
        ("qwen3next", {}, {}, 1, 3),
        ("nemotron_h", {"head_count_kv": [0, 0, 4, 0]}, {"feed_forward_length": [0, 64, 0, 64]}, 1, 1),
        ("falcon-h1", {}, {}, 4, 4),
    ],
)
def test_hybrids_keep_a_cache_or_a_state(family, attention, facts, attending, recurrent):
    model = described(family, attention, facts | SSM)
    assert decoder.kv_bytes(model, HOW, 100) == attending * 100 * ENTRY + recurrent * SSM_BYTES


def test_an_indexer_has_a_cache_and_limits_attention():
    model = described("glm-dsa", LATENT | INDEXER | {"indexer.types": [1, 0, 0, 1]})
    assert decoder.kv_bytes(model, HOW, 100) == 100 * (4 * 80 + 2 * 8) * 2
    assert attention_flops(model, 100) == 4 * 2 * HEADS * 16 * (80 + 64) + 2 * 2 * 2 * 100 * 8


def test_a_compressed_cache_grows_past_its_window():
    attention = {"head_count_kv": 1, "key_length": 64, "value_length": 64, "sliding_window": 32}
    model = described("deepseek4", attention | INDEXER | {"compress_ratios": [0, 4, 128, 4]})
    assert decoder.kv_bytes(model, HOW, 512) - decoder.kv_bytes(model, HOW, 256) == (2 * 64 * (64 + 8) + 2 * 64) * 2


@pytest.mark.parametrize(
    ("changes", "missing"),
    [
        ({"tensors": {"blk.0.attn_novel.weight": (C, C)}}, "blk.0.attn_novel.weight"),
        ({"tensors": {"blk.1.attn_k.weight": (C, 64)}}, "has 64 outputs, and the header implies 128"),
        ({"tensors": {"blk.2.ssm_out.weight": (C, C)}}, "block 2 is recurrent"),
        ({"facts": {"num_loops": 2}}, "num_loops"),
    ],
)
def test_what_does_not_add_up_is_named(changes, missing):
    with pytest.raises(Unaccounted, match=missing):
        described("llama", **changes)
