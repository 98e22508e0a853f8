"""A stretch of steps that run as they would without us, with only the sampler beside them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from time import perf_counter

from ridgeline import timing
from ridgeline.capture.sampler import StackSampler
from ridgeline.capture.stacks import Locator
from ridgeline.timing.threads import Waits
from ridgeline.watching import waits
from ridgeline.watching.device_clock import DeviceClock
from ridgeline.watching.ledger import Turn
from ridgeline.watching.messages import PlainStep, Step

OBJECTS_A_STEP = 14  # that are kept here, and that the garbage collector counts
# Enough once there are this many steps and this many seconds of them.
ENOUGH = ((2000, 0.5), (30, 3.0), (8, 20.0), (3, 60.0))


class Timed:
    def __init__(self, locator: Locator, is_scripts_time: Callable[[], bool], device: str, *, is_late: bool) -> None:
        self.steps, self.time_s = 0, 0.0
        self._locator, self._is_late = locator, is_late
        self._sampler, self._running = StackSampler(is_scripts_time), ExitStack()
        self._running.enter_context(self._sampler.running())
        self._pending: list[tuple[Turn, Step, tuple[float, float, float]]] = []
        self._before, self._is_over = timing.usage(), False
        self._samples = 0  # by the end of the last step. A later one may show what came after the loop
        self._clock = DeviceClock(device) if device.startswith("cuda") else None
        self._waits, self.taken_s = Waits(), perf_counter()

    def add(self, turn: Turn, step: Step) -> None:
        _, cpu_s, system_s, faults = (now - then for now, then in zip(timing.usage(), self._before, strict=True))
        self._pending.append((turn, step, (cpu_s, system_s, faults)))
        self._before, self._samples = timing.usage(), self._sampler.count
        if self._clock:
            self._clock.end_step()
        if not step.is_prefill:
            self.steps, self.time_s = self.steps + 1, self.time_s + step.time_s

    def restart_meter(self) -> None:
        self._before = timing.usage()
        if self._clock:
            self._clock.restart()

    def has_enough(self) -> bool:
        return any(self.steps >= steps and self.time_s >= time_s for steps, time_s in ENOUGH)

    def stop(self) -> None:
        self._is_over = True
        self._running.close()

    def take(self) -> Iterator[PlainStep]:
        track, pending, self._pending = self._sampler.take(self._samples), self._pending, []
        waits_s = tuple(each_s / max(1, len(pending)) for each_s in self._waits.of_working_s())
        waits.mark(track, (turn for turn, *_ in pending))
        ours, steps = self._sampler.own_collections(track, OBJECTS_A_STEP * len(pending)), []
        for turn, step, usage in pending:
            if collections := [span for span in ours if step.span[0] <= span[0] < step.span[1]]:
                turn.pauses += collections
                step = step._replace(time_s=turn.step().time_s)
            spent = track.spent(step.span, turn.apart(), self._locator)
            steps.append(PlainStep(step, spent, usage, self._is_late, waits_s))
        yield from self._clock.retimed(steps, waits=self._is_over) if self._clock else steps
        self._waits, self.taken_s = Waits(), perf_counter()
