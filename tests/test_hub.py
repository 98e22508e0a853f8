"""Hugging Face's real client, against a hub of our own on loopback."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub import constants
from support import PAPER_CPU
from typer.testing import CliRunner

from ridgeline import InputError, RidgelineWarning, hub
from ridgeline.cli import app
from ridgeline.gpt2 import tokenizer
from ridgeline.llm import gguf_files
from ridgeline.llm.huggingface import _scored_tokens
from ridgeline.workloads import huggingface
from ridgeline.workloads.options import Options

NAME = "me/tiny"
IS_OLD_CLIENT = huggingface_hub.__version__.startswith("0.")  # as with transformers 4
close_session = huggingface_hub.utils.reset_sessions if IS_OLD_CLIENT else huggingface_hub.close_session
CAUSES = {
    "offline": "offline mode is on",
    "hang up": "the connection failed",
    (401, None): r"token was rejected \(401\)",
    (401, "GatedRepo"): r"gated \(401\)",
    (403, "GatedRepo"): r"gated \(403\)",
    (403, None): r"forbidden \(403\)",
    (404, "RepoNotFound"): r"wasn't found \(404\)",
    (404, None): r"wasn't found \(404\)",
    (429, None): r"too many requests \(429\)",
    (500, None): r"unavailable \(500\)",
    (503, None): r"unavailable \(503\)",
}
each_fault = pytest.mark.parametrize("fault", CAUSES, ids=str)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        file = server.folder / path.partition("/resolve/")[2].partition("/")[2]
        status, code, body = 200, None, b""
        if server.fault == "hang up":
            return
        if server.fault:
            status, code = server.fault
        elif NAME not in path:
            status, code = 404, "RepoNotFound"
        elif "/tree/" in path:
            names = [each.relative_to(server.folder).as_posix() for each in server.folder.rglob("*.*")]
            body = json.dumps([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names]).encode()
        elif path.startswith("/api/"):
            body = json.dumps({"id": NAME, "sha": server.commit}).encode()
        elif file.is_file():
            body = file.read_bytes()
        else:
            status, code = 404, None if server.is_mirror else "EntryNotFound"
        self.send_response(status)
        headers = {"X-Repo-Commit": server.commit, "ETag": hashlib.sha256(body).hexdigest(), "X-Error-Code": code}
        for key, value in (headers | {"Content-Length": str(len(body))}).items():
            if value:
                self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """It serves what is in `folder`, until it is told to `fail`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.commit, server.fault, server.is_mirror = tmp_path / "served", "a" * 40, None, False
        server.folder.mkdir()
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(**vars(time) | {"sleep": float}))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        if IS_OLD_CLIENT:  # it binds the address at import, as its transformers does the cache
            template = constants.HUGGINGFACE_CO_URL_TEMPLATE
            monkeypatch.setattr(huggingface_hub.file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template)
            monkeypatch.setattr(transformers.utils.hub, "TRANSFORMERS_CACHE", constants.HF_HUB_CACHE)
        assert huggingface_hub.hf_hub_url(NAME, hub.CONFIG).startswith(address)
        close_session()

        def fail(fault):
            server.fault = fault
            monkeypatch.setattr(constants, "HF_HUB_OFFLINE", fault == "offline")
            close_session()

        server.fail = fail
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
        close_session()


@pytest.fixture
def model(server):
    config = transformers.GPT2Config(vocab_size=300, n_positions=160, n_embd=8, n_layer=1, n_head=2)
    (model := transformers.GPT2LMHeadModel(config)).save_pretrained(server.folder)
    return model


def load():
    skeleton, _ = huggingface.weightless_model(huggingface.read_config(NAME, Options()), Options())
    return huggingface.load(NAME, skeleton, torch.float32, "cpu", Options())


def shard(model, folder):
    (folder / hub.WEIGHTS).unlink()
    model.save_pretrained(folder, max_shard_size="8KB")


@each_fault
def test_a_fault_is_named_whether_or_not_the_config_is_cached(server, model, fault):
    server.fail(fault)
    with pytest.raises(InputError, match=rf"config\.json.*{CAUSES[fault]}"):
        load()
    server.fail(None)
    hub.require(NAME, hub.CONFIG)
    server.fail(fault)
    with pytest.raises(InputError, match=rf"model\.safetensors.*{CAUSES[fault]}"):
        load()


@pytest.mark.parametrize("command", [f"profile {NAME}", f"tune {NAME}", f"llm {NAME}", f"train --model {NAME}"])
def test_no_command_goes_on_without_the_weights(server, model, command, monkeypatch):
    monkeypatch.setattr("ridgeline.hardware.local.measure", lambda *where: PAPER_CPU)
    for name, data in tokenizer.load("bytes").files.items():
        (server.folder / name).write_bytes(data)
    hub.require(NAME, hub.CONFIG)
    tokenizer.load(NAME)
    server.fail((503, None))
    done = CliRunner().invoke(app, command.split())
    assert done.exit_code == 2, done.output
    assert "model.safetensors" in done.stderr and "unavailable (503)" in done.stderr


@pytest.mark.parametrize("fault", ["offline", "hang up", (429, None), (503, None)], ids=str)
@pytest.mark.parametrize("sharded", [False, True])
def test_a_cached_model_needs_no_hub(server, model, fault, sharded):
    if sharded:
        shard(model, server.folder)
    load()
    server.fail(fault)
    loaded, notes = load()
    assert not notes
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_download_that_stopped_between_shards(server, model):
    shard(model, server.folder)
    hub.require(NAME, hub.CONFIG)
    hub.weight_files(NAME)[-1].unlink()
    server.fail((429, None))
    with pytest.raises(InputError, match=r"model-0000.*\(429\)"):
        load()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_weights_are_random_only_if_the_hub_says_that_there_are_none(server, model, is_mirror):
    server.is_mirror = is_mirror
    (server.folder / hub.WEIGHTS).unlink()
    assert "no safetensors" in load()[1][0]
    if not is_mirror:  # the client remembers the hub's answer
        server.fail("offline")
        assert "no safetensors" in load()[1][0]
    server.fail(None)
    model.save_pretrained(server.folder)
    server.commit = "b" * 40
    assert load()[1] == []


def test_weights_that_the_files_lack_are_named(server, model):
    kept = {name: tensor for name, tensor in model.state_dict().items() if "ln_f.weight" not in name}
    model.save_pretrained(server.folder, state_dict=kept)
    assert load()[1] == ["Weights that its files lack are random: transformer.ln_f.weight."]


@pytest.mark.parametrize(("name", "cause"), [("me/other", r"\(404\)"), ("a/b/c", "no model's name"), (NAME, "has no")])
def test_a_wrong_name(server, name, cause):
    with pytest.raises(InputError, match=f"{cause}.*Check the spelling"):
        huggingface.read_config(name, Options())


def test_an_outage_is_not_the_lack_of_a_tokenizer(server):
    server.fail((503, None))
    with pytest.raises(InputError, match="503"):
        tokenizer.load(NAME)
    assert "(503)" in _scored_tokens(NAME, "some text", None, 300)[1]
    server.fail(None)
    for name, data in tokenizer.load("bytes").files.items():
        (server.folder / name).write_bytes(data)
        hub.require(NAME, name)
    server.fail("offline")
    with pytest.warns(RidgelineWarning, match="Checkpoints will have no"):
        assert tokenizer.load(NAME).digest == tokenizer.load("bytes").digest


@each_fault
def test_a_cached_gguf_needs_no_hub(server, monkeypatch, fault):
    monkeypatch.setattr(gguf_files.gguf, "read", lambda path: path.read_text())
    (server.folder / "split").mkdir()
    for name in "m-Q4_0.gguf", "m-Q8_0.gguf", "split/m-F16-00001-of-00002.gguf", "split/m-F16-00002-of-00002.gguf":
        (server.folder / name).write_text(name)
    server.fail(fault)
    with pytest.raises(InputError, match=CAUSES[fault]):
        gguf_files.find(NAME, [])
    server.fail(None)
    assert gguf_files.find(NAME, []).files == ["m-Q4_0.gguf"]
    server.commit = "b" * 40
    hub.require(NAME, "m-Q8_0.gguf")
    hub.require(NAME, "split/m-F16-00001-of-00002.gguf")
    server.fail(fault)
    with pytest.warns(RidgelineWarning, match="Using the cached"):
        assert gguf_files.find(NAME, []).files == ["m-Q4_0.gguf"]
        assert gguf_files.find(f"{NAME}:q8_0", ["Q4_0"]).files == ["m-Q8_0.gguf", "m-Q4_0.gguf"]
    with pytest.raises(InputError, match=f"{CAUSES[fault]}.*cache has only m-Q4_0.gguf and m-Q8_0.gguf"):
        gguf_files.find(NAME, ["F16"])
