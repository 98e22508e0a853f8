"""The one stopwatch. `comparison` says what its timings show."""

import math
import os
import sys
import time
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import TypeVar

from ridgeline.records import Samples

Step = Callable[[], object]
K = TypeVar("K", bound=Hashable)

NAP_S = 0.012  # longer than a scheduler tick, at which other threads' time is counted

clock: Callable[[], float] = time.perf_counter


def usage() -> tuple[float, float, float, float]:
    """The clock, this process's CPU time, the system's part of it, and its page faults."""
    if sys.platform == "win32":
        return clock(), time.process_time(), os.times().system, 0
    import resource

    used = resource.getrusage(resource.RUSAGE_SELF)
    return clock(), time.process_time(), used.ru_stime, used.ru_minflt


def once(fn: Step) -> float:
    start = clock()
    fn()
    return clock() - start


def rate(job: Callable[[], int]) -> float:
    """A second's worth of whatever `job` counts and returns."""
    start = clock()
    done = job()
    return done / (clock() - start)


def repeat(fn: Step, *, budget_s: float, min_calls: int = 1, max_calls: int = 1000) -> Samples:
    """Times single calls until the budget is spent."""
    times_s: list[float] = []
    deadline = clock() + budget_s
    while len(times_s) < min_calls or (len(times_s) < max_calls and clock() < deadline):
        times_s.append(once(fn))
    return Samples(times_s)


def warm_up(fn: Step, *, budget_s: float = 0.3) -> float:
    """Calls `fn` until it stops getting faster, and returns the last call's time.

    Allocators, lazily built kernels and compilers each take a call or two to settle.
    """
    previous_s, last_s = math.inf, repeat(fn, budget_s=budget_s).times_s[-1]
    for _ in range(5):
        if last_s > 0.8 * previous_s:
            break
        previous_s, last_s = last_s, once(fn)
    return last_s


def burst(fn: Step, *, budget_s: float, prepare: Step = lambda: None) -> float:
    """The median of calls made back to back, once their own data is in cache and their threads are awake.

    `prepare` runs before each call, untimed. The cores are idle again when this returns.
    """

    def call() -> float:
        prepare()
        return once(fn)

    deadline = clock() + budget_s
    times_s = [call(), call()]
    while clock() < deadline:
        times_s.append(call())
    settle()
    return Samples(times_s[max(1, len(times_s) // 4) :]).median_s


def settle() -> None:
    """Waits for this process's worker threads to sleep. OpenBLAS's spin for a tenth of a second after a call."""
    for _ in range(40):
        used_s = time.process_time()
        time.sleep(NAP_S)
        if time.process_time() - used_s < NAP_S / 4:
            return


def interleave(contenders: Mapping[K, Step], *, rounds: int) -> dict[K, Samples]:
    """Times each contender once a round, so that drift in the machine's speed hits all alike.

    The order rotates, so that none always inherits the same neighbour's cache.
    """
    return take_turns({name: partial(once, fn) for name, fn in contenders.items()}, rounds=rounds)


def take_turns(
    timers: Mapping[K, Callable[[], float]], *, rounds: int, until: Callable[[dict[K, Samples]], bool] = lambda _: False
) -> dict[K, Samples]:
    """As `interleave`, for contenders that return their own seconds. `until` is asked after each round."""
    names, found = list(timers), {name: Samples([]) for name in timers}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            found[name].times_s.append(timers[name]())
        if until(found):
            break
    return found
