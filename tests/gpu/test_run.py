"""`ridgeline run` on a real CUDA device. tests/roofline/test_idling.py has what can be checked without one."""

import json
import subprocess
import sys

import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
N = 4096
FLOPS = 2 * 2 * N**3  # forward, and the weight's gradient
LOOP = f"""
import os, time, torch
torch.manual_seed(0)
torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
model, x = torch.nn.Linear({N}, {N}, bias=False).cuda(), torch.randn({N}, {N}, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
def get_batch(pause_s):
    time.sleep(pause_s)  # loads
    return x
def train(batch):
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    return loss
"""


def line_of(source, text):
    return next(number for number, line in enumerate(source.splitlines(), 1) if text in line)


@pytest.fixture
def run(tmp_path):
    def run_(source, *launcher):
        (tmp_path / "train.py").write_text(source)
        command = [sys.executable, *launcher, "-m", "ridgeline", "run", "--json", "--steps=20", "train.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        profile = json.loads(done.stdout)
        assert not [note for note in profile["notes"] if "stopped watching" in note]
        return profile, {finding["kind"]: finding for finding in profile["findings"]}

    return run_


def test_a_step_takes_the_gpus_time_though_the_host_runs_ahead(run):
    profile, findings = run(LOOP + "for _ in range(60):\n    train(get_batch(2e-4))\n")
    assert profile["matmul_flops"] == FLOPS
    assert profile["wall_s"] >= profile["floor_s"] > 0
    assert profile["timelines"][0]["idle_causes"] or not profile["timelines"][0]["total"]["idle_s"]
    assert "data" not in findings


def test_a_loader_that_starves_the_gpu_is_named(run):
    profile, findings = run(LOOP + "for _ in range(45):\n    train(get_batch(0.3))\n")
    assert findings["data"]["line"] == line_of(LOOP, "# loads")
    assert profile["phases"]["data"] <= profile["timelines"][0]["total"]["idle_s"]


def test_a_sync_is_named_with_its_line(run):
    source = LOOP + "for _ in range(60):\n    train(x).item()  # reads\n    time.sleep(0.02)\n"
    profile, findings = run(source)
    assert "aten::item" in profile["timelines"][0]["waits_in"]
    assert findings["starved-sync"]["line"] == line_of(source, "# reads")


def test_compiled_graphs_are_captured_unharmed(run):
    profile, _ = run(LOOP + "model.compile(mode='reduce-overhead')\nfor _ in range(60):\n    train(x)\n")
    assert (profile["run"]["ending"], profile["run"]["steps"]) == ("finished", 60)


@pytest.mark.parametrize("warm_up", [1, 2, 5, 8])  # so that the capture falls at each stage's end
def test_a_scripts_own_graph_is_captured_unharmed(run, warm_up):
    source = f"""{LOOP}
side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range({warm_up}):
        train(x)
torch.cuda.current_stream().wait_stream(side)
with torch.cuda.graph(graph):
    loss = train(x)
graph.replay()
assert loss.isfinite()
"""
    assert run(source)[0]["run"]["ending"] == "finished"


def test_the_script_chooses_its_devices_after_importing_torch(run):
    profile, _ = run("""
import os, torch
os.environ["CUDA_VISIBLE_DEVICES"] = ""
assert not torch.cuda.is_available()
model = torch.nn.Linear(64, 64)
for _ in range(40):
    model(torch.ones(8, 64))
""")
    assert profile["hardware"]["kind"] == "cpu"


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_ranks_on_nccl_name_the_straggler(run):
    source = f"""{LOOP}
torch.distributed.init_process_group("nccl")
model = torch.nn.parallel.DistributedDataParallel(model)
for _ in range(45):
    train(get_batch(0.3 * torch.distributed.get_rank()))
torch.distributed.destroy_process_group()
"""
    profile, findings = run(
        source, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    )
    assert (profile["straggler"]["rank"], findings["straggler"]["line"]) == (1, line_of(LOOP, "# loads"))
    assert profile["timelines"][0]["total"]["communication_s"] > 0.15
    assert sum(each["bytes"] * each["calls"] for each in profile["timelines"][0]["collectives"]) == 4 * N * N
