"""The batch sweep, and 8-bit weights."""

import copy
import math

import pytest
import torch
import transformers
from support import require

from ridgeline.hardware.library import using_threads
from ridgeline.inference import policies, sweeps
from ridgeline.inference.backends import BACKENDS
from ridgeline.llm import eight_bit, huggingface
from ridgeline.records.policy import Policy

TEXT = "Déjà vu: the ridge is where the two roofs meet."
LINEAR_WEIGHTS, LINEAR_OUTPUTS = 2 * 36864, 2 * 512  # of the tiny model's two layers


@pytest.fixture(autouse=True)
def _fixed_policies(monkeypatch):
    def fixed(op):
        rule = "packed" if op == "linear" else "torch"
        return Policy(sizes=sweeps.sizes(op), backends=[*BACKENDS[op], "torch"], rule=rule)

    require("cc", "gcc", "clang")
    monkeypatch.setattr(policies, "policy", fixed)
    with using_threads(1), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def folder(tiny_llama, tmp_path):
    copy.deepcopy(tiny_llama).save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"


def own_perplexity(model, tokens):
    return math.exp(model(input_ids=tokens[None], labels=tokens[None]).loss.item())


def test_a_sweep_times_each_variant_and_compares_8_bit_weights(llm, folder, tiny_llama, tokenizer, tmp_path):
    tokenizer.save_pretrained(folder)
    (tmp_path / "text.txt").write_text(TEXT, encoding="utf-16")
    report = llm(folder, "--batch", "1,2", "--text", "text.txt")
    assert [(trial["variant"], trial["batch"]) for trial in report["trials"]] == [
        (variant, batch) for variant in ("plain", "accelerated", "int8", "int4") for batch in (1, 2)
    ]
    for trial in report["trials"]:
        for pace, tokens in (trial["prefill"], 8), (trial["decode"], 1):
            assert pace["tokens_per_s"] * pace["time_s"] == pytest.approx(tokens * trial["batch"])
            assert pace["forecast_low"] < pace["forecast_tokens_per_s"] < pace["bound_tokens_per_s"]
    # Each is forecast from its own weights.
    assert len({trial["decode"]["forecast_tokens_per_s"] for trial in report["trials"]}) == 8
    plain, narrow, bits = report["trials"][0], report["trials"][4], report["eight_bit"]
    weights = LINEAR_WEIGHTS + tiny_llama.lm_head.weight.numel()
    assert plain["bytes_per_token"] - narrow["bytes_per_token"] == 3 * weights
    assert bits["bytes_before"] == pytest.approx(4 * tiny_llama.num_parameters(), abs=100)
    # Panels are padded to the vector's width.
    saved = 3 * weights - 4 * LINEAR_OUTPUTS
    assert 0.8 * saved < bits["bytes_before"] - bits["bytes_after"] <= saved
    tokens = torch.tensor(tokenizer(TEXT).input_ids)
    assert bits["tokens"] == len(tokens) - 1
    assert bits["perplexity_before"] == pytest.approx(own_perplexity(tiny_llama, tokens), rel=1e-4)
    assert 0 < abs(bits["perplexity_after"] / bits["perplexity_before"] - 1) < 0.03
    assert (report["name"], report["notes"]) == ("tiny", [])


def test_bf16_without_a_tokenizer_still_shows_the_memory_saved(llm, folder):
    report = llm(folder, "--batch", 1, "--dtype", "bf16")
    bits = report["eight_bit"]
    assert [trial["variant"] for trial in report["trials"]] == ["plain", "accelerated", "int8", "int4"]
    assert bits["bytes_before"] - bits["bytes_after"] > LINEAR_WEIGHTS / 2
    assert bits["perplexity_before"] is None
    assert "no tokenizer" in report["notes"][-1]


def test_generation_is_transformers_own_greedy_search(tiny_llama):
    prompt = torch.randint(258, (2, 6))
    run = huggingface.Generation(tiny_llama, prompt, "cpu")
    run.prefill()
    run.decode(4)
    expected = tiny_llama.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=5, eos_token_id=None)
    assert torch.equal(run._state["input_ids"], expected[:, -1:])


def test_perplexity_scores_every_token_once_across_windows(tiny_llama):
    tokens = torch.randint(258, (14,))
    first, second = own_perplexity(tiny_llama, tokens[:9]), own_perplexity(tiny_llama, tokens[8:])
    assert eight_bit.perplexity(tiny_llama, tokens, 8) == pytest.approx((first**8 * second**5) ** (1 / 13), rel=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_int8_linear_is_close_with_large_inputs_and_a_dead_row(dtype):
    weight, bias, x = 0.05 * torch.randn(40, 96), torch.randn(40), 500 * torch.randn(3, 96)
    weight[0] = 0
    found, expected = eight_bit.Int8Linear(weight.to(dtype), bias.to(dtype))(x.to(dtype)), x @ weight.T + bias
    assert found.dtype == dtype
    assert (found - expected).norm() < 0.02 * expected.norm()


def test_transposed_weights_are_narrowed_and_the_model_is_left_alone():
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=1, n_head=2)).eval()
    narrow, tokens = eight_bit.quantised(model), torch.arange(9)[None]
    assert [sum(isinstance(m, eight_bit.Int8Linear) for m in each.modules()) for each in (model, narrow)] == [0, 4]
    with torch.no_grad():
        torch.testing.assert_close(narrow(tokens).logits, model(tokens).logits, atol=0.01, rtol=0)


def test_the_8_bit_layers_for_a_gpu(tiny_llama, monkeypatch):
    narrow, ids = huggingface._narrowed(tiny_llama, "cpu"), torch.tensor([[1, 2, 3]])
    saved = eight_bit.weight_bytes(tiny_llama) - eight_bit.weight_bytes(narrow)
    assert saved == 3 * LINEAR_WEIGHTS - 4 * LINEAR_OUTPUTS
    torch.testing.assert_close(narrow(ids).logits, tiny_llama(ids).logits, atol=0.05, rtol=0)
    monkeypatch.setattr(eight_bit.Int8Linear, "forward", lambda self, x: self.weight)
    with pytest.warns(match="doesn't run with 8-bit weights"):
        assert huggingface._narrowed(tiny_llama, "cpu") is None


def test_a_model_that_cant_be_narrowed_is_still_timed(llm, folder, monkeypatch):
    monkeypatch.setattr(huggingface, "accelerate", lambda model, **_: model)
    report = llm(folder, "--batch", 1, "--dtype", "bf16")
    assert ([trial["variant"] for trial in report["trials"]], report["eight_bit"]) == (["plain", "accelerated"], None)
    assert any("no 8-bit variant" in note for note in report["notes"])


def test_an_encoder_is_refused(llm, tmp_path):
    config = transformers.BertConfig(num_hidden_layers=1, architectures=["BertForMaskedLM"])
    config.save_pretrained(tmp_path / "bert")
    assert "takes only decoders" in llm("bert", status=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--quant Q4_0", "are for llama.cpp"),
        ("--threads 1,2", "are for llama.cpp"),
        ("--batch 1,x", "numbers from 1 up"),
        ("--dtype int4", "Unsupported dtype"),
        ("--prompt 125", "128 positions"),
        ("--text absent.txt", "Can't read"),
        ("--engine llama.cpp", "has no GGUF file"),
    ],
)
def test_bad_options(llm, folder, options, message):
    assert message in llm(folder, *options.split(), status=2)
