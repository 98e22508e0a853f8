"""Two ranks on gloo give one report. Rank 1's dataset sleeps for 80 ms a step, where a test plants that."""

import json
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from msgspec.structs import replace
from support import paper_profile

import ridgeline
from ridgeline import sysinfo
from ridgeline.forecast.step import Step
from ridgeline.roofline.evidence import Evidence, Script, Usage
from ridgeline.roofline.findings.system import thread_count

SCRIPT = (Path(__file__).parent / "styles" / "ranks.py").read_text()
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]
PLANTED_S = 8 * 0.01
WEIGHTS = 128 * 256, 256 * 64
FLOPS = 2 * 8 * (2 * WEIGHTS[0] + 3 * WEIGHTS[1])  # the first layer's input needs no gradient
GRADIENT_BYTES = 4 * sum(WEIGHTS)


def line_of(text):
    return next(number for number, line in enumerate(SCRIPT.splitlines(), 1) if text in line)


def launch(folder, *command, source=SCRIPT, fails=False):
    (folder / "train.py").write_text(source)
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert bool(done.returncode) == fails, done.stderr
    return done


def watched(folder, *arguments, **how):
    done = launch(folder, *TORCHRUN, "-m", "ridgeline", "run", "--json", *arguments, **how)
    return json.loads(done.stdout), done  # which fails on two documents


def finding(profile, kind):
    return next(each for each in profile["findings"] if each["kind"] == kind)


def results(text):
    return sorted(re.findall(r"rank \d result \w+", text))


@pytest.fixture(scope="module")
def ddp(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    done = launch(folder, *TORCHRUN, "-m", "ridgeline", "run", "-o", "step.json", "train.py", "--slow-rank=1")
    return json.loads((folder / "step.json").read_text()), done, folder


def test_the_straggler_is_shown_with_the_line_that_makes_it_late(ddp):
    profile, done, _ = ddp
    assert done.stderr.count("a step against a floor") == 1
    assert profile["rank"] == profile["straggler"]["rank"] == 1
    for kind in ("straggler", "data"):
        assert (finding(profile, kind)["file"], finding(profile, kind)["line"]) == ("train.py", line_of("# planted"))
    assert profile["matmul_flops"] == FLOPS
    assert sum(row["time_s"] for row in profile["rows"]) == pytest.approx(profile["wall_s"])


def test_the_other_rank_waits_in_ddps_all_reduce(ddp):
    waiting, late = ddp[0]["timelines"]
    assert (waiting["rank"], late["rank"]) == (0, 1)
    assert waiting["total"]["communication_s"] > PLANTED_S / 2 < late["total"]["idle_s"]
    for each in (waiting, late):
        parts_s = [each["total"][f"{part}_s"] for part in ("compute", "communication", "copy", "idle")]
        assert sum(parts_s) == pytest.approx(each["total"]["wall_s"])
    (all_reduce,) = waiting["collectives"]
    assert [all_reduce[key] for key in ("op", "bytes", "ranks", "calls")] == ["all_reduce", GRADIENT_BYTES, 2, 1]
    assert all_reduce["bus_bandwidth"] == pytest.approx(GRADIENT_BYTES / all_reduce["time_s"])  # 2(n - 1)/n is 1


def test_throughput_is_the_whole_jobs(ddp):
    profile = ddp[0]
    assert profile["throughput"]["ranks"] == 2
    expected = sum(8 / each["total"]["wall_s"] for each in profile["timelines"])
    assert profile["throughput"]["samples_per_s"] == pytest.approx(expected)
    assert any("whole job's" in note for note in profile["notes"])


def test_results_are_bit_identical(ddp, tmp_path):
    plain = launch(tmp_path, *TORCHRUN, "train.py")
    assert len(results(plain.stdout)) == 2
    assert results(ddp[1].stdout) == results(plain.stdout)


def test_diff_and_predict_take_it_for_one_step(ddp, cli):
    path = ddp[2] / "step.json"
    profile = ridgeline.load(path)
    assert not profile.is_trace
    assert sum(row.matmul_flops or 0 for row in Step.of_profile(profile).rows) == FLOPS
    assert json.loads(cli("diff", path, path, "--json").stdout)["verdict"] not in ("slower", "faster")
    cli("predict", path, "--hardware", "H100 SXM")
    cli("profile", path, "-o", "page.html")


@pytest.mark.parametrize(
    ("wrap", "sizes"),
    [
        pytest.param(
            ["--wrap=fsdp1"],
            {"all_gather": {GRADIENT_BYTES}, "reduce_scatter": {GRADIENT_BYTES}},
            marks=pytest.mark.long,
        ),
        (["--wrap=fsdp2"], {"all_gather": {GRADIENT_BYTES}, "reduce_scatter": {GRADIENT_BYTES}}),
        pytest.param(
            ["--wrap=manual"],
            {"all_reduce": {4 * count for count in WEIGHTS}, "barrier": {None}},
            marks=pytest.mark.long,
        ),
        pytest.param(
            ["--norm"],
            {"all_reduce": {GRADIENT_BYTES + 4 * 2 * 256}, "broadcast": {4 * 2 * 256, 8}},
            marks=pytest.mark.long,
        ),
    ],
    ids=["fsdp1", "fsdp2", "manual", "buffers"],
)
def test_a_wait_is_a_collective_wherever_it_falls_and_stop_ends_every_rank(tmp_path, wrap, sizes):
    profile, done = watched(tmp_path, "--stop", "--steps=12", "train.py", "--slow-rank=0", "--steps=9999", *wrap)
    assert profile["run"]["ending"] == "stopped"
    assert "Traceback" not in done.stderr
    assert (profile["rank"], profile["matmul_flops"], profile["throughput"]["ranks"]) == (0, FLOPS, 2)
    waiting = profile["timelines"][1]
    assert waiting["total"]["communication_s"] > PLANTED_S / 2
    assert {op: {c["bytes"] for c in waiting["collectives"] if c["op"] == op} for op in sizes} == sizes
    assert {row["op"] for row in profile["rows"] if row["family"] == "collective"} == set(sizes)
    assert not [row["op"] for row in profile["rows"] if row["flops"] is None and row["family"] != "collective"]


@pytest.mark.long
def test_ranks_that_share_their_samples_count_a_shard_and_are_not_added_up(tmp_path):
    profile, _ = watched(tmp_path, "--stop", "--steps=3", "train.py", "--wrap=tensor")
    assert profile["matmul_flops"] == FLOPS / 2
    assert profile["throughput"]["ranks"] == 1
    assert profile["throughput"]["samples_per_s"] == pytest.approx(8 / profile["wall_s"])


@pytest.mark.long
@pytest.mark.parametrize("death", ["raise ValueError", "os.kill(os.getpid(), 9)"])
def test_a_rank_that_dies_costs_a_note(tmp_path, death):
    source = SCRIPT.replace(
        "        if rank ==", f"        if rank and index == 8 * 20:\n            {death}\n        if rank =="
    )
    profile, _ = watched(tmp_path, "train.py", source=source, fails=True)
    assert profile["matmul_flops"] == FLOPS
    assert any(
        note.startswith(("Rank 1 reported no steps", "Rank 1 failed", "Rank 1 was")) for note in profile["notes"]
    )


STARTS_RANKS = """
import os, subprocess, sys, torch
import torch.distributed as dist
def work(rank):
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(12):
        model(torch.ones(4, 8)).sum().backward()
        optimizer.step()
    dist.barrier()
    dist.destroy_process_group()
if __name__ == "__main__":
    if sys.argv[1] == "spawn":
        torch.ones(8).exp()
        torch.multiprocessing.spawn(work, nprocs=2)
    elif sys.argv[1] == "again":  # as Lightning does
        with subprocess.Popen([sys.executable, sys.argv[0], "child"]):
            work(0)
    else:
        work(1)
"""


@pytest.mark.long
@pytest.mark.parametrize(("how", "said"), [("spawn", "their work isn't watched"), ("again", "rank 0 alone, of 2")])
def test_a_script_that_starts_its_own_ranks_is_told_what_is_missing(tmp_path, how, said):
    done = launch(tmp_path, sys.executable, "-m", "ridgeline", "run", "--json", "train.py", how, source=STARTS_RANKS)
    profile = json.loads(done.stdout)
    assert any(said in note for note in profile["notes"])
    assert any(row["family"] == "collective" for row in profile["rows"]) == (how == "again")


@pytest.mark.long
def test_nodes_need_no_shared_folder(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = [*TORCHRUN[:3], "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    ours = ["-m", "ridgeline", "run", "--stop", "--steps=9", "-o", "out/step.json", "train.py", "--slow-rank=1"]
    for folder in ("0/out", "1"):
        (tmp_path / folder).mkdir(parents=True)
    with ThreadPoolExecutor(2) as pool:
        nodes = pool.map(lambda node: launch(tmp_path / node, *job, f"--node-rank={node}", *ours), "01")
        assert [done.stderr.count("a step against a floor") for done in nodes] == [1, 0]
    profile = json.loads((tmp_path / "0/out/step.json").read_text())
    assert profile["rank"] == 1
    assert "# planted" in profile["sources"]["train.py"][str(finding(profile, "straggler")["line"])]


@pytest.mark.parametrize(("sharers", "said"), [(1, "uses 1 of 8"), (2, "uses 1 of 4"), (8, None), (None, None)])
def test_the_cores_are_shared_among_the_local_ranks(sharers, said):
    profile = paper_profile(lambda: torch.ones(256, 256) @ torch.ones(256, 256))
    hardware = replace(profile.hardware, system=replace(sysinfo.describe(), usable_cores=8))
    script = Script(None, sharers=sharers)
    evidence = Evidence(profile.rows, {}, [], profile.wall_s, hardware, Usage(1, 1, 0, 0), script=script)
    assert [said in cause.title for cause in thread_count.detect(evidence)] == [True] * bool(said)


COMPILED = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer, work, logged = torch.optim.SGD(model.parameters(), lr=0.01), None, torch.ones(2**20)
@torch.compile(backend="aot_eager")
def differentiate(x):
    model(x).exp().sum().backward()
for _ in range(30):
    differentiate(torch.ones(8, 64))
    work and work.wait()
    work = dist.all_reduce(logged, async_op=True)
    optimizer.step()
work.wait()
dist.destroy_process_group()
"""


@pytest.mark.long
def test_a_compiled_backward_pass_and_a_collective_that_outlasts_its_step(tmp_path):
    profile, done = watched(tmp_path, "--steps=9", "train.py", source=COMPILED)
    assert "Dynamo does not know" not in done.stderr
    assert {each["bytes"] for each in profile["timelines"][0]["collectives"]} >= {4 * 2**20, 4 * 65 * 64}
