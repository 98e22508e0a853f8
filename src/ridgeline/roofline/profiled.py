"""Keeps of each profiled step only what the rows need. A capture takes kilobytes an event, and is dropped at once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ridgeline.capture.events import in_bulk
from ridgeline.capture.overhead import Overhead, measure_overhead
from ridgeline.capture.profiler import Capture
from ridgeline.capture.retiming import retime
from ridgeline.capture.runner import calls_of
from ridgeline.cost.calls import Call
from ridgeline.cost.rows import layer_key
from ridgeline.records import BETWEEN_OPS, Op
from ridgeline.roofline import device as on_device
from ridgeline.roofline.attribution import TimedStep

MAX_KEPT_EVENTS = 100_000  # of steps that differ, any of which might turn out to be the typical one


def host_times_s(calls: Sequence[Call]) -> list[float]:
    """Each call's part of the step. Ops that run at once, on several threads, share that stretch equally."""
    times_s = [call.host_s for call in calls]
    if not any(call.thread for call in calls):
        return times_s
    step = calls[0].own[0]
    spans = [(at, op) for at, call in enumerate(calls) for op in call.whole]
    clipped = [Op(op.name, op.start_s, min(op.end_s, step.end_s)) for _, op in spans if op.start_s < step.end_s]
    shares_s = iter(on_device.shares_s(clipped) if clipped else ())
    for at, op in spans:
        times_s[at] += (next(shares_s) if op.start_s < step.end_s else 0) - op.time_s
    # A thread that waits for another's op isn't between ops.
    gaps = {at for at, call in enumerate(calls) if call.name == BETWEEN_OPS}
    idle_s = max(0.0, step.time_s - sum(time_s for at, time_s in enumerate(times_s) if at not in gaps))
    scale = idle_s / (sum(times_s[at] for at in gaps) or 1)
    return [max(0.0, time_s * scale if at in gaps else time_s) for at, time_s in enumerate(times_s)]


def on_host(calls: list[Call], overhead: Overhead | None) -> TimedStep:
    raw_s = host_times_s(calls)
    if overhead is None:
        return TimedStep(calls, raw_s)
    return TimedStep(calls, [s * overhead.net_share(call) for call, s in zip(calls, raw_s, strict=True)], raw_s)


@dataclass
class ProfiledSteps:
    """`reference` is a step captured in detail, with its `calls`. Unless `detailed`, the others only time those."""

    reference: Op
    calls: list[Call]
    detailed: bool
    on_gpu: bool
    lost_kernels: int | None = None  # in each of the steps that are kept
    unlike: int = 0  # steps that ran other ops than the reference
    _on_host: list[TimedStep] = field(default_factory=list)
    _on_gpu: list[tuple[list[Call], float]] = field(default_factory=list)
    _kept_events: int = 0

    def add(self, capture: Capture, nearby_s: float) -> None:
        """`nearby_s` is the time of the plain calls in the same round."""
        if self.lost_kernels is None or capture.lost_kernels < self.lost_kernels:
            self.lost_kernels, self._on_gpu = capture.lost_kernels, []
        if capture.lost_kernels > self.lost_kernels:
            return
        with in_bulk():
            for step in capture.steps():
                if self.detailed:
                    self._keep(calls := calls_of(capture, step), nearby_s)
                    self.unlike += Counter(map(layer_key, calls)) != Counter(map(layer_key, self.calls))
                elif twins := retime(self.reference, step):
                    self._keep([call.timed_by(twins) for call in self.calls], nearby_s)
                else:
                    self.unlike += 1

    def _keep(self, calls: list[Call], nearby_s: float) -> None:
        if self.on_gpu:
            self._on_gpu.append((calls, nearby_s))
            return
        step = on_host(calls, measure_overhead(detailed=self.detailed))
        if not self.detailed:  # a light run has no allocations, so its times go with the calls that do have them
            step = step._replace(calls=self.calls)
        elif self._kept_events >= MAX_KEPT_EVENTS:
            step = step._replace(calls=[], keys=list(map(layer_key, calls)))
        else:
            self._kept_events += sum(len(call.events()) for call in calls)
        self._on_host.append(step)

    def gpu_calls(self) -> list[list[Call]]:
        return [calls for calls, _ in self._on_gpu] or [self.calls]

    def timed(self, wall_s: float) -> list[TimedStep]:
        """If no step was like the reference, its own times must do."""
        if self.on_gpu:
            steps = self._on_gpu or [(self.calls, wall_s)]
            return [on_device.timed_step(calls, wall_s, nearby_s) for calls, nearby_s in steps]
        return self._on_host or [on_host(self.calls, measure_overhead(detailed=True))]
