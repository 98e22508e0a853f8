import json
import runpy
from pathlib import Path

import msgspec
import pytest
import tokenizers
import torch
import transformers
from support import PAPER_CPU, missing
from typer.testing import CliRunner

from ridgeline import sysinfo
from ridgeline.cli import app
from ridgeline.hardware import local


@pytest.fixture(autouse=True)
def _paper_machine(monkeypatch):
    monkeypatch.setattr(local, "measure", lambda _, count: msgspec.structs.replace(PAPER_CPU, threads=count))
    monkeypatch.setattr(sysinfo, "allowed_cpus", lambda: list(range(4)))


@pytest.fixture
def llm(tmp_path, monkeypatch):
    """Runs the command in this process. It gives the JSON, or with a status the last line of stderr."""
    monkeypatch.chdir(tmp_path)

    def run(model, *options, status=0):
        arguments = ["llm", model, "--prompt", 8, "--tokens", 4, "--rounds", 2, "--threads", 1, *options, "--json"]
        done = CliRunner().invoke(app, list(map(str, arguments)))
        assert done.exit_code == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr.splitlines()[-1] if status else json.loads(done.stdout)

    return run


@pytest.fixture(scope="session")
def gguf_package():
    try:
        import gguf
    except ImportError:
        missing("needs the gguf package")
    return gguf


@pytest.fixture(scope="session")
def tokenizer():
    """The 256 bytes, one merge and an end token."""
    words = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "th", "<end>"]
    made = tokenizers.Tokenizer(tokenizers.models.BPE({word: at for at, word in enumerate(words)}, [("t", "h")]))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=made, bos_token="<end>", eos_token="<end>")


@pytest.fixture(scope="session")
def tiny_llama():
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=258, num_hidden_layers=2, max_position_embeddings=128, initializer_range=0.1, **sizes
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return transformers.LlamaForCausalLM(config).eval()


@pytest.fixture(scope="session")
def tiny_gguf(gguf_package, tiny_llama, tokenizer, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "tiny.gguf"
    runpy.run_path(str(Path(__file__).parents[2] / "scripts/write_gguf.py"))["write"](tiny_llama, tokenizer, path)
    return path
