"""Timing on a CUDA device. Its work is queued, so a host's clock would only time the queueing."""

import time
from typing import Any

import torch

from ridgeline import timing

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
