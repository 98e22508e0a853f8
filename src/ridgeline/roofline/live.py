"""`ridgeline.profile` and `ridgeline.record`: run the code here, and set it against this machine."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ridgeline import timing, units
from ridgeline.errors import InputError
from ridgeline.hardware import interference
from ridgeline.hardware.gpu import measure_gpu
from ridgeline.hardware.library import synchronize
from ridgeline.hardware.machine import measure_cpu
from ridgeline.progress import stage
from ridgeline.records import Hardware, Profile, Samples
from ridgeline.roofline.assemble import assemble
from ridgeline.roofline.attribution import TimedStep, attribute, device_step
from ridgeline.roofline.residency import peak_memory_bytes
from ridgeline.roofline.usage import Meter
from ridgeline.trace.calls import Call, find_calls
from ridgeline.trace.capture import Capture, refuse_nesting
from ridgeline.trace.modules import reachable_modules
from ridgeline.trace.overhead import measure_overhead

LEAST_ROUNDS, MOST_ROUNDS = 3, 9
BUDGET_S = 5.0
BLOCK_S = 0.1  # of unprofiled calls in each round
NOISY = 0.15


def check_callable(fn: object) -> None:
    if not callable(fn):
        raise InputError(
            f"Expected a function that takes no arguments, but got a {type(fn).__name__}. "
            "Wrap the call: lambda: model(x)."
        )


def profile(fn: timing.Step, *, name: str | None = None) -> Profile:
    """Warms `fn` up, times it, and sets each of its ops against this machine's ceilings.

    `fn` takes no arguments and is called many times. `name` is the report's title.
    """
    check_callable(fn)
    refuse_nesting()
    modules = reachable_modules(fn)

    def step() -> None:
        fn()
        _drain()

    def captured(*, lead_in: bool, serialise: bool = False) -> Capture:
        capture = Capture(modules)
        with capture.running(), _Serialised(device) if serialise else nullcontext():
            if lead_in:  # starting the profiler leaves the caches cold and the worker threads asleep
                timing.repeat(step, budget_s=0.002, most=20)
            with capture.step():
                step()
        return capture

    stage("Warming up")
    step()
    first = captured(lead_in=False)
    device = first.device
    calls = _calls(first)
    hardware = _hardware(device)
    # MPS reports no device times, so each op is made to wait for its own work. Compiled code can't be.
    serialise = device == "mps" and not any(call.family == "compiled" for call in calls)
    measure_overhead()
    step_s = timing.warm_up(step)

    # Plain and profiled calls alternate, so that both see the same drift in the machine's speed.
    rounds = max(LEAST_ROUNDS, min(MOST_ROUNDS, int(BUDGET_S / (2 * step_s))))
    times_s: list[float] = []
    captures, meter, watch = [], Meter(), interference.Watch()
    for done in range(rounds):
        stage(f"Timing, round {done + 1} of {rounds}")
        with meter.running():
            times_s += timing.repeat(step, budget_s=BLOCK_S, most=200).times_s
        captures.append(captured(lead_in=step_s < BLOCK_S, serialise=serialise))
    notes = []
    if watch.busy(torch.get_num_threads()):
        notes.append("Other programs were using the cores during this run, so its times may be too high.")
    if device == "mps":
        notes.append("MPS reports no kernel times, so the rows are estimated from the host's clock.")
    return _finish(name or _name(fn), captures, Samples(times_s), meter, hardware, notes)


class Run:
    """What `ridgeline.record` yields."""

    def __init__(self) -> None:
        self._profile: Profile | None = None

    @property
    def profile(self) -> Profile:
        if self._profile is None:
            raise InputError("run.profile is ready only after the `with` block has ended without an error.")
        return self._profile


@contextmanager
def _recording(name: str) -> Iterator[Run]:
    run, capture, meter = Run(), Capture(), Meter()
    with capture.running(), meter.running(), capture.step():
        start = timing.clock()
        yield run
        _drain()
        wall_s = timing.clock() - start
    note = "Recorded once, with no warm-up: the times include first-call costs and the profiler's own."
    run._profile = _finish(name, [capture], Samples([wall_s]), meter, _hardware(capture.device), [note])


def record(*, name: str = "recorded block") -> AbstractContextManager[Run]:
    """Profiles a block of code that must run only once. Afterwards, `run.profile` has the result."""
    return _recording(name)


class _Serialised(TorchDispatchMode):
    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        synchronize(self._device)
        return result


def _drain() -> None:
    if torch.cuda.is_initialized():
        synchronize("cuda")
    elif torch.backends.mps.is_available():
        synchronize("mps")


def _name(fn: timing.Step) -> str:
    name = getattr(fn, "__name__", type(fn).__name__)
    modules = reachable_modules(fn)
    return type(modules[0]).__name__ if modules and name in ("<lambda>", "partial") else name.strip("<>")


def _hardware(device: str) -> Hardware:
    return measure_cpu(torch.get_num_threads()) if device == "cpu" else measure_gpu(device)


def _calls(capture: Capture) -> list[Call]:
    calls = find_calls(capture.steps()[0], capture.owners())
    read = [t for call in calls if call.cost for t in call.cost.reads if t.identity and t.ndim and t.numel()]
    if read and not any(t.storage for t in read):
        raise InputError("These tensors are fake or meta, so their ops take no real time. Use ridgeline.count.")
    return calls


def _finish(
    name: str, captures: Sequence[Capture], samples: Samples, meter: Meter, hardware: Hardware, notes: list[str]
) -> Profile:
    stage("Costing the ops")
    on_cuda, overhead = captures[0].device.startswith("cuda"), measure_overhead()
    every = [_calls(capture) for capture in captures]
    steps = [
        device_step(calls, samples.median_s)
        if on_cuda
        else TimedStep(calls, [_without(overhead.within(call), call.host_s) for call in calls])
        for calls in every
    ]
    scored, layer_samples, varies = attribute(steps, hardware, samples.median_s)
    if varies:
        notes.append("The ops or their shapes differ from call to call. The rows describe one typical call.")
    if (samples.spread or 0) > NOISY:
        notes.append(
            f"The timings are noisy: their middle half spans {units.percent(samples.spread)} of the median."
        )
    usage = meter.usage(len(samples.times_s), torch.get_num_threads())
    result = assemble(name, scored, layer_samples, samples, hardware, usage=usage, notes=notes)
    result.peak_memory_bytes = peak_memory_bytes(every[-1])
    if on_cuda:
        result.kernel_s = sum(item.time_s for item in scored[:-1])
    return result


def _without(overhead_s: float, time_s: float) -> float:
    """The overhead is an average over kinds of event, so it is never trusted to be nearly all of a time."""
    return max(time_s - overhead_s, 0.1 * time_s)
