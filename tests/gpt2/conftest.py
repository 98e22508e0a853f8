from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support import PAPER_CPU

from ridgeline.gpt2 import checkpoints, planning, run
from ridgeline.gpt2.ranks import Ranks

SMALL = {"size": "1x2x8", "batch": 2, "seq": 8, "steps": 6, "val_tokens": 32, "sample_tokens": 4}


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Plans a very small run in the test's folder. A resumed run gets only the options that the test gives."""
    monkeypatch.chdir(tmp_path)

    def plan_(folder=None, resume=False, **given):
        options = given if resume else SMALL | ({"size": None} if "model" in given else {}) | given
        return planning.plan({k: v for k, v in options.items() if v is not None}, folder, resume, Ranks())

    return plan_


@pytest.fixture
def train(plan, monkeypatch):
    """Runs it in this process. `stop_at` is the step during which Ctrl-C is pressed."""
    monkeypatch.setattr("ridgeline.hardware.local.measure_cpu", lambda threads: PAPER_CPU)

    def train_(folder=None, resume=False, stop_at=None, **given):
        planned = plan(folder, resume, **given)
        with checkpoints.claimed(folder, planned.checkpoint) if folder else nullcontext():
            running = run.Run(planned, folder, Ranks(), 1)
            list(running.events(lambda: running.done == stop_at))
            return running.result()

    return train_


@pytest.fixture
def token_file(tmp_path):
    """Writes llm.c's format from its description."""

    def write(tokens, name="tokens.bin", header=(20240520, 1), dtype="<u2"):
        head = np.zeros(256, "<i4")
        head[:3] = *header, len(tokens)
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(head.tobytes() + np.array(tokens, dtype).tobytes())
        return path

    return write


@pytest.fixture
def pretrained(tmp_path):
    """A model that transformers made, and the folder that it saved, which has no tokenizer."""
    import transformers

    torch.manual_seed(0)
    shape = {"vocab_size": 300, "n_positions": 16, "n_embd": 8, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**shape, initializer_range=0.3, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config).eval()
    model.save_pretrained(tmp_path / "pretrained")
    return model, tmp_path / "pretrained"
