"""M0 to M4 on this machine, at small sizes."""

import dataclasses
import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import tokenizers
import transformers
from support import require_extra

from ridgeline.errors import InputError
from ridgeline.kernels.ops import PROBLEMS
from ridgeline.lab import six_ops
from ridgeline.lab.modules import ladders, ops, precision
from ridgeline.ladder import climb
from ridgeline.llm import llama, runners
from ridgeline.records import Samples

SHAPES = {"matmul": (96, 96, 96), "maxpool": (256, 256, 2)}


def test_the_cpus_modules(lab, monkeypatch, small_ops):
    for name, shape in SHAPES.items():
        monkeypatch.setitem(PROBLEMS, name, dataclasses.replace(PROBLEMS[name], default=shape))
    for module, smaller in {
        six_ops: {"BURST_S": 0, "ROUNDS": 1},
        ladders: {"BURST_S": 0, "ROUNDS": 1, "SIDE": 96, "IMAGE_SIDE": 256},
        ops: {"SIDES": (8, 64)},
        precision: {"BUDGET_S": 0},
        climb: {"ROUNDS": 1},
    }.items():
        for name, value in smaller.items():
            monkeypatch.setattr(module, name, value)
    found = json.loads(lab("M0", "M1", "M1.5", "M2", "M3", "--json").stdout)["modules"]
    assert len(found) == 5
    for module in found:
        if module["module"] != "M1.5" or module["tables"]:  # some builds have no oneDNN
            assert module["explanation"] and {table["origin"] for table in module["tables"]} == {"measured"}
    assert found[1]["roofs"][0]["dots"][0]["intensity"] == pytest.approx(2 * 16**3 / (3 * 4 * 16**2))


@pytest.fixture
def stand_in(monkeypatch):
    """For llama.cpp: 640 tokens a second of prefill, and 64 of decode."""
    times = Samples([0.1]), Samples([0.5])
    runner = SimpleNamespace(name="stand-in", features=lambda: None, time=lambda path, plan, threads: times)
    monkeypatch.setattr(runners, "find", lambda: runner)
    monkeypatch.setattr(llama, "usual_threads", lambda: [llama.sysinfo.usable_cores()])


def test_llama_on_a_real_file(lab, stand_in):
    require_extra("gguf", "llama")
    words = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "th", "<end>"]
    made = tokenizers.Tokenizer(tokenizers.models.BPE({word: at for at, word in enumerate(words)}, [("t", "h")]))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=made, bos_token="<end>", eos_token="<end>")
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(words), **sizes))
    runpy.run_path(str(Path(__file__).parents[2] / "scripts/write_gguf.py"))["write"](model, tokenizer, "tiny.gguf")
    [module] = json.loads(lab("M4", "--gguf", "tiny.gguf", "--json").stdout)["modules"]
    assert module["answers"][0]["outcome"] == "5x to 20x"


def test_llama_says_what_it_lacks(lab, stand_in, monkeypatch):
    def refuse(*_):
        raise InputError("403 Forbidden")

    assert "Add --download" in lab("M4").stdout
    monkeypatch.setattr(llama.gguf_files, "find", refuse)
    assert "Skipped: 403 Forbidden. To try another model" in lab("M4", "--download").stdout
