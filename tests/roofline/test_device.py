"""How a live CUDA step is put together, from made-up kernels."""

import os
import threading
from types import SimpleNamespace

import pytest
import torch
from torch._C._profiler import _EventType

from ridgeline import InputError
from ridgeline.capture import cupti, events
from ridgeline.capture.profiler import Capture
from ridgeline.cost import peak_memory
from ridgeline.cost.calls import find_calls
from ridgeline.cost.lifetimes import Lifetimes
from ridgeline.hardware import choice
from ridgeline.records import BETWEEN_OPS, Kernel, Op, Samples, Tensor
from ridgeline.roofline import device
from ridgeline.roofline.assemble import assemble
from ridgeline.roofline.attribution import attribute
from ridgeline.workloads import memory

H100 = choice.resolve("H100 SXM")
X = Tensor((4096, 4096), "fp32")


def op(name, *kernels, args=(X,), host_s=1e-5):
    return Op(name, 0.0, host_s, list(args), kernels=kernels)


def step(*ops, kernels=()):
    return find_calls(Op("step", 0.0, 1.0, children=list(ops), kernels=kernels))


def profile_of(calls, wall_s):
    scored, samples, _ = attribute([device.timed_step(calls, wall_s, wall_s)], H100, wall_s)
    return assemble("made up", scored, samples, Samples([wall_s]), H100, notes=list(device.caveats(calls, wall_s)))


def test_kernels_that_run_at_once_share_that_time():
    assert device.shares_s([Kernel("a", 0, 4), Kernel("b", 2, 4), Kernel("c", 9, 1), Kernel("d", 9, 0)]) == [3, 3, 1, 0]
    assert device.shares_s([]) == []


def test_overlap_hides_no_idle_time_and_kernel_time_stays_whole():
    calls = step(
        op("aten::exp", Kernel("a", 0, 4)), op("aten::sin", Kernel("b", 0, 4), Kernel("Memset (Device)", 4, 1))
    )
    profile = profile_of(calls, 8)
    assert {row.op: row.time_s for row in profile.rows} == {"aten::exp": 2, "aten::sin": 3, BETWEEN_OPS: 3}
    assert device.kernel_s([calls]) == 8
    assert "side by side" in profile.notes[0]


@pytest.mark.parametrize(("replayed", "kind"), [(True, "graph-kernel"), (False, "direct-kernel")])
def test_a_kernel_that_no_op_launched_gets_advice_that_can_be_followed(replayed, kind):
    profile = profile_of(step(kernels=[Kernel("gemm", 0, 1, replayed)]), 1)
    assert [finding.kind for finding in profile.findings] == [kind]
    assert profile.flops is None


def test_a_copy_from_the_host_is_set_against_pcie():
    profile = profile_of(step(op("aten::copy_", Kernel("Memcpy HtoD (Pageable -> Device)", 0, 1), args=(X, X))), 1)
    assert (profile.rows[0].level, profile.floor_s) == ("PCIe", X.nbytes / H100.host_bandwidth)
    assert [(finding.kind, finding.at_stake_s) for finding in profile.findings] == [("transfers", 1)]
    assert "pinned" in profile.findings[0].advice


def test_an_idle_gpu_and_small_kernels_are_separate_findings():
    small = (op("aten::exp", Kernel("exp", i * 1e-5, 2e-6), args=[Tensor((8,), "fp32")]) for i in range(100))
    idle, tiny = profile_of(step(*small), 1e-3).findings
    assert (idle.kind, tiny.kind) == ("starved-launch", "tiny-kernels")
    assert idle.at_stake_s == pytest.approx(8e-4)
    assert "CUDA graph" in idle.advice


def test_large_ops_on_the_cpu_are_named():
    profile = profile_of(step(op("aten::mm", args=(X, X), host_s=0.5), op("aten::exp", Kernel("exp", 0, 0.1))), 1)
    assert "aten::mm" in profile.notes[0]


def test_peak_memory_leaves_out_the_hosts_tensors():
    on_host = X._replace(storage=2, device_type="cpu")
    calls = step(op("aten::copy_", args=(X._replace(storage=1, device_type="cuda"), on_host)))
    assert peak_memory.peak_of(Lifetimes(calls, "cuda:0")).bytes == X.nbytes


def event(name, start, end, *children, thread=1, tag=_EventType.TorchOp):
    return SimpleNamespace(
        name=name, start_time_ns=start, end_time_ns=end, children=children, start_tid=thread, tag=tag
    )


def outline(nodes):
    return [(node.event.name, *outline(node.children)) for node in nodes]


def test_ops_are_nested_by_their_own_thread_and_time():
    overlapping = event("buffer request", 1, 3, event("linear", 2, 6), tag=_EventType.Kineto)
    first = event("step", 0, 10, overlapping, event("addmm", 4, 5), event("backward", 12, 13, thread=2))
    nested = events.by_thread_and_time([first, event("step", 11, 20)])
    assert outline(nested) == [("step", ("linear", ("addmm",))), ("step",), ("backward",)]


def test_nesting_afresh_agrees_with_the_profiler_on_one_thread():
    model, capture = torch.nn.TransformerEncoderLayer(16, 2, 32), Capture()
    with capture.running(), capture.step():
        model(torch.ones(4, 2, 16)).sum().backward()
    roots = capture._results.experimental_event_tree()
    assert outline(events.by_thread_and_time(roots)) == outline(events._as_given(roots))


@pytest.mark.parametrize(
    ("cuda", "switch", "expected"),
    [("13.0", None, True), ("12.4", None, False), (None, None, False), ("13.0", "0", False)],
)
def test_the_tracer_is_detached_only_where_that_is_safe(monkeypatch, cuda, switch, expected):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(os, "environ", {cupti.SWITCH: switch} if switch else {})
    assert cupti.detaches() == expected


def test_detaching_makes_the_call_that_its_thread_waits_for(monkeypatch):
    called, read = threading.Event(), []
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "synchronize", called.set)
    monkeypatch.delenv(cupti.SWITCH, raising=False)
    with cupti.detaching():
        threading.Thread(target=lambda: called.wait() and read.append(os.getenv(cupti.SWITCH)), daemon=True).start()
    assert read == ["1"]
    assert cupti.SWITCH not in os.environ


def test_a_gpu_that_runs_out_of_memory_gives_its_own_figures():
    refusal = (
        "CUDA out of memory. Tried to allocate 73.24 GiB. GPU 0 has a total capacity of 79.18 GiB of which 1.98 GiB "
        "is free. Process 877 has 1.11 GiB memory in use."
    )
    expected = r"\(it asked for another 73.24 GiB on GPU 0, which had 1.98 GiB of 79.18 GiB free\)"
    with pytest.raises(InputError, match=expected), memory.guarded(limit=False):
        raise torch.OutOfMemoryError(refusal)
