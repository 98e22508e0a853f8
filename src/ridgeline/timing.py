"""The one stopwatch."""

import math
import time
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

from ridgeline.records import Samples

Step = Callable[[], object]
K = TypeVar("K", bound=Hashable)

clock: Callable[[], float] = time.perf_counter


def once(fn: Step) -> float:
    start = clock()
    fn()
    return clock() - start


def rate(job: Callable[[], int]) -> float:
    """A second's worth of whatever `job` counts and returns."""
    start = clock()
    done = job()
    return done / (clock() - start)


def repeat(fn: Step, *, budget_s: float, least: int = 1, most: int = 1000) -> Samples:
    """Times single calls until the budget is spent."""
    times_s: list[float] = []
    deadline = clock() + budget_s
    while len(times_s) < least or (len(times_s) < most and clock() < deadline):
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


def interleave(contenders: Mapping[K, Step], *, rounds: int) -> dict[K, Samples]:
    """Times each contender once a round, so that drift in the machine's speed hits all alike.

    The order rotates, so that none always inherits the same neighbour's cache.
    """
    names = list(contenders)
    times_s: dict[K, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            times_s[name].append(once(contenders[name]))
    return {name: Samples(times) for name, times in times_s.items()}
