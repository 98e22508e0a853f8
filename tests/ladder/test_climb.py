import math

import pytest
import torch
from msgspec.structs import replace
from support import CPU_OPS, PAPER_CPU

from ridgeline.cost.floors import Floor
from ridgeline.errors import InputError
from ridgeline.kernels.ops import PROBLEMS
from ridgeline.kernels.rungs import function as rung_function
from ridgeline.ladder import answers, climb, entries, peers, scoring, starter
from ridgeline.records import Rung, Samples, SweepPoint, Work

# No size is a multiple of a vector or a tile, and no two are equal, so that swapped axes show.
ODD = {
    "matmul": ((67, 131, 37), "naive; tiled; threaded; register tile; packed; packed, a.T; packed, b.T"),
    "linear": ((7, 131, 101), "naive; fp32; bf16; int8; int4"),
    "softmax": ((13, 1031), "three-pass; online; vectorised"),
    "layernorm": ((13, 1031), "scalar; vectorised; fused"),
    "gelu": ((13, 1031), "scalar; vectorised; fused"),
    "gelu-tanh": ((13, 1031), "scalar; vectorised; fused"),
    "attention": ((2, 3, 71, 19), "stored scores; flash"),
    "maxpool": ((47, 101, 3), "separate; streaming"),
    "add-relu": ((13, 1031), "separate; streaming"),
    "conv": ((2, 5, 11, 13, 7, 3), "naive; vectorised; direct; winograd"),
}
pytestmark = pytest.mark.usefixtures("in_process")


def by_name(ladder):
    return {rung.name: rung for rung in ladder.rungs}


@pytest.mark.parametrize("op", CPU_OPS)
def test_every_rung_and_peer_agrees_with_float64(op):
    (shape, names), problem = ODD[op], PROBLEMS[op]
    ladder = climb.climb(problem, shape, 2).ladder
    assert "; ".join(rung.name for rung in ladder.rungs if rung.kind == "rung") == names
    libraries = ["PyTorch", "NumPy", *["oneDNN"] * peers.has_onednn(problem)]
    assert [rung.name for rung in ladder.rungs if rung.kind == "peer"] == libraries
    for rung in ladder.rungs:
        assert (rung.name, rung.status, len(rung.samples.times_s)) == (rung.name, "ok", 3)
        low, high = {"bf16": (1e-4, 0.1), "int8": (1e-4, 0.1), "int4": (0.01, 0.5)}.get(rung.name, (0, 2e-5))
        assert low <= rung.error < high
        assert rung.roof_share == rung.floor_s / rung.time_s
    assert by_name(ladder)[ladder.best_peer].speedup == 1


@pytest.mark.parametrize("op", CPU_OPS)
def test_every_rung_handles_a_single_element(op):
    ladder = climb.climb(PROBLEMS[op], (1,) * len(PROBLEMS[op].axes), 1).ladder
    assert {rung.status for rung in ladder.rungs} == {"ok"}


@pytest.mark.parametrize("suffix", [".c", ".py"])
@pytest.mark.parametrize("op", CPU_OPS)
def test_every_starter_passes(op, suffix, score, tmp_path):
    starter.write(PROBLEMS[op], path := tmp_path / f"mine{suffix}")
    rung = score(PROBLEMS[op], ODD[op][0], path).rung
    assert (rung.status, rung.detail) == ("ok", None)
    assert rung.error < 2e-5


def test_the_work_and_the_floor_are_as_on_paper():
    ladder = climb.climb(PROBLEMS["matmul"], (100, 50, 40), 1).ladder
    assert (ladder.flops, ladder.bytes) == (2 * 100 * 50 * 40, 4 * (5000 + 2000 + 4000))
    assert (ladder.bound, ladder.level, ladder.floor_s) == ("compute", None, pytest.approx(400_000 / 100e9))
    ladder = climb.climb(PROBLEMS["add-relu"], (10, 100), 1).ladder
    assert (ladder.bound, ladder.level, ladder.floor_s) == ("memory", "L1", pytest.approx(12_000 / 400e9))


def test_narrower_weights_have_lower_floors(monkeypatch):
    monkeypatch.setattr(climb, "measure_cpu", lambda threads: replace(PAPER_CPU, peak_flops={"fp32": 1e15}))
    rungs = by_name(climb.climb(PROBLEMS["linear"], (1, 768, 768), 1).ladder)
    assert rungs["int8"].floor_s < rungs["bf16"].floor_s < rungs["fp32"].floor_s == rungs["PyTorch"].floor_s


def test_a_rung_that_writes_nothing_gets_no_credit_for_the_one_before(monkeypatch):
    real, online = climb.c_call, rung_function("softmax/online.c", "softmax")

    def online_is_idle(function, problem, shape, given, out):
        return (lambda: out) if function is online else real(function, problem, shape, given, out)

    monkeypatch.setattr(climb, "c_call", online_is_idle)
    rungs = by_name(climb.climb(PROBLEMS["softmax"], (3, 5), 1).ladder)
    assert [name for name, rung in rungs.items() if rung.failed] == ["online"]
    assert rungs["online"].time_s is None


def test_a_slow_rung_is_timed_once_and_a_peer_never(monkeypatch):
    monkeypatch.setattr(entries, "SLOW_S", -1)
    ladder = climb.climb(PROBLEMS["softmax"], (3, 5), 1).ladder
    assert {(rung.kind, len(rung.samples.times_s)) for rung in ladder.rungs} == {("rung", 1), ("peer", 3)}


def test_a_lesson_that_would_take_too_long_is_only_checked(monkeypatch):
    monkeypatch.setattr(climb, "PATIENCE_S", 0)
    problem = climb.Problem(**vars(PROBLEMS["add-relu"]) | {"default": (2, 3)})
    rungs = by_name(climb.climb(problem, (20, 30), 1).ladder)
    assert (rungs["separate"].status, rungs["separate"].failed, rungs["streaming"].status) == ("skipped", False, "ok")
    assert "only checked, at 2x3" in rungs["separate"].detail


@pytest.mark.parametrize(("op", "shape"), [("matmul", (10**6,) * 3), ("attention", (1, 1, 10**7, 1))])
def test_a_shape_beyond_memory_is_refused(op, shape):
    with pytest.raises(InputError, match="too large for memory"):
        climb.climb(PROBLEMS[op], shape, 1)


def test_a_busy_machine_is_noted(monkeypatch):
    monkeypatch.setattr(climb, "busy_now", lambda threads: True)
    assert any("Other programs" in note for note in climb.climb(PROBLEMS["gelu"], (3, 5), 1).ladder.notes)


def test_the_judge_names_the_worst_place():
    x, y = torch.ones(2, 3), torch.ones(2, 3)
    answer, result = answers.Answer(PROBLEMS["add-relu"], (2, 3), [x, y]), x + y
    assert answer.judge(result) == (0, None)
    result[1, 2] = 5
    assert answer.judge(result) == (1, "1 of 6 outputs are wrong: [1, 2] is 5, and should be 2")
    result[0, 1] = math.inf
    assert answer.judge(result).fault.startswith("1 of 6 outputs, from [0, 1] on, are NaN, infinite")


def test_speedups_are_taken_round_by_round():
    rungs = [
        Rung(name=name, kind=kind, time_s=1, samples=Samples(times_s))
        for name, kind, times_s in [("a", "rung", [1, 2, 10]), ("b", "peer", [3, 2, 30]), ("c", "peer", [9, 9, 9])]
    ]
    assert scoring.compare(rungs) == "b"
    assert rungs[0].speedup == 3  # the medians' ratio is 1.5


@pytest.mark.parametrize(
    ("trusted", "yours", "status", "noted"),
    [(0.9, 1.1, "ok", False), (0.9, 1.2, "above the roof", False), (1.5, 1.6, "ok", True)],
)
def test_the_roof_is_doubted_before_the_user_is(trusted, yours, status, noted):
    rungs = [Rung(name="a", kind="peer", roof_share=trusted), Rung(name="b", kind="yours", roof_share=yours)]
    assert bool(scoring.doubt(rungs)) == noted
    assert rungs[1].status == status


@pytest.mark.parametrize(("roof", "noted"), [(100e9, True), (40e9, False)])
def test_a_roof_far_above_the_probe_at_that_size_is_called_loose(roof, noted):
    hardware = replace(PAPER_CPU, sweep=[SweepPoint(2**20, 99e9, 99e9, 99e9), SweepPoint(2**23, 30e9, 30e9, 30e9)])
    call = scoring.Costed(Work(0, 0, 10**7), Floor(0, 1e7 / roof, "L3"))
    assert bool(list(scoring.loose_roofs({"top": call}, hardware))) == noted
