"""Public traces, against the totals in their index and TraceLens's results for each op."""

import ast
import csv
import gzip
import json
import re
from collections import defaultdict
from functools import cache

import pytest
from pytest import approx
from support import SHARED, shared

import ridgeline
from ridgeline import units
from ridgeline.cost.calls import Group
from ridgeline.cost.floors import collective_floor
from ridgeline.hardware import choice

INDEX = json.loads((SHARED / "traces/index.json").read_text()) if SHARED.exists() else []
MATMULS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm")
ON_A_CPU = ("aten::linear",)  # where it is the row, and the products that it calls are not


@cache
def load(name):
    return ridgeline.load(shared(f"traces/{name}"))


@pytest.mark.parametrize("entry", INDEX, ids=lambda entry: entry["file"])
def test_totals(entry):
    profile = load(entry["file"])
    assert (profile.kernel_s or 0) == approx(entry["kernel_us"] / 1e6, rel=1e-9)
    flops = [
        row.matmul_flops
        for row in profile.rows
        if not row.inferred and row.op in MATMULS + ON_A_CPU * (not entry["kernels"])
    ]
    assert (None if None in flops else sum(flops)) == entry["mm_flops"]
    if entry["kernels"]:
        events = json.loads(gzip.decompress(shared(f"traces/{entry['file']}").read_bytes()))["traceEvents"]
        on_gpu = ("kernel", "memcpy", "memset")
        gpu_us = sum(event["dur"] for event in events if event.get("cat", "").lower().removeprefix("gpu_") in on_gpu)
        assert sum(row.time_s for row in profile.rows) == approx(gpu_us / 1e6, rel=1e-9)


@pytest.mark.parametrize("entry", [entry for entry in INDEX if entry["reference"]], ids=lambda entry: entry["file"])
def test_contractions_agree_with_tracelens(entry, tmp_path):
    profile = load(entry["file"])
    if "resnet" in entry["file"]:  # its reference alone leaves out the memsets that an op issues
        text = gzip.decompress(shared(f"traces/{entry['file']}").read_bytes())
        (tmp_path / "t.json").write_bytes(text.replace(b'"gpu_memset"', b'"ignored"'))
        profile = ridgeline.load(tmp_path / "t.json")
    theirs, ours = defaultdict(lambda: [0, 0]), defaultdict(lambda: [0, 0])
    with shared(f"traces/{entry['reference']}").open(encoding="utf-8") as file:
        for line in csv.DictReader(file):
            if line["op category"].startswith(("GEMM", "CONV", "SDPA")):
                key = line["name"], tuple(shape for shape in ast.literal_eval(line["Input Dims"]) if shape)
                # It counts both of a convolution's gradients, even where the input's isn't asked for.
                asked = 0.5 if "[False, True" in line["Concrete Inputs"] else 1
                theirs[key][0] += float(line["GFLOPS"]) * int(line["operation_count"]) * 1e9 * asked
                theirs[key][1] += float(line["Kernel Time (µs)_sum"]) / 1e6
    for row in profile.rows:
        if row.matmul_flops and not row.inferred:
            key = row.op, tuple(tuple(shape) for shape in row.shapes if shape)
            ours[key][0] += row.matmul_flops
            ours[key][1] += row.time_s
    assert ours.keys() == theirs.keys()
    for key, figures in theirs.items():
        assert ours[key] == approx(figures, rel=0.01), key


@pytest.mark.parametrize("entry", [entry for entry in INDEX if entry["kernels"]], ids=lambda entry: entry["file"])
def test_no_row_beats_its_floor(entry):
    profile = load(entry["file"])
    beaten = [row for row in profile.rows if (row.floor_s or 0) > row.time_s > 0]  # 0 is under a clock's tick
    assert [row.op for row in beaten] == []


@pytest.mark.parametrize(
    ("name", "share"), [("h100_qwen05b_infer", 0.95), ("mi300x_qwen05b_infer", 0.95), ("mi300x_resnet_ddp_train", 0.9)]
)
def test_most_of_the_time_has_a_floor(name, share):
    rows = load(f"{name}.json.gz").rows
    assert sum(row.time_s for row in rows if row.floor_s) > share * sum(row.time_s for row in rows)


def test_inductors_kernels_move_what_tracelens_says():
    ours = {row.op: row.bytes for row in load("mi300x_torch_compile.json.gz").rows if row.family == "compiled"}
    with shared("traces/reference/mi300x_torch_compile.csv").open(encoding="utf-8") as file:
        lines = [line for line in csv.DictReader(file) if line["op category"] == "triton"]
    assert ours == {line["name"]: float(line["Data Moved (MB)"]) * 2**20 for line in lines}


def test_no_measured_collective_beats_its_floor():
    systems = {"a100_sxm": "A100 80GB SXM", "h100_sxm": "H100 SXM", "h200_sxm": "H200 SXM", "b200_sxm": "B200 SXM"}
    systems |= {"l40s": "L40S", "gb200": "GB200"}
    with shared("planning/collectives.csv").open(encoding="utf-8") as file:
        lines = [line for line in csv.DictReader(file) if line["system"] in systems]
    hardware, shares = {system: choice.resolve(name) for system, name in systems.items()}, []
    for line in lines:
        group, op = Group(int(line["num_gpus"])), line["op"].replace("alltoall", "all_to_all")
        floor = collective_floor(op, int(line["bytes"]), group, hardware[line["system"]])
        shares.append(floor.time_s * 1e6 / float(line["latency_us"]))
    assert len(shares) > 1000
    assert 0.7 < max(shares) <= 1


@pytest.mark.parametrize("entry", INDEX, ids=lambda entry: entry["file"])
def test_the_headlines_parts_add_up(entry):
    profile = load(entry["file"])
    (timeline,), budget = profile.timelines, profile.budget
    spans = timeline.steps or [timeline.total]
    assert budget.wall_s == approx(sum(span.wall_s for span in spans) / len(spans), rel=1e-4)
    assert profile.phases is None or sum(profile.phases.values()) == approx(budget.wall_s)
    assert ("against a floor" in profile.verdict) == (budget.floor_s > 0)
    assert all(units.seconds(part) in profile.verdict for part in budget if part > 0.01 * budget.wall_s)
    assert profile.findings and all(finding.at_stake_s <= profile.wall_s for finding in profile.findings)
    costs = [row.time_s if row.floor_s is None else row.recoverable_s for row in profile.rows]
    assert costs == sorted(costs, reverse=True)


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("rocm_vllm_decode_graph", "starved|as a CUDA graph|torch.compile"),
        ("mi300x_torch_compile", "with torch.compile|multiple of 64|raise the batch|in place"),
        ("b200_vllm_eager", "no_sync|gradients|torch.compile"),
        ("multirank_train_rank0", "links within a node"),
        ("a100_train_cudagraph_nccl", "links within a node|as a CUDA graph"),
    ],
)
def test_advice_fits_its_context(name, wrong):
    profile = ridgeline.load(shared(f"traces/{name}.json.gz"), hardware="MI300X" if "rocm" in name else None)
    said = " ".join(f"{finding.title} {finding.detail} {finding.advice}" for finding in profile.findings)
    assert not re.search(wrong, said, re.IGNORECASE)


def test_the_largest_row_is_named_where_nothing_has_a_floor():
    profile = load("cpu_only_infer.json.gz")
    stall, dispatch = profile.findings[:2]
    assert "in ## backward ##" in stall.detail
    assert stall.at_stake_s + dispatch.at_stake_s == approx(profile.rows[0].time_s)


def test_twins_are_in_their_own_layers():
    """The backlog is the last ten layers of 24."""
    rows = [row for row in load("h100_qwen05b_infer.json.gz").rows if row.inferred and row.op == "aten::mm"]
    layers = {layer.module.split(".")[2] for row in rows for layer in row.layers}
    assert layers == set(map(str, range(14, 24))) or layers == set(map(str, range(13, 24)))
