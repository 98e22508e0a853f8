"""Times the unprofiled calls, and enough of them in a row to meet a step that is slow only now and then."""

import math
from collections.abc import Callable

from ridgeline import timing
from ridgeline.records import Samples
from ridgeline.roofline import usage
from ridgeline.timing.threads import Waits

CONSECUTIVE_CALLS, MAX_EXTRA_CALLS = 32, 2000
RUN_BUDGET_S = 3.0
GAUGE_EVERY_S = 0.4
ASK_EVERY_S = 1e-3  # a scheduler's time slice is longer, and asking after every tiny call would slow the next
MANY_FAULTS = 32
ENOUGH_STALLS, STALL_DOUBT = 16, 0.03  # or so short that they leave no more doubt than this in the mean


class _Disturbance:
    """What differs between runs of the same code: other programs on the cores, and the luck of the heap."""

    def __init__(self) -> None:
        self._waits, self._before = Waits(), timing.usage()

    def lost_s(self, time_s: float, best_s: float) -> float:
        """Of a call that has just taken `time_s`. Page faults that take more than a whole step are no bad luck."""
        if timing.clock() - self._before[0] < ASK_EVERY_S:
            return 0.0
        wait_s, now = min(time_s, max(self._waits.of_working_s(), default=0)), timing.usage()
        _, cpu_s, system_s, faults = (after - before for after, before in zip(now, self._before, strict=True))
        self._before = now
        faulting = min(1.0, system_s / cpu_s) if faults >= MANY_FAULTS and cpu_s else 0.0
        return round(wait_s + min(best_s, faulting * (time_s - wait_s)), 6)


class Sampler:
    def __init__(self, step: timing.Step, meter: usage.Meter) -> None:
        self._step, self._meter = step, meter
        self._times_s: list[float] = []
        self._disturbed_s: list[float] = []
        self._best_s = math.inf
        self.consecutive = 0  # the most calls that were timed with no other between them

    @property
    def samples(self) -> Samples:
        return Samples(self._times_s, self._disturbed_s if any(self._disturbed_s) else [])

    def block(self, *, budget_s: float, least: int = 1, most: int) -> Samples:
        first, disturbance = len(self._times_s), _Disturbance()
        with self._meter.running():
            start = timing.clock()
            for done in range(most):
                if done >= least and timing.clock() - start >= budget_s:
                    break
                self._times_s.append(time_s := timing.once(self._step))
                self._best_s = min(self._best_s, time_s)
                self._disturbed_s.append(disturbance.lost_s(time_s, self._best_s))
        self.consecutive = max(self.consecutive, len(self._times_s) - first)
        return Samples(self._times_s[first:])

    def run_on(self, read_gauges: Callable[[], None]) -> None:
        """Short blocks between profiled calls can fall in step with a slow call, and miss it every time."""
        first, deadline = len(self._times_s), timing.clock() + RUN_BUDGET_S
        least = 6 if self.samples.median_s < RUN_BUDGET_S else 3
        while (done := len(self._times_s) - first) < MAX_EXTRA_CALLS:
            self.consecutive = max(self.consecutive, done)
            is_short = self.consecutive < CONSECUTIVE_CALLS
            if not (is_short or self._has_few_stalls()) or (self.consecutive >= least and timing.clock() > deadline):
                break
            self.block(budget_s=GAUGE_EVERY_S, most=CONSECUTIVE_CALLS - done if is_short else MAX_EXTRA_CALLS // 4)
            read_gauges()

    def _has_few_stalls(self) -> bool:
        """Too few to say what they add to the mean. More calls will show them again, or as the machine's hiccups."""
        samples = self.samples.undisturbed()
        stalls_s = samples.stalls_s()
        return math.hypot(*stalls_s) > max(STALL_DOUBT * sum(samples.times_s), sum(stalls_s) / math.sqrt(ENOUGH_STALLS))
