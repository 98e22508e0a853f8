"""Calls the user's function: plainly, for its real time, and under the profiler, for its parts."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from typing import Any

import torch

from ridgeline import timing
from ridgeline.capture import threads
from ridgeline.capture.events import in_bulk
from ridgeline.capture.internals.cuda import has_context
from ridgeline.capture.internals.dispatcher import TorchDispatchMode
from ridgeline.capture.modules import reachable_modules
from ridgeline.capture.profiler import Capture, refuse_nesting
from ridgeline.capture.tracer import Tracer
from ridgeline.cost.calls import Call, find_calls
from ridgeline.errors import InputError
from ridgeline.hardware.library import synchronize
from ridgeline.records import Op


def check_callable(fn: object) -> None:
    if not callable(fn):
        raise InputError(
            f"Expected a function that takes no arguments, but got a {type(fn).__name__}. "
            "Wrap the call: lambda: model(x)."
        )


def drain() -> None:
    """Waits for every GPU that is in use."""
    if torch.cuda.is_initialized():
        for index in range(torch.cuda.device_count()):
            # Waiting for any other would make a context on it.
            if has_context(index):
                synchronize(f"cuda:{index}")
    elif torch.backends.mps.is_available():
        synchronize("mps")


def end_midway(session: ExitStack) -> None:
    """Ends a capture within the user's code, which may have a scope open."""
    drain()
    session.close()
    threads.end_scopes()


def calls_of(capture: Capture, step: Op) -> list[Call]:
    """Their events keep nothing of the capture, which can then be freed."""
    with in_bulk():
        calls = find_calls(step, capture.owners(), on_gpu=capture.devices[0].startswith("cuda"))
        described = {call.op for call in calls}
        for event in step.walk():
            if event.args is not None:
                event.args = tuple(event.args) if event in described else ()
    read = [t for call in calls if call.cost for t in call.cost.reads if t.identity and t.ndim and t.numel()]
    if read and not any(t.storage for t in read):
        raise InputError("These tensors are fake or meta, so their ops take no real time. Use ridgeline.count.")
    return calls


class Runner:
    def __init__(self, fn: timing.Step) -> None:
        check_callable(fn)
        refuse_nesting()
        self._fn = fn
        self.modules = reachable_modules(fn)
        self.unseen: set[str] = set()  # notes on threads that couldn't be captured
        self._waits_for: str | None = None

    def step(self) -> None:
        self._fn()
        drain()

    def wait_after_each_op(self, device: str, calls: Sequence[Call]) -> None:
        """For a device whose kernels the profiler can't time. A dispatch mode would undo compilation."""
        if not any(call.family == "compiled" for call in calls):
            self._waits_for = device

    def capture(
        self,
        *,
        detailed: bool,
        all_threads: bool = False,
        steps: int = 1,
        lead_in: bool = False,
        tracer: Tracer | None = None,
    ) -> Capture:
        capture = Capture(self.modules, detailed=detailed, all_threads=all_threads, tracer=tracer)
        with capture.running(), _Waiting(self._waits_for) if self._waits_for else nullcontext():
            if lead_in:  # starting the profiler leaves the caches cold and the worker threads asleep
                timing.repeat(self.step, budget_s=0.002, max_calls=20)
            for _ in range(steps):
                with capture.step():
                    self.step()
        if all_threads:
            self.unseen.update(capture.unseen())
        return capture


class _Waiting(TorchDispatchMode):
    def __init__(self, device: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device = device

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        synchronize(self._device)
        return result
