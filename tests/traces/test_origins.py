"""A trace's phases, lines and time between ops."""

import gzip
import inspect
import json
import random
import time

import msgspec
import pytest
import torch
from kineto import N, Trace, kinds, noted, row
from pytest import approx
from support import SHARED, shared
from torch import nn
from torch.profiler import ProfilerActivity

import ridgeline
from ridgeline.records import BETWEEN_OPS
from ridgeline.traces.frames import frame_of

INDEX = json.loads((SHARED / "traces/index.json").read_text()) if SHARED.exists() else []
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
NODE = "autograd::engine::evaluate_function: MmBackward0"


def microseconds(times_s):
    return {key: round(time_s * 1e6, 3) for key, time_s in times_s.items() if time_s}


def by_line(profile, field="time_s"):
    return microseconds({(line.line, line.function): getattr(line, field) for line in profile.lines})


def step_on_a_gpu(trace, *, stacks=True, called_from=False):
    """The host loads for 300 µs, then runs one kernel in each pass. Autograd has a thread of its own."""
    trace.step(0, 0, 1000)
    trace.event("user_annotation", LOADER, 0, 300)
    trace.mm(300, time=100, more={"Sequence number": 5})
    trace.op(NODE, 500, 20, tid=101, more={"Sequence number": 5, "Fwd thread id": 1})
    trace.mm(505, gpu_at=515, time=200, tid=101)
    trace.event("user_annotation", "Optimizer.step#SGD.step", 715, 35)
    trace.run("aten::add_", 720, [N], [N], "1", time=20)
    calls = [
        ("train.py(40): <module>", -50, 1100, None),
        ("torch/utils/data/dataloader.py(700): __next__", 0, 300, "train.py:31"),
        ("data/sets.py(7): __getitem__", 10, 280, "torch/utils/data/_utils/fetch.py:52"),
        ("<built-in function sleep>", 10, 280, "data/sets.py:9"),
        ("train.py(20): step", 300, 700, "train.py:32"),
        ("nn.Module: Net_0", 300, 110, "train.py:21"),
        ("net.py(12): forward", 300, 110, "torch/nn/modules/module.py:1790"),
        ("<built-in method mm of type object at 0x7f00>", 300, 10, "net.py:14"),
        ("torch/autograd/__init__.py(242): backward", 410, 305, "train.py:22"),
        ("torch/optim/optimizer.py(480): wrapper", 715, 35, "train.py:23"),
        ("<built-in function print>", 750, 250, "train.py:24"),
    ]
    for name, start, length, caller in calls * stacks:
        trace.python(name, start, length, caller if called_from else None)
    return trace


def test_each_moment_goes_to_a_phase_and_to_a_function(tmp_path):
    profile = step_on_a_gpu(Trace()).load(tmp_path)
    expected = {"data": 300, "forward": 110, "backward": 305, "optimizer": 35, "other": 250}
    assert microseconds(profile.phases) == expected
    assert by_line(profile) == {
        (7, "__getitem__"): 280,
        (None, "<module>"): 20,
        (12, "forward"): 310,
        (20, "step"): 390,
    }
    assert by_line(profile, "backward_s") == {(12, "forward"): 200, (20, "step"): 105}
    assert {(each.file, each.line) for each in profile.rows if each.op == "aten::mm"} == {("net.py", 12)}
    found = {
        finding.kind: (finding.file, finding.line, round(finding.at_stake_s * 1e6)) for finding in profile.findings
    }
    assert (found["data"], found["logging"]) == (("data/sets.py", 7, 300), ("train.py", 20, 250))


def test_the_start_of_a_function_never_passes_for_the_line_that_ran(tmp_path):
    profile = step_on_a_gpu(Trace()).load(tmp_path)
    assert not any(line.is_exact for line in profile.lines)
    assert noted(profile, "where a function starts") and noted(profile, "slows Python")
    assert "data/sets.py:7 (anywhere in __getitem__)" in profile.findings[kinds(profile).index("data")].detail
    profile.save(tmp_path / "report.html")
    assert "anywhere in forward" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_call_that_names_its_caller_gives_the_exact_line(tmp_path):
    profile = step_on_a_gpu(Trace(), called_from=True).load(tmp_path)
    exact = microseconds({(line.file, line.line): line.time_s for line in profile.lines if line.is_exact})
    in_script = {("train.py", 31): 20, ("train.py", 22): 105, ("train.py", 23): 35, ("train.py", 24): 250}
    assert exact == {("data/sets.py", 9): 280, ("net.py", 14): 310, **in_script}


def test_a_frame_that_is_older_than_the_recording_has_no_line(tmp_path):
    trace = Trace()
    trace.python("train.py(33): main", -30, 500)
    trace.python("torch/autograd/profiler.py(422): _start_trace", -29, 10)
    trace.mm(0)
    (line,) = trace.load(tmp_path).lines
    assert (line.file, line.line, line.function) == ("train.py", None, "main")


def test_scopes_alone_give_phases_and_the_wait_for_data(tmp_path):
    profile = step_on_a_gpu(Trace(), stacks=False).load(tmp_path)
    assert microseconds(profile.phases) == {"data": 300, "forward": 110, "backward": 215, "optimizer": 35, "other": 340}
    assert (profile.lines, profile.activities) == (None, None)
    assert (profile.findings[kinds(profile).index("data")].file, "starved-data" in kinds(profile)) == (None, False)


def test_phases_are_unknown_where_nothing_marks_them(tmp_path):
    trace = Trace()
    trace.mm(0)
    assert trace.load(tmp_path).phases is None
    trace.module("Net_0", 0, 20)
    assert microseconds(trace.load(tmp_path).phases) == {"forward": 210}
    trace.kernel("unlinked", 210, 1000)
    assert trace.load(tmp_path).phases is None


def test_a_loader_that_the_gpu_hides_is_no_finding(tmp_path):
    trace = Trace()
    for at in range(0, 1000, 100):
        trace.mm(at, gpu_at=10 + 2 * at, time=195)
        trace.event("user_annotation", LOADER, at + 10, 90)
    profile = trace.load(tmp_path)
    assert (profile.phases["data"], "data" in kinds(profile)) == (0, False)


def test_overlapping_streams_count_once(tmp_path):
    trace = Trace()
    trace.python("a.py(1): first", 0, 10)
    trace.mm(0, time=100)
    trace.python("a.py(5): second", 10, 10)
    trace.mm(10, gpu_at=60, time=100, stream=8)
    assert by_line(trace.load(tmp_path)) == {(1, "first"): 110, (5, "second"): 50}


def test_a_closure_isnt_the_optimizers(tmp_path):
    trace = Trace(device=None)
    trace.event("user_annotation", "Optimizer.step#Adam.step", 0, 100)
    trace.op("aten::mm", 0, 30, [8, 8], [8, 8], more={"Sequence number": 1})
    trace.op(NODE, 30, 50, more={"Sequence number": 1, "Fwd thread id": 1})
    trace.op("aten::add_", 80, 20, [8], [8], "1")
    profile = trace.load(tmp_path)
    assert microseconds(profile.phases) == {"forward": 30, "backward": 50, "optimizer": 20}
    assert (row(profile, "aten::mm").phase, row(profile, "aten::mm").module) == ("forward", None)


def test_recursion_of_any_depth_loads(tmp_path):
    trace = Trace()
    for depth in range(1500):
        trace.python(f"tree.py({depth % 2 + 1}): walk", depth - 1500, 4000 - 2 * depth)
    trace.mm(0)
    assert by_line(trace.load(tmp_path)) == {(2, "walk"): 210}


@pytest.mark.parametrize(
    ("path", "file", "library"),
    [
        ("train.py", "train.py", None),
        ("./models/net.py", "models/net.py", None),
        ("/home/ada/project/train.py", "train.py", None),
        ("C:\\Users\\ada\\train.py", "train.py", None),
        ("../../home/ada/train.py", "train.py", None),
        ("/home/ada/torch/train.py", "train.py", None),
        ("torch/nn/functional.py", "torch/nn/functional.py", "torch"),
        ("/home/ada/pytorch/torch/nn/functional.py", "torch/nn/functional.py", "torch"),
        ("/home/ada/env/lib/python3.7/site-packages/rare/core.py", "rare/core.py", "rare"),
        ("/home/ada/env/lib/python3.7/queue.py", "queue.py", "queue"),
        ("json/encoder.py", "json/encoder.py", "json"),
        ("/tmp/torchinductor_ada/ob/cob.py", "cob.py", "torch"),
        ("<frozen os>", "<frozen os>", "os"),
    ],
)
def test_files_are_relative_and_libraries_known(path, file, library):
    frame = frame_of(f"{path}(3): f")
    assert (frame.file, frame.library) == (file, library)


def test_a_script_may_be_named_like_a_standard_module():
    assert frame_of("profile.py(3): <module>").library is None


@pytest.mark.parametrize("entry", INDEX, ids=lambda entry: entry["file"])
def test_the_parts_of_a_public_trace_add_up(entry):
    profile = ridgeline.load(shared(f"traces/{entry['file']}"))
    wall_s, idle_s = (sum(getattr(each.total, part) for each in profile.timelines) for part in ("wall_s", "idle_s"))
    text = gzip.decompress(shared(f"traces/{entry['file']}").read_bytes())
    assert (profile.lines is not None) == (b".py(" in text) == (profile.activities is not None)
    if b"autograd::engine" in text:
        assert profile.phases["backward"] > 0
    if profile.phases:
        assert sum(profile.phases.values()) == approx(profile.budget.wall_s, rel=1e-4)
    if profile.lines is not None:
        assert sum(each.time_s for each in profile.activities) == approx(idle_s, rel=1e-4)
        assert sum(line.time_s for line in profile.lines) <= wall_s * (1 + 1e-4)
        placed_s = sum(each.time_s for each in profile.activities if each.file)
        assert sum(line.python_s for line in profile.lines) == approx(placed_s)
    assert (profile.memory is not None) == (b'"Addr"' in text)
    if profile.memory:
        assert sum(each.bytes for each in profile.memory) == profile.peak_memory_bytes
        assert max(sum(point.bytes.values()) for point in profile.memory_curve) == profile.peak_memory_bytes
    assert not any(private in msgspec.json.encode(profile) for private in (b"/home/", b"/tmp/", b"site-packages"))


def test_the_stacks_that_ops_once_carried_have_exact_lines():
    profile = ridgeline.load(shared("traces/v100_resnet50_train_2021.json.gz"))
    top = profile.lines[0]
    assert (top.file, top.line, top.is_exact) == ("resnet50_profiler_api.py", 46, True)
    assert top.backward_s > 0.9 * profile.phases["backward"]
    assert not noted(profile, "where a function starts")


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        time.sleep(0.25)
        return torch.randn(4, 16, 8)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        q = self.linear(x)
        return nn.functional.scaled_dot_product_attention(q, q, q, dropout_p=0.1)


def lines_of(function):
    lines, first = inspect.getsourcelines(function)
    return range(first, first + len(lines))


@pytest.mark.parametrize("with_stack", [False, True])
def test_a_real_wait_for_the_loader_is_the_loaders_alone(tmp_path, with_stack):
    net = Net()
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    with torch.profiler.profile(activities=[ProfilerActivity.CPU], record_shapes=True, with_stack=with_stack) as traced:
        for x in torch.utils.data.DataLoader(Slow()):
            net(x).sum().backward()
            optimizer.step()
    traced.export_chrome_trace(str(tmp_path / "t.json"))
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    loading_s = sum(event["dur"] for event in events if event["name"] == LOADER) / 1e6
    profile = ridgeline.load(tmp_path / "t.json", hardware="H100 SXM")
    data = profile.findings[kinds(profile).index("data")]
    assert data.at_stake_s == approx(profile.phases["data"])
    assert loading_s * 0.999 <= data.at_stake_s <= profile.wall_s - profile.phases["backward"]
    assert all(profile.phases.values()) and sum(profile.phases.values()) == approx(profile.wall_s, rel=1e-4)
    for finding in profile.findings:
        if finding is not data:
            assert finding.at_stake_s <= profile.wall_s - 0.499  # none has the dataset's sleep
    if with_stack:
        assert data.file.endswith("test_origins.py") and data.line in lines_of(Slow.__getitem__)
        backward = [each for each in profile.rows if each.phase == "backward" and each.matmul_flops]
        assert backward and all(each.line in lines_of(Net.forward) for each in backward)
        assert sum(each.time_s for each in profile.activities) == approx(row(profile, BETWEEN_OPS).time_s, rel=1e-3)


def test_a_stored_finding_of_the_older_kind_opens(tmp_path):
    profile = step_on_a_gpu(Trace(), stacks=False).load(tmp_path)
    older = msgspec.structs.replace(profile.findings[kinds(profile).index("data")], kind="starved-data")
    msgspec.structs.replace(profile, findings=[older]).save(tmp_path / "old.json")
    ridgeline.load(tmp_path / "old.json").save(tmp_path / "old.html")
    assert older.title in (tmp_path / "old.html").read_text(encoding="utf-8")


def with_memory(trace):
    changes = [(100, 1, 10), (305, 2, 200), (506, 3, 40), (507, 4, 7), (508, 4, -7), (510, 2, -200), (725, 5, 80)]
    total = 1000
    for at, address, change in [*changes, (726, 6, 500), (727, 6, -500), (900, 3, -40)]:
        trace.memory(at, address, change, total := total + change, tid=101 if 500 < at < 520 else 100)
    return trace


def test_memory_at_the_peak_is_told_by_when_it_was_made_and_freed(tmp_path):
    profile = with_memory(step_on_a_gpu(Trace())).load(tmp_path)
    assert [(each.kind, each.module, each.line, each.bytes) for each in profile.memory] == [
        ("other", None, None, 1000),
        ("other", "SGD.step", 20, 500),
        ("optimizer state", "SGD.step", 20, 80),
        ("gradients", "Net", 12, 40),
        ("other", None, 7, 10),
    ]
    assert profile.peak_memory_bytes == 1630 and noted(profile, "older than the recording")
    curve = {round(point.at_s * 1e6): (point.phase, point.bytes["activations"]) for point in profile.memory_curve}
    assert (curve[305], curve[507], curve[726]) == (("forward", 200), ("backward", 207), ("optimizer", 0))


def test_memory_is_unknown_if_the_blocks_exceed_the_allocators_total(tmp_path):
    trace = step_on_a_gpu(Trace())
    trace.memory(301, 1, 100, 100)
    trace.memory(302, 2, 100, 150)
    profile = trace.load(tmp_path)
    assert (profile.peak_memory_bytes, profile.memory, profile.memory_curve) == (150, None, None)


def test_unfused_attention_claims_only_its_own_calls_in_a_row(tmp_path):
    trace, operands = Trace(device=None), ([1, 4, 64, 32],) * 3 + ("", "0.", "False")
    trace.op("aten::scaled_dot_product_attention", 0, 100, *operands)
    trace.op("aten::_scaled_dot_product_attention_math", 1, 98, *operands)
    trace.op("aten::scaled_dot_product_attention", 100, 900, *operands)
    profile = trace.load(tmp_path, hardware="H100 SXM")
    assert row(profile, "aten::scaled_dot_product_attention").calls == 2
    assert profile.findings[kinds(profile).index("unfused-attention")].at_stake_s == approx(100e-6, rel=0.01)


def test_a_wait_for_the_gpu_is_on_the_line_that_waits(tmp_path):
    trace = Trace()
    for at in range(0, 2000, 100):
        trace.python("a.py(1): compute", at, 10)
        trace.mm(at, time=60)
        trace.python("a.py(5): report", at + 12, 60)
        trace.op("aten::item", at + 12, 60, [])
        trace.api("cudaStreamSynchronize", at + 13, 58)
    profile = trace.load(tmp_path)
    assert profile.findings[kinds(profile).index("starved-sync")].line == 5


def test_idle_time_that_python_explains_isnt_the_launches_too(tmp_path):
    trace = step_on_a_gpu(Trace())
    trace.mm(990, time=1)
    profile = trace.load(tmp_path)
    idle = [each for each in profile.findings if each.kind in ("data", "logging", "starved-launch")]
    assert len(idle) == 3 and sum(each.at_stake_s for each in idle) <= profile.timelines[0].total.idle_s * 1.001


@pytest.mark.filterwarnings("ignore:.*GPU event")
@pytest.mark.parametrize("seed", range(60))
def test_events_in_any_disorder_load_and_add_up(tmp_path, seed):
    chance, trace = random.Random(seed), Trace()
    names = ["a.py(1): f", "a.py(-1): <module>", "(0): ", "", "<built-in function print>", "nn.Module: A_0", "/(3): g"]
    stacks = ["", "a.py(1): f;b.py(2): g", ["a.py(1): f"], 12345, {"a": 1}, "nn.Module: A_0;a.py(1): f;"]
    for _ in range(chance.randrange(1, 30)):
        at, length, tid = chance.randrange(500), chance.choice([0, 1, 20, 400]), chance.choice([100, 101, 102])
        if seed % 2:
            trace.python(chance.choice(names), at - 50, length, chance.choice([None, "a.py:3", ":", "x"]), tid)
        trace.memory(at, chance.randrange(1, 4), chance.randrange(-50, 50), chance.randrange(900), seed % 3, tid)
        more = {"Sequence number": chance.randrange(4), "Call stack": chance.choice(stacks)}
        if seed % 3:
            trace.kernel("k", at + 5, length + 1, trace.api("cudaLaunchKernel", at, tid=tid), stream=tid, gpu=tid % 2)
        if seed % 5 or not seed % 3:
            name = chance.choice(["aten::relu", NODE, LOADER, "Optimizer.step#SGD.step", "ProfilerStep#1"])
            trace.op(name, at, length, [8], tid=tid, more=more)
    profile = trace.load(tmp_path)
    if profile.phases:
        assert sum(profile.phases.values()) == approx(profile.budget.wall_s, abs=1e-8)
    if profile.memory:
        assert sum(each.bytes for each in profile.memory) == profile.peak_memory_bytes
    profile.save(tmp_path / "saved.json")
    assert ridgeline.load(tmp_path / "saved.json").phases == profile.phases
