"""A sample of `make sweep-decoders`, closed forms for each kind of layer, and what happens when a proof fails."""

import random

import pytest
import torch
import transformers
from forecast import sweep_decoders, tiny_configs
from forecast.sweep_decoders import BF16, H100
from support import require_transformers

from ridgeline.errors import InputError
from ridgeline.forecast import decoder, describing, serving, targets
from ridgeline.forecast.decoder import Span, Unaccounted
from ridgeline.workloads import huggingface, transformers_version
from ridgeline.workloads.options import Options

LATENT = {"kv_lora_rank": 512, "q_lora_rank": 48, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128}
LATENT |= {"num_key_value_heads": 4, "num_hidden_layers": 1}
SAMPLE = "llama4_text deepseek_v4 gemma4_text glm_moe_dsa minimax recurrent_gemma"


def weightless(path):
    options = Options(weightless=True, dtype="bf16")
    return huggingface.weightless_model(huggingface.read_config(path, options), options)[0]


def growth(model, short, long):
    """Of the cache's bytes, and of a decode step's FLOPs."""
    first, second = (serving.serve(model, BF16, H100, 1, context) for context in (short, long))
    return second.kv_bytes - first.kv_bytes, second.decode_flops - first.decode_flops


@pytest.mark.parametrize("model_type", SAMPLE.split())
def test_cache_bytes_and_flops_are_a_real_runs(model_type):
    require_transformers("5.27", "these models' configs and caches")
    config = tiny_configs.tiny_config(model_type)
    config.max_position_embeddings = 256  # which shortens the traces
    model = describing.describe(huggingface.weightless_model(config, Options(weightless=True, dtype="bf16"))[0])
    real = sweep_decoders.real_steps(config)
    assert sweep_decoders.served_steps(model, real) == real


def test_a_decoder_is_described_where_torch_has_no_tag_for_reductions(config, monkeypatch):
    model = weightless(config())
    expected = describing.describe(model)
    monkeypatch.delattr(torch.Tag, "reduction", raising=False)
    assert describing.describe(model) == expected


def test_llama_4_runs_one_routed_expert_and_quantises_them_all(config):
    path = config("llama4_text", num_local_experts=8, num_experts_per_tok=1, intermediate_size_mlp=128, head_dim=16)
    model, expert = describing.describe(weightless(path)), 3 * 64 * 128
    assert model.parameters - model.active_parameters == 2 * 7 * expert
    linear = 2 * (9 * expert + 64 * 8 + 64 * (64 + 32 + 32 + 64))
    assert decoder.weight_bytes(model, BF16._replace(weights="int8")) == 2 * model.parameters - linear


def test_wide_experts_are_still_told_from_the_chosen_one(config):
    path = config("llama4_text", num_local_experts=128, intermediate_size=2048, num_hidden_layers=1, head_dim=16)
    model = describing.describe(weightless(path))
    assert model.parameters - model.active_parameters == 127 * 3 * 64 * 2048


def test_latent_attention_decodes_in_the_latent(config):
    require_transformers("5.27", "a cache of the latent")
    model = describing.describe(weightless(config("deepseek_v3", **LATENT)))
    assert growth(model, 10, 11) == (576 * 2, 2 * 4 * (576 + 512))


def test_an_old_transformers_whole_keys_do_not_pass_for_a_latent(config, monkeypatch):
    monkeypatch.setattr(describing, "IS_OLD", True)
    monkeypatch.setattr(describing, "ADVICE", " (upgrade)")
    path = config("deepseek_v3", **LATENT) if transformers_version.INSTALLED < (5,) else config(kv_lora_rank=8)
    with pytest.raises(Unaccounted, match=r"only their latent \(upgrade\)"):
        describing.describe(weightless(path))


def test_experts_that_get_no_tokens_are_not_active(config):
    model = describing.describe(weightless(config("olmoe", num_experts=8, num_experts_per_tok=2, num_hidden_layers=1)))
    assert model.parameters - model.active_parameters == 6 * 3 * 64 * 128


def test_past_its_top_k_only_an_indexers_work_grows(config):
    indexer = {"index_topk": 100, "index_n_heads": 2, "index_head_dim": 128}
    model = describing.describe(weightless(config("deepseek_v32", **LATENT, **indexer)))
    index_flops = 2 * 2 * (128 + 1)  # its heads' scores are weighed by a product too
    assert growth(model, 99, 100) == ((576 + 128) * 2, index_flops + 2 * 4 * (576 + 512))
    assert growth(model, 100, 101) == ((576 + 128) * 2, index_flops)


@pytest.mark.parametrize(("dtype", "item"), [("float32", 4), ("bfloat16", 2)])
def test_a_recurrent_state_has_its_configured_dtype(config, dtype, item):
    sizes = {"mamba_num_heads": 8, "mamba_head_dim": 16, "ssm_state_size": 8, "n_groups": 1, "conv_kernel": 4}
    path = config("nemotron_h", layers_block_type=["mamba", "attention"], mamba_ssm_cache_dtype=dtype, **sizes)
    model = describing.describe(weightless(path))
    assert decoder.state_bytes(model, BF16._replace(kv="fp8")) == 8 * 16 * 8 * item + (128 + 2 * 8) * 4 * 2


def test_a_spans_pairs_are_those_of_each_query():
    rng = random.Random(0)
    for _ in range(200):
        limit, stride, context = rng.choice([None, rng.randint(1, 9)]), rng.randint(1, 5), rng.randint(1, 60)
        assert Span(limit, stride).pairs(context) == sum(min(n // stride, limit or n) for n in range(1, context + 1))
        assert Span(stride, chunked=True).pairs(context) == sum(at % stride + 1 for at in range(context))


class Remembering(torch.nn.Module):
    """Keeps its last input where no cache shows it."""

    def __init__(self):
        super().__init__()
        self.past = []

    def forward(self, x):
        self.past.append(x[:, -1:])
        return x + self.past[0]


class ByVector(torch.nn.Linear):
    def forward(self, x):
        return x + torch.mv(self.weight, x[0, -1])


class Halved(torch.nn.Linear):
    def forward(self, x):
        return x[..., :48] @ self.weight[:48]


@pytest.mark.parametrize(
    ("make", "missing"),
    [
        (Remembering, "model.layers.0.mlp keeps a tensor between steps outside the cache"),
        (lambda: ByVector(64, 64, dtype=torch.bfloat16), "model.layers.0.mlp.* whose work is unknown"),
        (lambda: Halved(64, 64, dtype=torch.bfloat16), "only a part of model.layers.0.mlp.weight"),
    ],
)
def test_what_does_not_add_up_is_named(config, make, missing):
    model = weightless(config(num_hidden_layers=1))
    with next(model.parameters()).fake_mode:
        model.model.layers[0].mlp = make()
    with pytest.raises(Unaccounted, match=missing):
        describing.describe(model)


def test_a_cache_that_fits_no_formula_gets_no_serving_figure(config, monkeypatch):
    def update(self, keys, values, *_, **__):
        """Never keeps more than 100 tokens, and declares no window."""
        kept = (self.keys, self.values) if self.get_seq_length() else (keys[:, :, :0], values[:, :, :0])
        self.keys, self.values = (torch.cat(pair, 2)[:, :, -100:] for pair in zip(kept, (keys, values), strict=True))
        self.is_initialized = True
        return self.keys, self.values

    monkeypatch.setattr(transformers.DynamicLayer, "update", update)
    path = config(num_hidden_layers=1)
    found = targets.forecast(path, Options(seq=8), [H100], "eager", BF16)
    assert found.predictions[0].serving is None
    assert "no figures for serving llama, because" in found.notes[0]
    assert "layers.0.keys holds" in found.notes[0]
    with pytest.raises(InputError, match="Leave out --tp"):
        targets.forecast(path, Options(seq=8), [H100], "eager", BF16._replace(weights="int8"))


def test_attention_without_a_product_is_not_taken_for_none(config, monkeypatch):
    def attend(q, k, v, **_):
        return q * (k * v).sum((1, 2), keepdim=True)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attend)
    with pytest.raises(Unaccounted, match=r"no attention that has a formula reads .*layers\.0"):
        describing.describe(weightless(config(num_hidden_layers=1)))


def test_parameters_that_text_never_meets_are_named(config):
    model = weightless(config(num_hidden_layers=1))
    with next(model.parameters()).fake_mode:
        model.tower = torch.nn.Linear(100, 100, bias=False)
    found = serving.serve(describing.describe(model), BF16, H100, 1, 8)
    assert found.parameters - found.active_parameters == 10_000
    assert any("never runs tower" in note for note in found.notes)


def test_a_vision_language_config_that_names_no_head_gets_one(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
    transformers.LlavaConfig(text_config=sizes, vision_config=dict(sizes)).to_json_file(path := tmp_path / "c.json")
    assert serving.serve(describing.describe(weightless(str(path))), BF16, H100, 1, 8).kv_bytes == 2 * 8 * 32 * 2
