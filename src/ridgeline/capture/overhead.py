"""What the profiler itself costs, so that it can be taken out of the times that it reports."""

from functools import cache
from typing import NamedTuple

import torch
from torch import nn

from ridgeline import timing
from ridgeline.capture.profiler import Capture
from ridgeline.cost.calls import Call

CALLS = 50
SAMPLES = 9


class Overhead(NamedTuple):
    event_s: float
    module_s: float

    def net_share(self, call: Call) -> float:
        """Of the call's time, without the profiler's, which is an average and so is never taken to be all of it."""
        time_s = call.host_s
        return max(1 - self._within_s(call) / time_s, 0.1) if time_s else 1.0

    def _within_s(self, call: Call) -> float:
        """An event's recording falls just outside its own span, and so inside its parent's."""
        return sum(
            self.event_s * len(event.allocations)
            + sum(self.event_s if child.module is None else self.module_s for child in event.children)
            for event in call.events()
        )


def _cost_per_event(fn: timing.Step, detailed: bool) -> float:
    def batch() -> None:
        for _ in range(CALLS):
            fn()

    def marked() -> None:
        with capture.step():
            batch()

    plain_s = timing.repeat(batch, budget_s=0, min_calls=SAMPLES).median_s
    capture = Capture(detailed=detailed, cuda=False)
    with capture.running():
        profiled_s = timing.repeat(marked, budget_s=0, min_calls=SAMPLES).median_s
    events = sum(len(event.children) + len(event.allocations) for event in capture.steps()[-1].walk())
    return max(0.0, profiled_s - plain_s) / max(1, events)


@cache
def measure_overhead(*, detailed: bool) -> Overhead:
    x, identity = torch.ones(2, 2, device="cpu"), nn.Identity()
    module_s = _cost_per_event(lambda: identity(x), detailed) if detailed else 0.0
    return Overhead(_cost_per_event(lambda: x.t() + x, detailed), module_s)
