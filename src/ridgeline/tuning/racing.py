"""Interleaved A/B timing, and the budget that it must fit."""

import math
import signal
import statistics
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ridgeline import timing
from ridgeline.capture.runner import drain
from ridgeline.records.tuning import Speedup, Verdict
from ridgeline.tuning.variants import Variant

WORTHWHILE = 1.03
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


def speedup(before_s: Sequence[float], after_s: Sequence[float]) -> Speedup:
    return summary([a / b for a, b in zip(before_s, after_s, strict=True)])


def summary(ratios: list[float]) -> Speedup:
    """The interval is the sign test's, which assumes nothing about the noise."""
    ranked, n = sorted(ratios), len(ratios)
    trims = [k for k in range(n // 2) if sum(math.comb(n, i) for i in range(k + 1)) <= 0.025 * 2**n]
    low, high = (ranked[trims[-1]], ranked[-1 - trims[-1]]) if trims else (None, None)
    return Speedup(statistics.median(ratios), low, high, ratios)


def verdict(found: Speedup) -> Verdict:
    if found.low is None or found.high is None:
        return "slower" if len(found.ratios) > 1 and max(found.ratios) < 0.5 else "too noisy"
    if found.low > 1 and found.median >= WORTHWHILE:
        return "faster"
    if found.high < 1 and found.median <= 1 / WORTHWHILE:
        return "slower"
    return "no gain" if found.high < WORTHWHILE**2 else "too noisy"


def sample(variant: Variant, step_s: float) -> float:
    """A quick step is repeated, so that its data is back in cache after its rival's turn."""

    def call() -> None:
        variant.run()
        drain()

    with variant.applied():
        return timing.burst(call, budget_s=BURST_S) if step_s < 2 * BURST_S else timing.once(call)


def race(variants: Sequence[Variant], step_s: float, *, enough_s: float, most_s: float) -> list[list[float]]:
    """Each one's times. It stops early once the answer is sharp, and goes past `enough_s` only while there is none."""
    start, times_s = timing.clock(), [list[float]() for _ in variants]
    for done in range(1, MAX_ROUNDS + 1):
        for at in range(len(variants)):
            turn = (at + done) % len(variants)
            times_s[turn].append(sample(variants[turn], step_s))
        last = speedup(times_s[0], times_s[-1])
        sharp = last.low and last.high and last.high < 1.1 * last.low and done >= 2 * MIN_ROUNDS
        next_s = (timing.clock() - start) * (done + 1) / done
        if verdict(last) == "slower" or (sharp and verdict(last) != "too noisy"):
            break
        hopeful = verdict(last) == "too noisy" and last.median >= WORTHWHILE
        if next_s > min(most_s, math.inf if done < MIN_ROUNDS else enough_s * (3 if hopeful else 1)):
            break
    return times_s
