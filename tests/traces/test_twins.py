"""Kernels that have lost their ops get them back from their twins, or stay as they are."""

import gzip
import json
import random
from collections import Counter

import pytest
from kineto import MM_FLOPS, N, Trace, rows
from pytest import approx
from support import shared

import ridgeline
from ridgeline.errors import InputError

LAUNCHES = ("cuda_runtime", "cuda_driver")
SIZES = (N, N // 2, N // 4)


def steps(count, sizes=SIZES, *, unlinked=0, stretch=1, grid=None, **where):
    """Each step has a matmul of each size, all with one kernel name, and an add. The first few lack their launches."""
    trace, at = Trace(), 0
    for step in range(count):
        start, first = at, len(trace.events)
        factor = stretch if step < unlinked else 1
        for n in sizes:
            more = {"grid": grid(step, n)} if grid else {}
            trace.run("aten::mm", at, [N, N], [N, n], time=200 * factor * n / N, kernel="gemm", **more, **where)
            at += 250 * factor
        trace.run("aten::add", at, [N, N], [N, N], "1", time=50 * factor, kernel="add", **where)
        at += 80 * factor
        if step < unlinked:
            trace.events[first:] = [event for event in trace.events[first:] if event["cat"] == "kernel"]
        else:
            trace.step(step, start, at - start)
    return trace


def inferred(profile):
    return {(row.op, row.shapes[1][1]): row.calls for row in profile.rows if row.inferred}


def test_kernels_of_one_name_are_told_apart_by_their_place(tmp_path):
    profile = steps(4, unlinked=2).load(tmp_path)
    assert inferred(profile) == {("aten::mm", n): 2 for n in SIZES} | {("aten::add", N): 2}
    assert profile.matmul_flops == 4 * MM_FLOPS * 1.75
    assert {row.inferred for row in profile.rows} == {None, "twin"}
    assert any("inferred" in note for note in profile.notes)


def test_a_step_of_other_sizes_gets_no_match(tmp_path):
    assert inferred(steps(3, unlinked=1, stretch=3).load(tmp_path)) == {}
    assert inferred(steps(3, unlinked=1, stretch=0.7).load(tmp_path)) == {}
    other_grids = steps(3, unlinked=1, grid=lambda step, n: [n * (1 + (step == 0)), 3 * n, 1]).load(tmp_path)
    assert [op for op, _ in inferred(other_grids)] in ([], ["aten::add"])


def test_an_op_that_is_only_partly_there_gets_none(tmp_path):
    trace = Trace()
    trace.kernel("second", 0, 100)
    for at in (200, 600):
        trace.run("aten::mm", at, [N, N], [N, N], kernel="first")
        trace.kernel("second", at + 110, 100, trace.api("cudaLaunchKernel", at + 7))
    assert [row.calls for row in rows(trace.load(tmp_path), "aten::mm")] == [2]


def test_a_lost_launch_does_not_count_its_op_twice(tmp_path):
    trace = steps(3)
    trace.events.remove([event for event in trace.events if event["cat"] == "cuda_runtime"][5])
    profile = trace.load(tmp_path)
    assert profile.matmul_flops == 3 * MM_FLOPS * 1.75
    assert all(row.floor_s for row in profile.rows)


def as_a_graph(trace):
    """One launch replays all its GPU work, and no op is left."""
    on_gpu = [e for e in trace["traceEvents"] if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    launch = {"ph": "X", "cat": "cuda_runtime", "name": "cudaGraphLaunch", "pid": 1, "tid": 1, "dur": 5}
    launch |= {"ts": min(event["ts"] for event in on_gpu) - 10, "args": {"correlation": 7}}
    kept = ({key: value for key, value in event["args"].items() if key in ("grid", "bytes")} for event in on_gpu)
    replayed = [event | {"args": args | {"correlation": 7}} for event, args in zip(on_gpu, kept, strict=True)]
    return trace | {"traceEvents": [launch, *replayed]}


def without_launches(trace):
    events = [event for event in trace["traceEvents"] if event.get("cat") not in LAUNCHES]
    return trace | {"traceEvents": [event | {"args": event.get("args", {}) | {"External id": 0}} for event in events]}


def by_op(profile):
    times_s = Counter()
    for row in profile.rows:
        times_s[row.op, row.family == "collective" or row.phase, str(row.shapes)] += row.time_s
    return times_s


@pytest.mark.parametrize("strip", [as_a_graph, without_launches])
@pytest.mark.parametrize(
    "name", ["h100_qwen05b_infer", "mi300x_vit_infer", "b200_vllm_eager", "mi300x_resnet_ddp_train"]
)
def test_a_real_trace_gets_its_ops_back(tmp_path, name, strip):
    eager = shared(f"traces/{name}.json.gz")
    (tmp_path / "t.json").write_text(json.dumps(strip(json.loads(gzip.decompress(eager.read_bytes())))))
    true, found = by_op(ridgeline.load(eager)), by_op(ridgeline.load(tmp_path / "t.json", shapes_from=eager))
    assert (true & found).total() > 0.98 * true.total()
    assert found.total() == approx(true.total())


def test_another_models_trace_gives_nothing_and_says_so(tmp_path):
    eager = shared("traces/h100_qwen05b_infer.json.gz")
    (tmp_path / "t.json").write_text(json.dumps(as_a_graph(json.loads(steps(2).text()))))
    profile = ridgeline.load(tmp_path / "t.json", shapes_from=eager)
    assert not any(row.inferred for row in profile.rows)
    assert any("--shapes-from gave no kernel" in note for note in profile.notes)
    with pytest.raises(InputError, match="has no GPU kernels whose ops have shapes"):
        ridgeline.load(eager, shapes_from=tmp_path / "t.json")


@pytest.mark.parametrize("seed", range(20))
def test_whatever_is_matched_is_right(tmp_path, seed):
    """Few names, many ops, equal times, no grids, and a backlog that begins anywhere."""
    rng = random.Random(seed)
    layer = [(rng.choice("abc"), 64 * (1 + at)) for at in range(rng.randint(1, 6))]
    step = [("embed", 32), *layer * rng.randint(1, 5), (rng.choice("abh"), 16)]
    backlog = (step * 2)[rng.randrange(len(step)) :]
    trace = Trace()
    for at, (kernel, _) in enumerate(backlog):
        trace.kernel(kernel, 200 * at, 100)
    for at, (kernel, n) in enumerate(step * rng.randint(1, 3), len(backlog)):
        trace.run("aten::mm", 200 * at, [N, N], [N, n], kernel=kernel)
    found = Counter({n: calls for (_, n), calls in inferred(trace.load(tmp_path)).items()})
    true = Counter(n for _, n in backlog)
    assert found <= true
    assert found.total() > true.total() / 2
