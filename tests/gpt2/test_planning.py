import json
import math
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from ridgeline.errors import InputError
from ridgeline.gpt2 import tokenizer

TOKENS = [(37 * i) % 300 for i in range(17)]  # one batch of 2 x 8, and its last target


def loss_of(model):
    rows = torch.tensor([TOKENS[:9], TOKENS[8:]])
    return model(rows, labels=rows).loss.item()


def edit_weights(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def without_prefixes(model, folder):
    edit_weights(folder, lambda tensors: {k.removeprefix("transformer."): v for k, v in tensors.items()})


def under_the_heads_name(model, folder):
    edit_weights(folder, lambda tensors: {k.replace("transformer.wte", "lm_head"): v for k, v in tensors.items()})


def sharded(model, folder):
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="4kB")
    assert len(list(folder.glob("*.safetensors"))) > 1


def in_fp16(model, folder):
    model.half().save_pretrained(folder)
    model.float()


def config_in_utf16(model, folder):
    (folder / "config.json").write_text((folder / "config.json").read_text(), "utf-16")


@pytest.mark.parametrize("resave", [without_prefixes, under_the_heads_name, sharded, in_fp16, config_in_utf16])
def test_the_first_loss_is_that_of_the_model_in_the_folder(train, pretrained, token_file, resave):
    resave(*pretrained)
    run = train(model="pretrained", data=[str(token_file(TOKENS))], steps=2, lr=0.01)
    assert run.losses[0] == pytest.approx(loss_of(pretrained[0]), abs=1e-5)
    assert run.losses[1] < run.losses[0] - 0.01
    assert "no tokenizer" in " ".join(run.notes)


def test_a_name_is_fetched_from_hugging_face(train, pretrained, token_file, monkeypatch):
    import huggingface_hub

    def download(name, file):
        if name != "someone/small" or not (pretrained[1] / file).exists():
            raise huggingface_hub.errors.EntryNotFoundError(file)
        return pretrained[1] / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    run = train(model="someone/small", data=[str(token_file(TOKENS))], steps=1)
    assert (run.name, run.losses) == ("someone/small", [pytest.approx(loss_of(pretrained[0]), abs=1e-5)])
    with pytest.raises(InputError, match="Check the spelling"):
        train(model="someone/smal")


def test_a_tokenizer_in_the_older_files(plan, pretrained):
    vocabulary = json.loads(tokenizer.load("bytes").files["tokenizer.json"])["model"]["vocab"]
    (pretrained[1] / "vocab.json").write_text(json.dumps(vocabulary | {"he": 256, "<|endoftext|>": 257}))
    (pretrained[1] / "merges.txt").write_text("#version: 0.2\nh e\n")
    words = plan(model="pretrained").tokenizer
    assert (words.encode(["the"]), words.end_of_text) == ([[vocabulary["t"], 256]], 257)


def pickle_only(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def cut(path):
    path.write_bytes(path.read_bytes()[:-20])


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda f: edit_config(f, model_type="llama"), "'llama' model"),
        (lambda f: edit_config(f, activation_function="relu"), "only for GELU"),
        (lambda f: edit_config(f, n_head=3), "3 heads"),
        (lambda f: edit_config(f, n_layer="two"), "n_layer"),
        (lambda f: edit_config(f, n_layer=3), "lacks weights"),
        (lambda f: edit_config(f, vocab_size=299), r"shape \[300, 8\]"),
        (lambda f: edit_config(f, vocab_size=100), "beyond the model's vocabulary of 100"),
        (lambda f: edit_config(f, n_positions=7), "longer than the 7 positions"),
        (lambda f: edit_weights(f, lambda w: {k: v.to(torch.int8) for k, v in w.items()}), "quantised"),
        (
            lambda f: edit_weights(f, lambda w: {k: v * math.nan for k, v in w.items()}),
            "non-finite .* starting weights",
        ),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: cut(f / "config.json"), "config.json is damaged"),
        (lambda f: cut(f / "model.safetensors"), "damaged or truncated"),
        (pickle_only, "pickles are never loaded"),
    ],
)
def test_a_model_that_cannot_be_trained_says_why(train, pretrained, damage, words):
    damage(pretrained[1])
    with pytest.raises(InputError, match=words):
        train(model="pretrained", tokenizer="bytes")


def test_text_needs_a_tokenizer_that_works(plan, pretrained):
    with pytest.raises(InputError, match=r"has no tokenizer.*--tokenizer"):
        plan(model="pretrained")
    (pretrained[1] / "tokenizer.json").write_text("{}")
    with pytest.raises(InputError, match="Can't use the tokenizer"):
        plan(model="pretrained")


def test_sizes_from_scratch(plan, token_file, monkeypatch):
    monkeypatch.setattr("ridgeline.sysinfo.available_memory_bytes", lambda: 2**40)
    shape = plan(size="124M", data=[str(token_file(TOKENS))]).config
    assert (shape.n_layer, shape.n_head, shape.n_embd, shape.n_positions) == (12, 12, 768, 1024)
    assert shape.vocab_size == 50257
    shape = plan(size="2x3x12").config
    assert (shape.n_layer, shape.n_head, shape.n_embd, shape.n_positions, shape.vocab_size) == (2, 3, 12, 8, 257)


def test_a_runs_folder_stands_for_its_last_checkpoint(train, plan):
    train(Path("first"), save_every=4)
    assert Path(plan(model="first").source) == Path("first/step-000006")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"batch": 0}, "--batch"),
        ({"seq": -1}, "--seq"),
        ({"steps": 0}, "--steps"),
        ({"keep": 0}, "--keep"),
        ({"seed": 2**64}, "--seed"),
        ({"lr": math.nan}, "--lr"),
        ({"clip": math.inf}, "--clip"),
        ({"final_lr": 2.0}, "--final-lr"),
        ({"size": "huge"}, "--size takes"),
        ({"size": "1x5x8"}, "5 heads"),
        ({"size": "1x2x8", "model": "a/b"}, "Give one of them"),
        ({"model": ""}, "--model is empty"),
        ({"data": [""]}, "--data is empty"),
        ({"data": ["caf\udce9.txt"]}, "--data isn't valid Unicode"),
        ({"prompt": "\udcff"}, "--prompt isn't valid Unicode"),
        ({"batch": 10**9, "seq": 2**24}, "of memory"),
        ({"accumulate": 10**9}, "too short"),
        ({"resume": True}, "add -o"),
    ],
)
def test_nonsense_is_refused(plan, given, words):
    with pytest.raises(InputError, match=words):
        plan(**given)
