"""Compares peak memory, which has no noise to speak of."""

from ridgeline.diffing.pairing import is_gpu
from ridgeline.records import Profile
from ridgeline.records.diff import Memory

MIN_GROWTH_BYTES = 2**20  # a library's workspace comes and goes by less


def compare(old: Profile, new: Profile, threshold: float | None) -> Memory | None:
    """A threshold of None asks only for the figures."""
    before, after = old.peak_memory_bytes, new.peak_memory_bytes
    if before is None or after is None:
        return None
    if not is_alike(old, new):
        threshold = None
    exceeded = threshold is not None and after - before > max(threshold * before, MIN_GROWTH_BYTES)
    return Memory(old_bytes=before, new_bytes=after, threshold=threshold, exceeded=exceeded)


def is_alike(old: Profile, new: Profile) -> bool:
    """A trace has its allocator's total, and a live run the tensors that its step touches on its device."""
    return (old.is_trace, is_gpu(old)) == (new.is_trace, is_gpu(new))
