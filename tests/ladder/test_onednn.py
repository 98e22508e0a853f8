import os
from types import SimpleNamespace

import pytest

from ridgeline import sysinfo
from ridgeline.kernels.ops import PROBLEMS
from ridgeline.ladder import climb, onednn, peers

# As benchdnn's manual lays it out: the template, a line for the problem, then totals. Times are in ms.
REPORT = """Output template: ridgeline,%impl%,%0time%
ridgeline,brg_matmul:avx2,2.5e-02
tests:1 passed:1 skipped:0 mistrusted:0 unimplemented:0 invalid_arguments:0 failed:0 listed:0
total perf: min(ms):0.02 avg(ms):0.025"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a benchdnn on PATH, and returns the file in which it keeps its arguments."""

    def install(output, status=0):
        program = tmp_path / "benchdnn"
        program.write_text(f'#!/bin/sh\necho $OMP_NUM_THREADS "$@" > "$0.args"\necho "{output}"\nexit {status}\n')
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        return tmp_path / "benchdnn.args"

    return install


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    ("op", "shape", "problem"),
    [
        ("matmul", (3, 5, 7), "3x5:5x7"),
        ("conv", (2, 5, 11, 13, 7, 3), "--dir=FWD_I mb2ic5ih11iw13oc7oh9ow11kh3kw3ph0pw0"),
    ],
)
def test_benchdnn_is_one_more_row(op, shape, problem, stand_in):
    arguments = stand_in(REPORT)
    rung = climb.climb(PROBLEMS[op], shape, 1).ladder.rungs[-1]
    assert (rung.name, rung.implementation, rung.error) == ("benchdnn", "brg_matmul:avx2", None)
    assert rung.time_s == pytest.approx(25e-6)
    options = "--mode=P --max-ms-per-prb=1000 --perf-template=ridgeline,%impl%,%0time%"
    assert arguments.read_text() == f"1 --{op} {options} {problem}\n"


@pytest.mark.parametrize(("output", "status"), [(REPORT, 1), ("", 0), ("ridgeline,,0", 0), ("ridgeline,a,1.2.3", 0)])
def test_a_benchdnn_that_gives_no_time_is_skipped(output, status, stand_in):
    stand_in(output, status)
    rung = onednn.benchdnn(PROBLEMS["matmul"], (3, 5, 7))
    assert (rung.status, rung.failed) == ("skipped", False)


def test_no_benchdnn_is_no_row(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert onednn.benchdnn(PROBLEMS["matmul"], (3, 5, 7)) is None


@pytest.mark.parametrize(
    "start", ["dnnl_verbose,exec", "onednn_verbose,primitive,exec", "onednn_verbose,v1,primitive,exec"]
)
def test_the_implementation_is_read_past_the_reorders(start):
    log = f"{start},cpu,reorder,jit:uni,undef,,0.1\n{start},cpu,convolution,jit:avx2,forward_inference,,0.2\n"
    assert onednn.EXECUTED.findall(log) == ["jit:avx2"]


@pytest.mark.parametrize(
    ("found", "limits"),
    [(["NEON"], [None]), (["AVX2"], ["SSE41", "AVX", None]), (["AVX2", "AVX-512"], ["SSE41", "AVX", "AVX2", None])],
)
def test_each_instruction_set_below_the_best_is_tried(found, limits, monkeypatch):
    monkeypatch.setattr(sysinfo, "describe", lambda: SimpleNamespace(instruction_sets=found))
    assert [env.get("ONEDNN_MAX_CPU_ISA") for _, env in onednn.limits()] == limits


def test_a_limit_changes_what_onednn_picks(monkeypatch):
    if not (peers.has_onednn(PROBLEMS["conv"]) and "AVX2" in sysinfo.describe().instruction_sets):
        pytest.skip("needs oneDNN and AVX2")
    lowest, *_, highest = onednn.limits()
    monkeypatch.setattr(onednn, "limits", lambda: (lowest, highest))
    rungs = {rung.name: rung for rung in climb.climb(PROBLEMS["conv"], (1, 16, 11, 13, 16, 3), 1).ladder.rungs}
    limited, free = rungs["oneDNN, SSE4.1"], rungs[onednn.NO_LIMIT]
    assert (limited.status, free.status) == ("ok", "ok")
    assert "avx" in free.implementation and "avx" not in limited.implementation
    assert rungs["oneDNN"].implementation == free.implementation
