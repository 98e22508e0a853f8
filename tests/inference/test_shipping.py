"""A frozen twin as a folder, and on a machine with no compiler."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support import FIXTURES

from ridgeline import InputError, accelerate, kernels, load_twin, save_twin
from ridgeline.inference.packed_weight import PackedWeight
from ridgeline.kernels.ops.linear import packing

from .layers import assert_native, assert_same, block
from .test_huggingface import decoder, generated


@pytest.mark.parametrize(
    ("family", "dtype", "weights"),
    [
        ("llama", "float32", "fp32"),
        ("gpt2", "float32", "int8"),
        ("qwen3", "bfloat16", "int4"),
        ("gemma", "float16", "fp32"),
    ],
)
def test_a_decoder_comes_back_exactly(family, dtype, weights, tmp_path):
    model = decoder(family, tie_word_embeddings=True).to(getattr(torch, dtype))
    model.generation_config.repetition_penalty, model.config.name_or_path = 1.5, str(Path.home())
    save_twin(fast := accelerate(model, weights=weights, frozen=True), tmp_path / "new" / "twin")
    loaded = load_twin(tmp_path / "new" / "twin")
    torch.testing.assert_close(generated(loaded), generated(fast), atol=0, rtol=0)
    assert type(loaded) is type(model) and loaded.lm_head.weight is loaded.get_input_embeddings().weight
    assert isinstance(loaded.lm_head.weight, PackedWeight) and assert_native(loaded)
    assert str(Path.home()) not in (tmp_path / "new/twin/twin.json").read_text()


@pytest.fixture
def saved(tmp_path):
    save_twin(fast := accelerate(block(), weights="int4"), tmp_path / "twin")
    return fast, tmp_path / "twin"


def test_ones_own_class_gives_only_its_structure(saved):
    fast, folder = saved
    with torch.device("meta"):
        empty = block()
    assert_same(load_twin(folder, empty), fast)
    with pytest.raises(InputError, match="Pass one as `model`"):
        load_twin(folder)
    with pytest.raises(InputError, match=r"differ at 4\.weight"):
        load_twin(folder, block()[:4])


def test_tensors_in_lists_are_saved_and_an_edited_model_asks_for_its_structure(tmp_path):
    def edited():
        model = decoder()
        model.lm_head, model.extras = torch.nn.Linear(32, 99), [{"table": torch.randn(3)}]
        return model

    save_twin(fast := accelerate(edited(), frozen=True), tmp_path)
    with pytest.raises(InputError, match="Pass one as `model`"):
        load_twin(tmp_path)
    loaded = load_twin(tmp_path, edited())
    torch.testing.assert_close([generated(loaded), loaded.extras], [generated(fast), fast.extras], atol=0, rtol=0)


def test_weights_that_were_untied_stay_so(tmp_path):
    model = decoder(tie_word_embeddings=True)
    model.lm_head.weight = torch.nn.Parameter(torch.randn(99, 32))
    save_twin(fast := accelerate(model, frozen=True), tmp_path)
    torch.testing.assert_close(generated(load_twin(tmp_path)), generated(fast), atol=0, rtol=0)


def test_the_released_format_opens():
    expected = safetensors.torch.load_file(FIXTURES / "twin-1-example.safetensors")
    with torch.no_grad():
        torch.testing.assert_close(
            load_twin(FIXTURES / "twin-1", block())(expected["x"]), expected["y"], atol=2e-3, rtol=0
        )


@pytest.mark.parametrize("weights", packing.FORMATS)
@pytest.mark.parametrize("columns", [8, 16, 64])
def test_weights_packed_for_another_cpu_are_laid_out_again(weights, columns, monkeypatch):
    packed = kernels.pack(torch.randn(70, 21), weights)
    with monkeypatch.context() as patch:
        patch.setattr(packing, "panel_columns", lambda _: columns)
        foreign = packing.relaid(packed)
    assert foreign.columns == columns and torch.equal(foreign.unpack(), packed.unpack())
    assert torch.equal(kernels.linear(x := torch.randn(9, 21), packing.relaid(foreign)), kernels.linear(x, packed))


DAMAGE = {
    "a flipped bit": ("weights.safetensors", lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]),
    "cut short": ("weights.safetensors", lambda data: data[:-100]),
    "an edit": ("twin.json", lambda data: data.replace(b"false", b"true", 1)),
    "no JSON": ("twin.json", lambda data: data[:50]),
    "a later format": ("twin.json", lambda data: json.dumps(json.loads(data) | {"format": 99}).encode()),
    "a missing file": ("weights.safetensors", None),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_folder_is_refused(saved, damage):
    name, spoil = DAMAGE[damage]
    path = saved[1] / name
    path.write_bytes(spoil(path.read_bytes())) if spoil else path.unlink()
    with pytest.raises(InputError, match="twin"):
        load_twin(saved[1], block())


def test_json_that_a_checkout_on_windows_changed_still_opens(saved):
    (path := saved[1] / "twin.json").write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert_same(load_twin(saved[1], block()), saved[0])


def test_saving_replaces_only_a_twin(saved, tmp_path):
    save_twin(other := accelerate(block(), frozen=True), saved[1])
    assert_same(load_twin(saved[1], block()), other)
    with pytest.raises(InputError, match="something other than a twin"):
        save_twin(other, tmp_path)
    with pytest.raises(InputError, match="frozen=True"):
        save_twin(accelerate(block()), tmp_path / "shared")
    assert [path.name for path in tmp_path.iterdir()] == ["twin"]


IN_A_CONTAINER = """
import sys, torch, ridgeline, warnings
from ridgeline import sysinfo
warnings.simplefilter("error", ridgeline.RidgelineWarning)
twin = ridgeline.load_twin(sys.argv[1])
print(twin.generate(torch.tensor([[5, 9]]), max_new_tokens=3).tolist(), ridgeline.coverage(twin).native_share)
sysinfo.cpu_flags = lambda *_: set()
try:
    ridgeline.kernels.pack(torch.ones(2, 2), "bf16")
except ridgeline.InputError as error:
    print(error)
"""


@pytest.mark.long
def test_a_prepared_image_needs_no_compiler_and_writes_nothing(tmp_path):
    save_twin(fast := accelerate(decoder(), weights="int4"), tmp_path / "twin")
    environment = os.environ | {"RIDGELINE_CACHE": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-m", "ridgeline", "prepare"], env=environment, check=True)
    before = sorted(tmp_path.rglob("*"))
    done = subprocess.run(
        [sys.executable, "-c", IN_A_CONTAINER, tmp_path / "twin"],
        env=environment | {"PATH": "", "CC": ""},
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith(f"{fast.generate(torch.tensor([[5, 9]]), max_new_tokens=3).tolist()} 1.0\n"), (
        done.stderr
    )
    assert "which this CPU lacks" in done.stdout
    assert sorted(tmp_path.rglob("*")) == before
