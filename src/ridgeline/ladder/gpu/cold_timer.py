"""Times one call on a GPU as it would run in a model, where other work has been through the cache."""

import torch

from ridgeline import timing
from ridgeline.capture.internals.cuda import spin
from ridgeline.hardware.events import between, mark

EVICTIONS = 4  # times L2's size, since it doesn't evict strictly by age
MIN_EVICTED_BYTES = 2**26  # for a GPU that doesn't give its L2's size
LEAD_CYCLES = 2_000_000  # about a millisecond, in which the host queues the whole call


class ColdTimer:
    """Times a call whose data isn't in L2."""

    def __init__(self, device: str, l2_bytes: int) -> None:
        self._other_data = torch.zeros(max(EVICTIONS * l2_bytes, MIN_EVICTED_BYTES) // 4, device=device)

    def __call__(self, fn: timing.Step) -> float:
        self._other_data.sum()  # read, not written: dirty lines would be flushed on the call's time
        spin(LEAD_CYCLES)
        start = mark()
        fn()
        return between(start, mark())
