"""Timing on a CUDA device. Its work is queued, so a host's clock would only time the queueing."""

import time
from typing import Any

import torch

from ridgeline import timing

EVICTIONS = 4  # times L2's size, since it doesn't evict strictly by age
MIN_EVICTED_BYTES = 2**26  # for a GPU that doesn't give its L2's size
LEAD_CYCLES = 2_000_000  # about a millisecond, in which the host queues the whole call
POLL_S = 0.001


def mark() -> Any:
    """The moment at which the current stream gets this far."""
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def between(start: Any, end: Any) -> float:
    """In seconds, once the later has passed."""
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def finishes_within(timeout_s: float) -> bool:
    """Whether all that is queued does."""
    end, deadline = mark(), timing.clock() + timeout_s
    while not end.query():
        if timing.clock() > deadline:
            return False
        time.sleep(POLL_S)
    return True


def has_crashed() -> bool:
    """After a kernel's fault, every CUDA call in the process fails."""
    try:
        mark().query()
    except RuntimeError:
        return True
    return False


class ColdTimer:
    """Times a call whose data isn't in L2."""

    def __init__(self, device: str, l2_bytes: int) -> None:
        self._other_data = torch.zeros(max(EVICTIONS * l2_bytes, MIN_EVICTED_BYTES) // 4, device=device)

    def __call__(self, fn: timing.Step) -> float:
        self._other_data.sum()  # read, not written: dirty lines would be flushed on the call's time
        torch.cuda._sleep(LEAD_CYCLES)
        start = mark()
        fn()
        return between(start, mark())
