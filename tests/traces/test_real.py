"""Public traces, against the totals in their index and TraceLens's results for each op."""

import ast
import csv
import gzip
import json
from collections import defaultdict
from functools import cache

import pytest
from pytest import approx
from support import SHARED, shared

import ridgeline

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
    flops = [row.matmul_flops for row in profile.rows if row.op in MATMULS + ON_A_CPU * (not entry["kernels"])]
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
        if row.matmul_flops:
            key = row.op, tuple(tuple(shape) for shape in row.shapes if shape)
            ours[key][0] += row.matmul_flops
            ours[key][1] += row.time_s
    assert ours.keys() == theirs.keys()
    for key, figures in theirs.items():
        assert ours[key] == approx(figures, rel=0.01), key


@pytest.mark.parametrize("entry", [entry for entry in INDEX if entry["kernels"]], ids=lambda entry: entry["file"])
def test_no_row_beats_its_floor(entry):
    """But for cuDNN's Winograd convolutions, which make fewer products than are counted. The report names those."""
    profile = load(entry["file"])
    beaten = [row for row in profile.rows if (row.floor_s or 0) > row.time_s > 0]  # 0 is under a clock's tick
    assert [row.op for row in beaten if row.bound != "compute" or "winograd" not in str(row.kernels).lower()] == []
    assert any("faster than the floor" in note for note in profile.notes) == bool(beaten)
