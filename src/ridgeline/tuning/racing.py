"""Interleaved A/B timing, and the budget that it must fit."""

import math
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ridgeline import timing
from ridgeline.capture.runner import drain
from ridgeline.records import Samples
from ridgeline.records.tuning import Speedup, Verdict
from ridgeline.timing.comparison import Ratio, speedups
from ridgeline.tuning.variants import Variant

WORTHWHILE = 1.03
HOPELESS = 0.5  # a speed-up that needs no more rounds
BURST_S = 0.04
MIN_ROUNDS, MAX_ROUNDS = 6, 40


class OutOfTime(BaseException):
    """Not an Exception, which a compiler would catch."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Interrupts Python, but not an op that is running. It has no effect on Windows, or off the main thread."""
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise OutOfTime

    before, report = signal.signal(signal.SIGALRM, interrupt), sys.unraisablehook
    # A finaliser that it lands in swallows it, and Python would print the traceback.
    sys.unraisablehook = lambda swallowed: None if swallowed.exc_type is OutOfTime else report(swallowed)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-3), 1.0)  # again and again, in case it is swallowed
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        sys.unraisablehook = report


def speedup(ratios: list[float]) -> Speedup:
    found = Ratio.of_rounds(ratios)
    low, high = found.interval
    return Speedup(found.value, low, high, ratios)


def verdict(found: Speedup) -> Verdict:
    if len(found.ratios) > 1 and max(found.ratios) < HOPELESS:
        return "slower"
    said = Ratio.of_rounds(found.ratios).inverse().verdict(WORTHWHILE - 1, sought=WORTHWHILE**-2)
    return "no gain" if said == "unchanged" else said


def sample(variant: Variant, step_s: float) -> float:
    """A quick step is repeated, so that its data is back in cache after its rival's turn."""

    def call() -> None:
        variant.run()
        drain()

    with variant.applied():
        return timing.burst(call, budget_s=BURST_S) if step_s < 2 * BURST_S else timing.once(call)


def race(variants: Sequence[Variant], step_s: float, *, enough_s: float, max_s: float) -> list[Samples]:
    """Each one's times. It stops early once the answer is sharp, and goes past `enough_s` only while there is none."""
    start = timing.clock()

    def is_over(times: dict[int, Samples]) -> bool:
        last = speedup(speedups(times[0], times[len(variants) - 1]))
        done, said = len(last.ratios), verdict(last)
        is_sharp = last.low and last.high and last.high < 1.1 * last.low and done >= 2 * MIN_ROUNDS
        if said == "slower" or (is_sharp and said != "too noisy"):
            return True
        is_hopeful = said == "too noisy" and last.median >= WORTHWHILE
        allowed_s = math.inf if done < MIN_ROUNDS else enough_s * (3 if is_hopeful else 1)
        return (timing.clock() - start) * (done + 1) / done > min(max_s, allowed_s)

    timers = {at: partial(sample, variant, step_s) for at, variant in enumerate(variants)}
    return list(timing.take_turns(timers, rounds=MAX_ROUNDS, until=is_over).values())
