"""Writes small traces in the format of torch's profiler. Times are microseconds."""

import gzip
import json
from itertools import count

import ridgeline

H100 = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "totalGlobalMem": 85018279936, "numSms": 132}
ORIGIN = 1_700_000_000_000
BF16 = "c10::BFloat16"
N = 4096
MM_FLOPS = 2 * N**3


class Trace:
    def __init__(self, device=H100, **header):
        self.header = {"schemaVersion": 1, **({"deviceProperties": [device]} if device else {}), **header}
        self.events = []
        self._ids = count(1)

    def event(self, cat, name, start, length, args=None, *, pid=100, tid=100):
        event = {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ORIGIN + start, "dur": length}
        self.events.append(event | {"args": args or {}})
        return self.events[-1]

    def op(self, name, start, length, *inputs, dtype=BF16, tid=100, more=None):
        """An input is a shape as a list, a tuple of shapes for a tensor list, or a scalar as text."""
        args = {"External id": next(self._ids), **(more or {})}
        if inputs:
            args["Input Dims"] = [[] if isinstance(i, str) else list(i) for i in inputs]
            args["Input type"] = [{str: "Scalar", list: dtype, tuple: "TensorList"}[type(i)] for i in inputs]
            args["Concrete Inputs"] = [i if isinstance(i, str) else "" for i in inputs]
        return self.event("cpu_op", name, start, length, args, tid=tid)

    def api(self, name, start, length=2, *, cat="cuda_runtime", tid=100):
        correlation = 1000 + next(self._ids)
        self.event(cat, name, start, length, {"correlation": correlation}, tid=tid)
        return correlation

    def kernel(self, name, start, length, launch=None, *, cat="kernel", stream=7, gpu=0, **args):
        args = {"correlation": launch or 10**6 + next(self._ids), **args}
        return self.event(cat, name, start, length, args, pid=gpu, tid=stream)

    def run(self, name, at, *inputs, gpu_at=None, time=100, kernel="a_kernel", dtype=BF16, tid=100, more=None, **where):
        """An op of 10 µs that launches one kernel."""
        self.op(name, at, 10, *inputs, dtype=dtype, tid=tid, more=more)
        launch = self.api("cudaLaunchKernel", at + 4, tid=tid)
        return self.kernel(kernel, at + 10 if gpu_at is None else gpu_at, time, launch, **where)

    def mm(self, at, **options):
        return self.run("aten::mm", at, [N, N], [N, N], **({"time": 200, "kernel": "gemm"} | options))

    def collective(self, at, time, name="allreduce", counts=(2**20, 2**20), ranks=4, **options):
        more = {"Collective name": name, "In msg nelems": counts[0], "Out msg nelems": counts[1]}
        more |= {"Group size": ranks, "dtype": "Float"}
        self.run(
            "record_param_comms", at, time=time, kernel="ncclDevKernel_Generic(Args)", more=more, stream=20, **options
        )

    def step(self, number, start, length):
        self.event("user_annotation", f"ProfilerStep#{number}", start, length)

    def module(self, name, start, length):
        self.event("python_function", f"nn.Module: {name}", start, length)

    def python(self, name, start, length, called_from=None, tid=100):
        self.event("python_function", name, start, length, called_from and {"CallFrom": called_from}, tid=tid)

    def memory(self, at, address, change, total, device=1, tid=100):
        args = {"Total Allocated": total, "Bytes": change, "Addr": address, "Device Id": 0, "Device Type": device}
        self.event("cpu_instant_event", "[memory]", at, 0, args, tid=tid)["ph"] = "i"

    def text(self, **options):
        return json.dumps(self.header | {"traceEvents": self.events}, **options)

    def write(self, path):
        data = self.text().encode()
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
        return path

    def load(self, folder, **options):
        return ridgeline.load(self.write(folder / "trace.json"), **options)


def training(steps=4, slow=1.0, jitter=lambda step: 1.0, **header):
    """Steps of four blocks, each a matmul and an add. `slow` stretches the third block's kernels."""
    trace, at = Trace(**header), 0
    for step in range(steps):
        start = at
        for block in range(4):
            stretch = jitter(step) * (slow if block == 2 else 1)
            trace.module(f"Block_{block}", at, 40)
            trace.module(f"Linear_{block}", at + 1, 15)
            trace.mm(at + 2, time=200 * stretch)
            trace.run("aten::add", at + 20, [N, N], [N, N], "1", gpu_at=at + 12 + 200 * stretch, time=50 * stretch)
            at += 12 + 250 * stretch
        trace.module("Net_0", start, at - start)
        trace.step(step, start, at - start)
    return trace


def rows(profile, op):
    return [row for row in profile.rows if row.op == op]


def row(profile, op):
    (only,) = rows(profile, op)
    return only


def kinds(profile):
    return [finding.kind for finding in profile.findings]


def noted(profile, words):
    return any(words in note for note in profile.notes)
