"""A script's step on a GPU, from made-up kernels and from real traces."""

import gzip
import json

import numpy as np
import pytest
from support import shared

import ridgeline
from ridgeline.cost.calls import find_calls
from ridgeline.hardware import choice
from ridgeline.records import BETWEEN_OPS, Frame, Kernel, Op, Site, Tensor
from ridgeline.records.script import ScriptRun
from ridgeline.roofline import idling
from ridgeline.roofline.script import NOT_PROBED, ON_MPS, profile_of
from ridgeline.roofline.seen import Seen
from ridgeline.traces import beats
from ridgeline.watching.messages import BEAT, Place, PlainStep, Probe, Step, Totals, TracedStep

H100 = choice.resolve("H100 SXM")
X = Tensor((4096, 4096), "fp32")
MS = 1e-3
LOADER = Site((Frame("train.py", 10, "__getitem__"),), "data", "loader")
MODEL = Site((Frame("train.py", 20, "<module>"),), "forward", "dispatch", "torch")
ITEM = Site((Frame("train.py", 30, "<module>"),))
OTHER_ITEM = Site((Frame("train.py", 31, "<module>"),))
SHARES = {("train.py", 30): 0.0, ("train.py", 31): 0.0, ("train.py", 20): 0.0}


def at(site):
    return site, (site.file, site.line)


def probe(*, load_ms, kernel_ms, syncs=False, nccl_ms=0, steps=4):
    """The host loads a batch, takes 1 ms to launch one kernel, and may then read its result."""
    events, beats_ms, samples, host, free = [], [], [], 0.0, 0.0

    def add(name, category, start, length, thread=1, **args):
        where = {"pid": int(category != "kernel"), "tid": thread}
        events.append(dict(ph="X", name=name, cat=category, ts=1e3 * start + 5, dur=1e3 * length, args=args, **where))

    def launch(op, kernel, length, **args):
        nonlocal free
        ids = {"correlation": len(events) + 1, "External id": len(events) + 1}
        add(op, "cpu_op", host - 0.5, 0.5, **ids)
        add("cudaLaunchKernel", "cuda_runtime", host - 0.01, 0.01, **ids)
        add(kernel, "kernel", start := max(host, free), length, 7, **ids, **args)
        free = start + length

    for _ in range(steps + 1):
        add("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", "user_annotation", host, load_ms)
        samples += [(host := host + load_ms, LOADER), (host := host + 1, MODEL)]
        launch("aten::mm", "gemm", kernel_ms)
        if nccl_ms:
            samples.append((host := host + 1, MODEL))
            message = {"Collective name": "allreduce", "In msg nelems": X.numel(), "dtype": "Float", "Group size": 2}
            launch("record_param_comms", "ncclDevKernel_AllReduce", nccl_ms, **message)
        if syncs:
            add("aten::item", "cpu_op", host + 0.001, free - host - 0.001)
            add("cudaStreamSynchronize", "cuda_runtime", host + 0.002, free - host - 0.003, correlation=len(events) + 1)
            samples += [(host := free, ITEM), (host := host + 3, OTHER_ITEM)]
        add(BEAT, "cpu_op", host, 0)
        beats_ms.append(host)
    add("cudaDeviceSynchronize", "cuda_runtime", host + 0.1, max(0, free - host), correlation=len(events) + 1)
    trace = json.dumps({"traceEvents": events}).encode()
    clock = [1000 + time_ms * MS for time_ms, _ in samples]
    return Probe(trace, [1000 + time_ms * MS for time_ms in beats_ms], clock, [at(site) for _, site in samples])


def profile(probed, wall_ms, host_ms, kernel_ms=10, *, nccl_ms=0, device="cuda:0", idle=None):
    ops = [Op("aten::mm", 0, MS, [X, X], kernels=[Kernel("gemm", 0, kernel_ms * MS)], site=MODEL)]
    if nccl_ms:  # the tracer makes it wait far longer for the other rank
        kernel = Kernel("ncclDevKernel_AllReduce", kernel_ms * MS, 9 * nccl_ms * MS)
        inner = Op("record_param_comms", MS, 2 * MS, kernels=[kernel])
        ops.append(Op("c10d::allreduce_", MS, 2 * MS, [[X]], children=[inner], site=MODEL))
        ops.append(Op("nccl:coalesced", 2 * MS, 3 * MS, kernels=[kernel]))
    ops += [Op("aten::item", 3 * MS, 4 * MS, [Tensor((), "fp32")], site=site) for site in (OTHER_ITEM, ITEM)]
    calls = find_calls(Op("step", 0, 1, children=ops), on_gpu=True)
    step, spent = Step((0, 1), wall_ms * MS, 0, None, None), {at(site): ms * MS for site, ms in host_ms.items()}
    traced = TracedStep(
        step, calls, [call.host_s for call in calls], spent, SHARES, [device], 1, False, idle=idle or {}
    )
    run = ScriptRun(kind="optimizer", step="SGD.step", steps=9, ending="running", wall_s=1, start_up_s=0, steps_s=1)
    seen = Seen("optimizer", [traced], [PlainStep(step, spent, (0, 0, 0), True)] * 6, probe=probed)
    seen.totals, seen.place = Totals(run, 0, 0, None, None, {}, None), Place(0, 2, 2) if nccl_ms else None
    return profile_of("train.py", seen, H100, [])


def findings(found):
    return {finding.kind: finding for finding in found.findings}


def test_a_loader_that_works_beside_the_gpu_is_not_blamed():
    found = profile(probe(load_ms=8, kernel_ms=10), 10.5, {LOADER: 8, MODEL: 2.5})
    assert found.phases["data"] == 0
    assert not {"data", "starved-data"} & findings(found).keys()


def test_a_loader_counts_for_as_long_as_the_gpu_idles():
    found = profile(probe(load_ms=29, kernel_ms=10), 30, {LOADER: 29, MODEL: 1})
    assert found.phases["data"] == pytest.approx(19 * MS, rel=0.01)
    assert found.timelines[0].idle_causes["data"] == pytest.approx(19 * MS, rel=0.01)
    assert (found.findings[0].kind, found.findings[0].line) == ("data", 10)
    assert not {"starved-data", "starved-launch"} & findings(found).keys()
    assert sum(found.phases.values()) == pytest.approx(found.wall_s) == pytest.approx(30 * MS)
    assert not found.is_trace


def test_a_sync_is_named_with_the_line_that_waits():
    found = profile(probe(load_ms=0, kernel_ms=10, syncs=True), 14, {MODEL: 1, ITEM: 10, OTHER_ITEM: 3})
    (timeline,) = found.timelines
    assert timeline.waits_in == ["aten::item"]
    assert timeline.idle_causes["sync"] == pytest.approx(4 * MS, rel=0.01)
    assert (findings(found)["starved-sync"].file, findings(found)["starved-sync"].line) == ("train.py", 30)


def test_exposed_communication_is_not_that_of_the_traced_step():
    found = profile(probe(load_ms=0, kernel_ms=10, nccl_ms=5), 15, {MODEL: 15}, nccl_ms=5)
    times_s = {row.op: row.time_s for row in found.rows}
    assert times_s == pytest.approx({"aten::mm": 10 * MS, "all_reduce": 5 * MS, BETWEEN_OPS: 0}, abs=1e-6)
    (collective,) = found.timelines[0].collectives
    assert (collective.calls, collective.bytes) == (1, X.nbytes)
    assert collective.bus_bandwidth == pytest.approx(X.nbytes / (5 * MS))
    assert findings(found)["exposed-communication"].line == 20


@pytest.mark.parametrize("probed", [None, Probe(b'{"traceEvents": []}', [0, 1], [], [])])
def test_without_a_probe_python_gets_no_more_than_it_takes_in_a_plain_step(probed):
    found = profile(probed, 20, {LOADER: 4, MODEL: 16}, idle={at(LOADER): 90 * MS, at(MODEL): 10 * MS})
    assert found.phases["data"] == pytest.approx(4 * MS)
    assert NOT_PROBED in found.notes
    assert "starved-launch" in findings(found)


def test_mps_says_what_it_cannot_tell():
    assert ON_MPS in profile(None, 20, {MODEL: 20}, device="mps").notes


def test_the_profilers_cost_comes_off_the_launches_first():
    def fitted(total_s):
        return idling.fitted({"launch": 6, "data": 4}, total_s, lambda cause: cause == "launch")

    assert fitted(7) == pytest.approx({"launch": 3, "data": 4})
    assert fitted(2) == pytest.approx({"launch": 0, "data": 2})
    assert fitted(20) == pytest.approx({"launch": 12, "data": 8})


@pytest.mark.parametrize("name", ["v100_resnet50_train_2021", "multirank_train_rank0"])
def test_a_real_traces_steps_come_out_as_they_do_when_it_is_loaded(name):
    path = shared(f"traces/{name}.json.gz")
    trace = json.loads(gzip.decompress(path.read_bytes()))
    marks = [e for e in trace["traceEvents"] if e.get("name", "").startswith("ProfilerStep#")]
    marks = sorted((e for e in marks if not e["cat"].startswith("gpu")), key=lambda e: e["ts"])
    (whole,) = ridgeline.load(path).timelines
    steps = whole.steps[1:-1] or whole.steps[1:]
    marks = marks[1 : len(whole.steps)]
    ends = [*(e["ts"] for e in marks), marks[-1]["ts"] + marks[-1]["dur"]]
    trace["traceEvents"] += [marks[0] | {"name": BEAT, "ts": end, "dur": 0} for end in ends]
    found = beats.read(json.dumps(trace).encode(), BEAT, 50 + (np.array(ends) - ends[0]) * 1e-6)
    total = found.timeline.total
    for part in ("wall_s", "compute_s", "communication_s", "idle_s"):
        assert getattr(total, part) == pytest.approx(sum(getattr(step, part) for step in steps), rel=0.02)
    assert sum(found.timeline.idle_causes.values()) == pytest.approx(total.idle_s)
    assert found.idle.within(np.array([50 - 1e-6]), np.array([51 + total.wall_s]))[0] == pytest.approx(
        total.idle_s, 1e-3
    )
