"""Tiny models with random weights, from families whose norms and rotations differ."""

import copy
import pickle
import weakref
from collections import Counter

import pytest
import torch
import transformers
from support import needs_torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from ridgeline import accelerate
from ridgeline.inference.model import twins_of

from .layers import assert_close, each_backend, ops_of, routed, says_once, scrambled

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
TOKENS = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
IDS = torch.tensor([[0, 0, 5, 9, 11], [7, 3, 8, 20, 4]])
PROMPT = {"input_ids": IDS, "attention_mask": (IDS > 0).long()}
# Besides linear layers: what is swapped, and whether the rotation is ours.
DECODERS = {
    "gpt2": ({"layernorm", "gelu-tanh"}, False),
    "llama": ({"rmsnorm"}, True),
    "qwen2": ({"rmsnorm"}, True),
    "qwen3": ({"rmsnorm"}, True),
    "mistral": ({"rmsnorm"}, True),
    "mixtral": ({"rmsnorm"}, True),
    "olmo2": ({"rmsnorm"}, True),
    "gemma": ({"gelu-tanh"}, True),  # its norm scales by 1 + weight
    "gemma3_text": ({"gelu-tanh"}, True),
    "phi": ({"layernorm", "gelu-tanh"}, False),  # turns part of each head
    "phi3": ({"rmsnorm"}, False),  # cuts q and k from one projection
    "gpt_neox": ({"layernorm", "gelu"}, False),
    "cohere": (set(), False),  # centres its norm, and pairs neighbours
    "glm": ({"rmsnorm"}, False),
}


def decoder(family="llama", **more):
    heads = {} if family in ("gpt2", "gpt_neox") else {"num_key_value_heads": 2, "head_dim": 8}
    return scrambled(AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES, **TOKENS, **heads, **more)))


def generated(model, **options):
    torch.manual_seed(1)
    out = model.generate(**PROMPT, max_new_tokens=4, return_dict_in_generate=True, output_logits=True, **options)
    return {name: value for name, value in out.items() if isinstance(value, torch.Tensor | tuple)}


@pytest.mark.parametrize("family", DECODERS)
def test_decoders(family):
    fast, (swapped, rotated) = accelerate(model := decoder(family)), DECODERS[family]
    assert_close(generated(fast), generated(model))
    assert set(routed(fast).values()) == {"linear", *swapped}
    assert ops_of(lambda: fast(IDS))["ridgeline::rotary"] == 4 * rotated


@each_backend
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_ways_to_generate(backend, family):
    fast = accelerate(model := decoder(family, attn_implementation="eager"))
    inner = {"output_hidden_states": True, "output_attentions": True}
    for options in ({"num_beams": 3}, {"do_sample": True}, {"use_cache": False}, {"cache_implementation": "static"}):
        assert_close(generated(fast, **options), generated(model, **options))
    want = generated(model, **inner)  # which installs hooks on the original
    assert_close([generated(each, **inner) for each in (fast, accelerate(model), accelerate(fast))], [want] * 3)


def other(family):
    pixels, ids = {"pixel_values": torch.randn(2, 3, 16, 16)}, {"decoder_input_ids": IDS}
    halves = {f"{half}_{name}": 2 for half in ("encoder", "decoder") for name in ("layers", "attention_heads")}
    sound = {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 10, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
    sizes, inputs = {
        "bert": (SIZES | TOKENS, PROMPT),
        "t5": (TOKENS | {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2}, PROMPT | ids),
        "vit": (SIZES | {"image_size": 16, "patch_size": 4}, pixels),
        "resnet": ({"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}, pixels),
        "convnext": ({"hidden_sizes": [4, 8], "depths": [1, 1], "num_stages": 2}, pixels),
        "whisper": (TOKENS | halves | sound, {"input_features": torch.randn(2, 8, 20)} | ids),
    }[family]
    return scrambled(AutoModel.from_config(AutoConfig.for_model(family, **sizes))), inputs


@each_backend
@pytest.mark.parametrize("family", ["bert", "t5", "vit", "resnet", "convnext", "whisper"])
@torch.no_grad()
def test_other_families(backend, family):
    model, inputs = other(family)
    fast = accelerate(model)
    assert_close([fast(**inputs).last_hidden_state for _ in range(2)], [model(**inputs).last_hidden_state] * 2)
    assert Counter(routed(fast).values())["linear"] == sum(type(m) is torch.nn.Linear for m in model.modules())


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@torch.no_grad()
def test_tied_weights_stay_tied_through_an_edit_and_a_save(family, tmp_path):
    fast = accelerate(model := decoder(family, tie_word_embeddings=True))
    fast(IDS)
    model.get_input_embeddings().weight[50] += 1
    assert fast.lm_head.weight is fast.get_input_embeddings().weight
    assert_close(fast(IDS).logits, model(IDS).logits)
    fast.save_pretrained(tmp_path)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert_close(accelerate(loaded)(IDS).logits, model(IDS).logits)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), accelerate, lambda m: twins_of(m)[id(m)]]
)
def test_a_copy_outlives_its_source(clone):
    fast = accelerate(model := decoder())
    copied, attention = clone(fast), weakref.ref(fast.model.layers[0].self_attn)
    del fast
    assert attention() is None
    assert_close(generated(copied), generated(model))
    assert ops_of(lambda: copied(IDS))["ridgeline::rotary"] == 4


@torch.no_grad()
def test_a_long_prompt_stretches_only_its_own_models_positions():
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    model, long = decoder(max_position_embeddings=8, rope_parameters=rope), IDS.tile(6)
    fast, want = accelerate(model), model(IDS).logits
    stretched = fast(long).logits
    assert_close(model(IDS).logits, want)
    assert_close(fast(IDS).logits, want)
    assert_close(model(long).logits, stretched)
    assert_close(fast(IDS).logits, want)


def test_a_patched_rotation_is_seen_by_the_next_call(monkeypatch):
    accelerate(model := decoder())
    monkeypatch.setattr(transformers.models.llama.modeling_llama, "apply_rotary_pos_emb", lambda q, k, *_: (q, -k))
    assert_close(generated(accelerate(model)), generated(model))


def test_gradients_flow_through_the_rotation():
    fast = accelerate(model := decoder())
    with says_once("gradients"):
        assert_close(*(torch.autograd.grad(m(IDS, labels=IDS).loss, list(model.parameters())) for m in (fast, model)))


@torch.no_grad()
def test_a_decoder_follows_the_original_to_another_dtype():
    fast = accelerate(model := decoder())
    model.bfloat16()
    with says_once("bfloat16"):
        assert torch.equal(fast(IDS).logits, model(IDS).logits)


@needs_torch("2.7", "exporting the causal mask of transformers")
@torch.no_grad()
def test_a_decoder_compiles_whole_and_exports():
    fast = accelerate(model := decoder(use_cache=False))
    assert_close(torch.compile(fast, fullgraph=True, backend="eager")(IDS).logits, model(IDS).logits)
    assert_close(torch.export.export(fast, (IDS,)).module()(IDS).logits, model(IDS).logits)
    torch.compiler.reset()
