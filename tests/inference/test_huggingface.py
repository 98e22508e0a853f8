"""Tiny models with random weights, from families whose norms and rotations differ."""

import copy
import inspect
import pickle
import weakref
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
import transformers
from support import needs_torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from ridgeline import accelerate
from ridgeline.inference.model import twins_of

from .layers import assert_close, assert_native, each_backend, ops_of, routed, says_once, scrambled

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


CACHE = "cache" if "cache" in inspect.signature(transformers.LlamaForCausalLM.forward).parameters else "past_key_values"


def cache_of(output):
    return next(each for each in output.values() if isinstance(each, transformers.Cache))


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
    assert assert_native(fast) == 2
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
        "mobilenet_v2": ({"depth_multiplier": 0.25}, {"pixel_values": torch.randn(2, 3, 33, 33)}),
        "whisper": (TOKENS | halves | sound, {"input_features": torch.randn(2, 8, 20)} | ids),
    }[family]
    return scrambled(AutoModel.from_config(AutoConfig.for_model(family, **sizes))), inputs


@each_backend
@pytest.mark.parametrize("family", ["bert", "t5", "vit", "resnet", "convnext", "mobilenet_v2", "whisper"])
@torch.no_grad()
def test_other_families(backend, family):
    model, inputs = other(family)
    fast = accelerate(model)
    assert_close([fast(**inputs).last_hidden_state for _ in range(2)], [model(**inputs).last_hidden_state] * 2)
    assert assert_native(fast) == 1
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
    (fast := accelerate(model := decoder()))(IDS)
    model.double()
    with says_once("float64"):
        assert torch.equal(fast(IDS).logits, model(IDS).logits)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"weights": "int8"}, {"weights": "int4"}], ids=str)
@pytest.mark.parametrize("family", ["gpt2", "llama"])
@torch.no_grad()
def test_a_16_bit_checkpoint_keeps_its_dtype_and_is_computed_wide(family, dtype, options):
    fast, exact = accelerate(decoder(family).to(dtype), **options), decoder(family).to(dtype).float()
    exact.load_state_dict(fast.state_dict())
    first = fast(IDS[:, :-1])
    logits = torch.cat([first.logits, fast(IDS[:, -1:], **{CACHE: cache_of(first)}).logits], 1)
    assert logits.dtype == cache_of(first).layers[0].keys.dtype == fast.lm_head.weight.dtype == dtype
    want = exact(IDS).logits
    assert (logits - want).norm() < 2 * torch.finfo(dtype).eps * want.norm()
    assert_native(fast)
    assert ops_of(lambda: fast(IDS))["ridgeline::linear"] == list(routed(fast).values()).count("linear")


@pytest.mark.parametrize("family", ["llama", "mistral", "gemma3_text"])
def test_a_cache_outgrows_its_room_and_its_window(family):
    fast = accelerate(model := decoder(family, **{} if family == "llama" else {"sliding_window": 9}))
    lengths = {"min_new_tokens": 80, "max_new_tokens": 80}
    for prompt in PROMPT, {"input_ids": IDS[1:].tile(3)}:
        assert torch.equal(fast.generate(**prompt, **lengths), model.generate(**prompt, **lengths))
    assert assert_native(fast) < 12


@torch.no_grad()
def test_continuations_of_one_cache_stay_apart():
    fast = accelerate(model := decoder())

    def continued(each):
        cache = cache_of(each(IDS[:, 2:3], **{CACHE: cache_of(each(IDS[:, :2]))}))
        (shallow := copy.copy(cache)).layers = list(map(copy.copy, cache.layers))
        caches = [cache, shallow, copy.deepcopy(cache)]
        logits = [
            each(IDS[:, 3:4] + at + step, **{CACHE: c}).logits for step in range(2) for at, c in enumerate(caches)
        ]
        cache.crop(-2)
        return logits, each(IDS, **{CACHE: cache}).logits, [c.layers[0].values for c in caches]

    assert_close(continued(fast), continued(model))
    assert_native(fast)


def test_streamers_and_stopping_criteria():
    def streamed(each):
        seen = []
        streamer = SimpleNamespace(put=lambda tokens: seen.append(tokens.tolist()), end=lambda: seen.append("end"))
        each.generate(
            IDS[1:],
            streamer=streamer,
            stopping_criteria=[lambda ids, _: ids[:, 0] * 0 + ids.shape[1] > 8],
            max_new_tokens=9,
        )
        return seen

    fast = accelerate(model := decoder())
    assert streamed(fast) == streamed(model)
    assert_native(fast)


@pytest.mark.parametrize("family", ["t5", "whisper"])
@pytest.mark.parametrize("beams", [1, 2])
def test_an_encoder_and_its_decoder_generate(family, beams):
    base, inputs = other(family)
    base.config.decoder_start_token_id, base.config.begin_suppress_tokens = 1, None
    kind = transformers.AutoModelForSeq2SeqLM if family == "t5" else transformers.AutoModelForSpeechSeq2Seq
    fast = accelerate(model := scrambled(kind.from_config(base.config)))
    del inputs["decoder_input_ids"]
    assert torch.equal(*(each.generate(**inputs, max_new_tokens=6, num_beams=beams) for each in (fast, model)))
    assert_native(fast)


@needs_torch("2.7", "exporting the causal mask of transformers")
@torch.no_grad()
def test_a_decoder_compiles_whole_and_exports():
    fast = accelerate(model := decoder(use_cache=False))
    assert_close(torch.compile(fast, fullgraph=True, backend="eager")(IDS).logits, model(IDS).logits)
    assert_close(torch.export.export(fast, (IDS,)).module()(IDS).logits, model(IDS).logits)
    torch.compiler.reset()
