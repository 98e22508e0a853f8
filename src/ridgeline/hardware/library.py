"""Rates that torch itself achieves, on any device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from ridgeline import timing
from ridgeline.hardware.survey import MIB, ONEDNN, Trial, race, sweep_points
from ridgeline.records import SweepPoint

DTYPES = {
    "fp32": torch.float32,
    ONEDNN: torch.float32,
    "tf32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "int8": torch.int8,
    "fp8": torch.float8_e4m3fn,
    "fp64": torch.float64,
}
# From torch 2.9 on. The older switches then raise if the user has set this one.
HAS_FP32_PRECISION = hasattr(torch.backends, "fp32_precision")
QUEUED = 4  # calls that a GPU is given at once, so that launching and waiting are a small part of their time


def operator(name: str) -> Any:
    """By its name in torch's dispatcher, such as "aten::mm". None if this version or build lacks it."""
    namespace, _, short = name.partition("::")
    return getattr(getattr(torch.ops, namespace), short, None)


def synchronize(device: str) -> None:
    """Waits for the device's queue to drain, so that a clock on the host times the work."""
    if device.startswith("cuda"):
        torch.cuda.synchronize(device)
    elif device.startswith("mps"):
        torch.mps.synchronize()


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if threads == before:  # setting it at all changes how MKL picks its own count
        yield
        return
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def cuda_uses_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    return bool(matmul.fp32_precision == "tf32" if HAS_FP32_PRECISION else matmul.allow_tf32)


def set_tf32(device: str, *, on: bool) -> Callable[[], None]:
    """For float32 matmuls. Off, they round their inputs to nothing narrower. Returns what undoes it."""
    if not HAS_FP32_PRECISION:
        before = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high" if on else "highest")
        return partial(torch.set_float32_matmul_precision, before)
    backend = torch.backends.cuda.matmul if device.startswith("cuda") else torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, backend.fp32_precision = backend.fp32_precision, "tf32" if on else "ieee"
    return partial(setattr, backend, "fp32_precision", before)


@contextmanager
def exact_precision(dtype: str, device: str) -> Iterator[None]:
    """Shuts out whatever autocast or fp32 shortcut the caller has switched on."""
    undo = set_tf32(device, on=dtype == "tf32")
    try:
        with torch.autocast(torch.device(device).type, enabled=False), torch.no_grad():
            yield
    finally:
        undo()


def _finished(op: timing.Step, amount: int, device: str) -> Callable[[], int]:
    calls = 1 if device == "cpu" else QUEUED

    def run() -> int:
        for _ in range(calls):
            op()
        synchronize(device)
        return calls * amount

    return run


def _matmul(dtype: str, n: int, device: str) -> Callable[[], int]:
    source = device if device.startswith("cuda") else "cpu"
    generator = torch.Generator(source).manual_seed(0)  # leaves the user's random stream alone
    values = torch.randn(2, n, n, generator=generator, dtype=torch.float32, device=source)
    a, b = (values * 20 if dtype == "int8" else values).to(device, DTYPES[dtype])
    if dtype == ONEDNN:
        return _finished(partial(torch.nn.functional.linear, a.to_mkldnn(), b.to_mkldnn()), 2 * n**3, device)
    if dtype == "fp8":
        scale = torch.ones((), dtype=torch.float32, device=device)
        scaled = partial(operator("aten::_scaled_mm").default, a, b.T, scale, scale)
        return _finished(partial(scaled, out_dtype=torch.bfloat16, use_fast_accum=True), 2 * n**3, device)
    out = torch.empty(n, n, device=device, dtype=torch.int32 if dtype == "int8" else a.dtype)
    multiply = operator("aten::_int_mm").out if dtype == "int8" else torch.mm
    return _finished(lambda: multiply(a, b.T, out=out), 2 * n**3, device)


def matmul_rates(dtypes: Sequence[str], device: str, *, budget_s: float, max_side: int = 2048) -> dict[str, float]:
    """Best FLOP/s of a square matmul in each dtype that the device can run at all."""
    rates, long_s = {}, 0.008 * (1 if device == "cpu" else QUEUED)
    for dtype in dtypes:
        try:
            with exact_precision(dtype, device):
                # An emulated dtype can be 100x slower than a native one, so grow until a call is long enough.
                for n in (2**power for power in range(7, max_side.bit_length())):
                    run = _matmul(dtype, n, device)
                    flops = run()
                    if timing.repeat(run, budget_s=0, min_calls=2).best_s > long_s:
                        break
                rates[dtype] = flops / timing.repeat(run, budget_s=budget_s / len(dtypes), min_calls=2).best_s
        except (RuntimeError, TypeError):
            if dtype == "fp32":
                raise
    return rates


def function_rates(threads: int, *, budget_s: float) -> dict[str, float]:
    """On a CPU, with each thread's part in its L2."""
    x = torch.linspace(-2, 2, threads * 2**15, dtype=torch.float32, device="cpu")
    runs = {
        name: _finished(partial(getattr(torch, name), x, out=torch.empty_like(x)), len(x), "cpu")
        for name in ("exp", "tanh", "erf")
    }
    with exact_precision("fp32", "cpu"):
        rates = race({(name, 0): [Trial(run)] for name, run in runs.items()}, budget_s)
    return {name: rate for (name, _), rate in rates.items()}


def fill_rate(size: int, device: str, *, budget_s: float) -> float:
    data = torch.empty(size // 4, dtype=torch.float32, device=device)
    run = _finished(partial(data.fill_, 1.5), size, device)
    return run() / timing.repeat(run, budget_s=budget_s, min_calls=2).best_s


def sweep(sizes: Sequence[int], threads: int, device: str, *, budget_s: float) -> list[SweepPoint]:
    data = torch.ones(sizes[-1] // 4, dtype=torch.float32, device=device)
    events = {}
    for size in sizes:
        block = data[: size // 4]
        source, destination = block.chunk(2)
        # One call reads a small block many times over, or the call's own cost would hide the cache's speed.
        passes = max(1, 32 * MIB // size)
        repeated = block.view(threads, 1, -1).expand(-1, passes, -1) if passes > 1 else block
        for name, op, moved in (
            ("read", partial(repeated.sum, -1), size * passes),
            ("copy", partial(destination.copy_, source), size),
            ("update", block.neg_, 2 * size),
        ):
            run = _finished(op, moved, device)
            events[name, size] = [Trial(run, prepare=run)]
    return sweep_points(race(events, budget_s), sizes)
