"""Tiny models of each kind, saved as folders, so that nothing is downloaded."""

import subprocess
import sys

import pytest
import transformers as hf

import ridgeline
from ridgeline.workloads import targets
from ridgeline.workloads.options import Options

LAYER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
WHISPER = {"d_model": 24, "encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 50}
WAVE = {"conv_dim": (8, 8), "conv_stride": (50, 20), "conv_kernel": (50, 20), "num_conv_pos_embedding_groups": 2}
MODELS = {
    "GPT2LMHeadModel": lambda: hf.GPT2Config(n_embd=32, n_layer=2, n_head=4),
    "LlamaForCausalLM": lambda: hf.LlamaConfig(**LAYER, num_key_value_heads=2),
    "BertForMaskedLM": lambda: hf.BertConfig(**LAYER),
    "T5ForConditionalGeneration": lambda: hf.T5Config(d_model=32, d_ff=64, num_layers=1),
    "WhisperForConditionalGeneration": lambda: hf.WhisperConfig(**WHISPER),
    "ViTForImageClassification": lambda: hf.ViTConfig(**LAYER, image_size=32),
    "ResNetForImageClassification": lambda: hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1]),
    "Wav2Vec2ForCTC": lambda: hf.Wav2Vec2Config(**LAYER, **WAVE),
    "CLIPModel": lambda: hf.CLIPConfig(text_config=LAYER, vision_config=LAYER),
}
GENERATIVE = [name for name in MODELS if name.endswith(("LMHeadModel", "CausalLM", "Generation"))]


@pytest.fixture
def folder(tmp_path):
    def save(name, **changes):
        config = MODELS[name]()
        config.update({"architectures": [name], **changes})
        config.save_pretrained(tmp_path)
        return str(tmp_path)

    return save


@pytest.mark.parametrize("mode", ["forward", "train"])
@pytest.mark.parametrize("name", MODELS)
def test_every_op_has_a_rule(folder, name, mode):
    work = ridgeline.count(targets.build(folder(name), Options(mode=mode, batch=2)).step)
    assert work.uncosted == ()
    assert work.matmul_flops > 0


@pytest.mark.parametrize("name", GENERATIVE)
def test_every_decode_step_is_alike(folder, name):
    step = targets.build(folder(name), Options(mode="decode", seq=16)).step
    first = ridgeline.count(step)
    assert first.uncosted == ()
    assert ridgeline.count(step) == first


@pytest.mark.parametrize(("mode", "tokens", "pairs"), [("forward", 16, 16 * 17 // 2), ("decode", 1, 17)])
def test_gpt2_matches_its_closed_form(tmp_path, mode, tokens, pairs):
    hf.GPT2LMHeadModel(MODELS["GPT2LMHeadModel"]()).save_pretrained(tmp_path)
    workload = targets.build(str(tmp_path), Options(mode=mode, seq=16, batch=3))
    expected = 3 * (2 * tokens * (2 * 12 * 32 * 32 + 32 * 50257) + 2 * 4 * pairs * 32)
    assert (ridgeline.count(workload.step).matmul_flops, workload.notes) == (expected, [])


@pytest.mark.parametrize(
    ("name", "changes", "options", "message"),
    [
        ("GPT2LMHeadModel", {}, Options(seq=5000), "at most 1024"),
        ("GPT2LMHeadModel", {"n_embd": 2**17, "n_layer": 96}, Options(), "too large for memory"),
        ("BertForMaskedLM", {}, Options(mode="decode"), "doesn't generate"),
        ("ViTForImageClassification", {}, Options(seq=8), "--seq doesn't apply"),
    ],
)
def test_refusals(folder, name, changes, options, message):
    with pytest.raises(ridgeline.InputError, match=message):
        targets.build(folder(name, **changes), options)


def test_a_models_own_code_is_not_run_unasked(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}')
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ridgeline.InputError, match="--trust-remote-code"):
        targets.build(str(tmp_path), Options())
    assert not (tmp_path / "ran").exists()


def test_a_model_is_built_in_a_process_that_has_imported_none(folder):
    code = "import sys; from ridgeline.workloads import options, targets; targets.build(sys.argv[1], options.Options())"
    subprocess.run([sys.executable, "-c", code, folder("GPT2LMHeadModel")], check=True)
