"""`ridgeline run` tells what a script's memory holds, and names the line of a planted fault."""

import json
import subprocess
import sys
from collections import Counter

import pytest

SCRIPT = """import sys, torch
from torch import nn
fault = sys.argv[1]
model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256))
optimizer = torch.optim.Adam(model.parameters())
data, losses, total = torch.randn(512, 256), [], 0
def get_batch():
    return data[torch.randint(512, (256,))]
for step in range(12):
    x = get_batch()
    loss = model.train()(x).square().mean()
    if fault == "too large":
        torch.empty(2**50)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if fault == "hoarded":
        losses.append(loss)
    if fault == "summed":
        total += loss
    if step % 5 == 4:
        with torch.set_grad_enabled(fault == "graded evaluation"):
            error = model.eval()(data).abs().mean().item()
"""
WEIGHTS = 4 * (257 * 512 + 513 * 256)


@pytest.fixture
def run(cli, tmp_path):
    def run_(fault):
        (tmp_path / "train.py").write_text(SCRIPT)
        done = cli("run", "--json", "--hardware", "L4", "--steps", 3, "train.py", fault)
        profile = json.loads(done.stdout)
        assert sum(part["bytes"] for part in profile["memory"]) == profile["peak_memory_bytes"]
        return profile

    return run_


def text_at(placed):
    return SCRIPT.splitlines()[placed["line"] - 1].strip()


def test_everything_alive_has_its_kind_and_line(run):
    profile, totals = run("none"), Counter()
    for part in profile["memory"]:
        totals[part["kind"], text_at(part).split()[0] if part["line"] else None] += part["bytes"]
    assert totals["parameters", "model"] == totals["gradients", "loss"] == WEIGHTS
    assert totals["optimizer state", "optimizer.step()"] == 2 * WEIGHTS + 4 * 4
    assert totals["other", "data,"] == 4 * 512 * 256
    assert profile["memory_growth_bytes"] == 0
    assert not {"memory-growth", "needless-gradients"} & {finding["kind"] for finding in profile["findings"]}


@pytest.mark.parametrize(
    ("fault", "kind", "text"),
    [
        ("hoarded", "memory-growth", "losses.append(loss)"),
        ("summed", "memory-growth", "total += loss"),
        ("graded evaluation", "needless-gradients", "error = model.eval()(data).abs().mean().item()"),
    ],
)
def test_a_fault_is_found(run, fault, kind, text):
    (finding,) = (each for each in run(fault)["findings"] if each["kind"] in ("memory-growth", "needless-gradients"))
    assert (finding["kind"], text_at(finding)) == (kind, text)


def test_running_out_of_memory_in_the_first_step(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "ridgeline", "run", "--json", "--hardware", "L4", "train.py", "too large"]
    profile = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout)
    first, *others = profile["findings"]
    assert first["kind"] == "out-of-memory" and "needless-gradients" not in [each["kind"] for each in others]
    assert sum(part["bytes"] for part in profile["memory"] if part["kind"] == "parameters") == WEIGHTS
