"""A planted cause for each kind of finding, beside a decoy. The top finding must be that one, with its time.

Times are on paper. Every op runs at its floor but the planted ones, which lose `LOST_S` together. The decoy is a matmul
that takes longer than they do, and loses a third as much.
"""

from collections import defaultdict
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from kineto import N, Trace
from msgspec.structs import replace
from pytest import approx
from support import MIB, PAPER_CPU, calls_of
from torch import nn

import ridgeline
from ridgeline import kernels
from ridgeline.cost.peak_memory import Peak
from ridgeline.records import BETWEEN_OPS, Frame, MatmulRate, Samples, Site
from ridgeline.records.hardware import System
from ridgeline.records.script import ScriptRun
from ridgeline.records.source import Allocated
from ridgeline.roofline import findings
from ridgeline.roofline.assemble import assemble
from ridgeline.roofline.attribution import score
from ridgeline.roofline.evidence import Evidence, Rows, Script, Usage
from ridgeline.roofline.findings.registry import KINDS, Cause
from ridgeline.roofline.memory.graphs import Needless, Retained
from ridgeline.roofline.memory.growth import Growth, Hoard
from ridgeline.roofline.memory.use import Memory

LOST_S, LOST_US = 30e-3, 30_000
LINE = (Frame("train.py", 9, "main"),)
CPU = replace(PAPER_CPU, system=System(**dict.fromkeys(System.__struct_fields__) | {"usable_cores": 2}))
CASES = {}


def case(kind):
    return lambda plant: CASES.setdefault(kind, plant)


@cache
def product():
    a = torch.ones(1200, 1200)
    return [call for call in calls_of(lambda: a @ a) if call.family == "matmul"]


def passes():
    """The decoy for a matmul."""
    a = torch.ones(40 * MIB, device="meta")
    return [call for call in calls_of(a.neg) if call.name == "aten::neg"][:1]


def on_paper(fn=lambda: None, *, slow=lambda call: True, between_s=0, hardware=CPU, site=None, decoy=product, **seen):
    with torch.no_grad():
        calls = calls_of(fn)
    *scored, other = score([*calls, *decoy()], hardware)
    planted = [
        item for item in scored if item.call.name != BETWEEN_OPS and item.call.family != "view" and slow(item.call)
    ]
    for item in scored:
        item.time_s, item.call.site = item.floor.time_s if item.floor else 0, site
    for item in planted:
        item.time_s += LOST_S / len(planted)
    scored[0].time_s, other.time_s = between_s, other.floor.time_s + LOST_S / 3
    wall = Samples([sum(item.time_s for item in (*scored, other))])
    return assemble("paper", [*scored, other], defaultdict(lambda: Samples([])), wall, hardware, **seen)


def in_python(task, phase="other", library=None):
    return lambda _: on_paper(between_s=LOST_S, python={Site(LINE, phase, task, library): LOST_S})


CASES["data"] = in_python("loader", "data")
CASES["tokenising"] = in_python("tokenising")
CASES["logging"] = in_python("logging")
CASES["garbage-collection"] = in_python("garbage collection")
CASES["checkpointing"] = in_python("checkpointing")
CASES["slow-python"] = in_python("python")
CASES["outside-torch"] = lambda _: on_paper(between_s=LOST_S)
x, image, heads = torch.ones(MIB), torch.ones(4, 16, 64, 64), torch.ones(1, 4, 256, 64)
filters = torch.ones(16, 16, 3, 3)
CASES["tiny-ops"] = lambda _: on_paper(lambda: [x[:4].neg() for _ in range(50)])
CASES["copies"] = lambda _: on_paper(lambda: x.view(1024, -1).t().contiguous())
CASES["slow-op"] = lambda _: on_paper(lambda: x.cumsum(0))
CASES["fusable-chain"] = lambda _: on_paper(lambda: ((((x * 2 + 1).relu() - 3) * 2 + 1).abs() - 1).neg())
CASES["slow-matmul"] = lambda _: on_paper(lambda: x.view(1024, -1)[:200] @ x.view(1024, -1)[:, :300], decoy=passes)
CASES["slow-convolution"] = lambda _: on_paper(lambda: F.conv2d(image, filters))
CASES["slow-attention"] = lambda _: on_paper(lambda: F.scaled_dot_product_attention(heads, heads, heads))
CASES["unfused-attention"] = lambda _: on_paper(lambda: F.scaled_dot_product_attention(*[heads] * 3, dropout_p=0.1))
CASES["own-kernels"] = lambda _: on_paper(lambda: kernels.gelu(x))


def module(make, *inputs, **options):
    def plant(_):
        made = make().eval()
        return on_paper(lambda: made(*inputs), **options)

    return plant


CASES["slow-recurrent"] = module(
    lambda: nn.LSTM(64, 64), torch.ones(20, 32, 64), slow=lambda call: call.family == "recurrent"
)
CASES["streamed-weights"] = module(lambda: nn.Linear(2048, 2048), torch.ones(1, 2048))
CASES["foldable-batch-norm"] = module(
    lambda: nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16)), image, slow=lambda call: call.family == "norm"
)


@case("emulated-dtype")
def _(_):
    rates, half = {"fp32": MatmulRate(90e9, True), "fp16": MatmulRate(1e9, False)}, heads[0, 0].half()
    return on_paper(lambda: half @ half.T, hardware=replace(CPU, matmul=rates))


@case("unfused-optimizer")
def _(_):
    weight = nn.Parameter(x.clone())
    weight.grad, optimizer = x, torch.optim.Adam([weight])
    optimizer.step()
    return on_paper(optimizer.step, slow=lambda call: call.family == "pointwise")


@case("uncosted")
def _(_):
    with torch.library._scoped_library("planted", "DEF") as library:
        library.define("op(Tensor x) -> ()")
        library.impl("op", lambda x: None, "CPU")
        return on_paper(lambda: torch.ops.planted.op(x))


@case("python-loop")
def _(_):
    site = Site((Frame("train.py", 9, "main", loop=8),), "forward")
    rows, weight = torch.ones(64, 1, 32), torch.ones(32, 32)
    return on_paper(lambda: [each @ weight for each in rows], site=site, python={})


@case("thread-pools")
def _(_):
    python, usage = {Site(LINE, "other", "library", "numpy"): LOST_S * 2 / 3}, Usage(2, 2, 0, 0, 3, LOST_S)
    return on_paper(between_s=LOST_S * 2 / 3, python=python, usage=usage)


CASES["page-faults"] = lambda _: on_paper(lambda: (x.cumsum(0), x.flip(0), x.sum()), usage=Usage(2, 1, LOST_S, 9000))
CASES["threads"] = lambda _: on_paper(
    usage=Usage(1, 1, 0, 0), hardware=replace(CPU, system=replace(CPU.system, usable_cores=3))
)


def holding(growth=None, needless=(), retained=None, **seen):
    parts = [Allocated(kind="activations", module=None, file="train.py", line=9, bytes=100 * MIB)]
    return lambda _: on_paper(memory=Memory(Peak(100 * MIB, parts, []), growth, list(needless), {}, retained), **seen)


CASES["memory-growth"] = holding(Growth(40 * MIB, [Hoard("tensors", Site(LINE), 40 * MIB)]))
CASES["retained-graph"] = holding(retained=Retained(site=Site(LINE), bytes=40 * MIB, is_needed=False))


def script(kind, ending):
    times = dict.fromkeys(name for name in ScriptRun.__struct_fields__ if name.endswith("_s"))
    return Script(ScriptRun(kind=kind, step="", steps=9, ending=ending, **dict.fromkeys(times, 1.0)))


CASES["out-of-memory"] = holding(script=script("script", "out of memory"))
CASES["needless-gradients"] = holding(
    needless=[Needless(module="net", site=Site(LINE), bytes=40 * MIB, numbers=set(), parts=set(), runs_backward=False)],
    script=script("module", "finished"),
)
MEMORY_AT_STAKE = dict.fromkeys(("memory-growth", "retained-graph", "needless-gradients"), 40 * MIB)
MEMORY_AT_STAKE["out-of-memory"] = 100 * MIB


def on_gpu(kind, **options):
    """`plant` adds its events from 50 ms on, when the decoy ends. That has a floor of 40 ms."""

    def register(plant):
        def load(folder):
            trace = Trace()
            trace.run("aten::mm", 0, [6 * N, 7 * N], [7 * N, 7 * N], time=49_990, kernel="gemm")
            plant(trace)
            return trace.load(folder, **options)

        CASES[kind] = load

    return register


END = 50_000


@on_gpu("starved-launch")
def _(trace):
    for at in range(300):
        trace.run("aten::relu", END + 101 * at, [8], time=1)


@on_gpu("starved-sync")
def _(trace):
    trace.op("aten::item", 20, END)
    trace.api("cudaStreamSynchronize", 21, END - 10)
    trace.run("aten::relu", END + LOST_US, [8], time=1)


@on_gpu("starved-allocation")
def _(trace):
    trace.api("cudaMalloc", END, LOST_US)
    trace.run("aten::relu", END + LOST_US, [8], time=1)


@on_gpu("unexplained-idle")
def _(trace):
    trace.run("aten::relu", 20, [8], time=1, gpu_at=END + LOST_US)


@on_gpu("transfers")
def _(trace):
    launch = trace.api("cudaMemcpyAsync", 20)
    trace.kernel("Memcpy HtoD (Pageable -> Device)", END, LOST_US, launch, cat="gpu_memcpy", bytes=10**8)


@on_gpu("no-tensor-cores")
def _(trace):
    trace.run(
        "aten::mm", 20, [4 * N, 2 * N], [2 * N, 2 * N], dtype="float", gpu_at=END, time=LOST_US * 1.15, kernel="sgemm"
    )


@on_gpu("tiny-kernels")
def _(trace):
    for at in range(300):
        trace.run("aten::relu", 20 + 12 * at, [8], gpu_at=END + 100 * at)


@on_gpu("experts")
def _(trace):
    sizes = [512, N], [64, 2 * N, N], [64, N, N], [512, 2], [512, 2]
    trace.run("vllm::inplace_fused_experts", 20, *sizes, gpu_at=END, time=LOST_US + 1900)  # 6.4 GB of weights


@on_gpu("exposed-communication")
def _(trace):
    trace.collective(20, LOST_US, gpu_at=END)


@on_gpu("graph-kernel")
def _(trace):
    trace.kernel("mine", END, LOST_US, trace.api("cudaGraphLaunch", 20))


@on_gpu("unlinked-kernel")
def _(trace):
    trace.kernel("mine", END, LOST_US)


@on_gpu("direct-kernel")
def _(trace):
    trace.kernel("mine", END, LOST_US, trace.api("cudaLaunchKernel", 20))


@case("large-op")
def _(folder):
    trace = Trace(device=None)
    trace.op("aten::mm", 0, LOST_US / 3, [N, N], [N, N])
    trace.op("aten::cumsum", LOST_US / 3, LOST_US, [N, N], "0")
    return trace.load(folder)


@case("straggler")
def _(folder):
    """The other's wait lies behind its own compute, so it isn't exposed."""
    for rank, late_us in enumerate((0, LOST_US)):
        trace = Trace(distributedInfo={"rank": rank, "world_size": 2})
        trace.run("aten::mm", 0, [6 * N, 7 * N], [7 * N, 7 * N], time=49_990, kernel="gemm")
        trace.collective(20, LOST_US - late_us + 100, ranks=2, gpu_at=100 + late_us)
        trace.write(folder / f"rank{rank}.json")
    return ridgeline.load(folder)


@pytest.mark.parametrize("kind", KINDS)
def test_the_planted_cause_comes_first(kind, tmp_path):
    top, *others = CASES[kind](tmp_path).findings
    assert top.kind == kind
    if kind in MEMORY_AT_STAKE:
        assert top.at_stake_bytes == MEMORY_AT_STAKE[kind]
    else:
        assert top.at_stake_s == approx(LOST_S, rel=0.25)
    assert others or kind == "thread-pools", "the decoy should be a finding too"


def test_no_finding_can_claim_more_than_its_evidence_took():
    profile = on_paper(lambda: x.cumsum(0), between_s=0.5)
    evidence = Evidence(profile.rows, {}, [], profile.wall_s, CPU, None)
    named = Rows({at: row for at, row in enumerate(profile.rows) if row.op in ("aten::cumsum", BETWEEN_OPS)})
    claimed = findings._claim(evidence, KINDS["slow-op"], Cause("", "", "", named, at_stake_s=0.51))
    assert claimed.at_stake_s == approx(LOST_S, rel=0.05)
    assert findings._claim(evidence, KINDS["slow-op"], Cause("", "", "", at_stake_s=0.51)) is None
