"""The most memory that a step holds at once, from the allocations that the profiler recorded."""

from collections.abc import Sequence

from ridgeline.cost.calls import Call


def peak_memory_bytes(calls: Sequence[Call], device: str) -> int:
    """Tensors that the step finds on the device, such as weights, plus the most that it has allocated at once."""
    blocks = sorted((a for c in calls for event in c.events() for a in event.allocations), key=lambda a: a.at_s)
    born_s: dict[int, float] = {}
    live: dict[int, int] = {}
    now = peak = 0
    for block in blocks:
        now -= live.pop(block.storage, 0)
        if block.bytes > 0:
            born_s.setdefault(block.storage, block.at_s)
            live[block.storage] = block.bytes
            now += block.bytes
            peak = max(peak, now)
    resident: dict[int, int] = {}
    for call in calls:
        for tensor in call.op.tensors():
            here = device.startswith(tensor.device_type or "")
            if here and tensor.storage and call.op.start_s < born_s.get(tensor.storage, float("inf")):
                resident[tensor.storage] = max(tensor.nbytes, resident.get(tensor.storage, 0))
    return peak + sum(resident.values())


def held_elsewhere_bytes(calls: Sequence[Call], parameters: set[int]) -> int | None:
    """What other Python threads add to the peak. Their allocations aren't recorded, so it is worked out from their ops.

    It is the `parameters` that only they read, by identity, and their largest op. None if one of them trains, since
    what it saves for its backward pass can't be seen.
    """
    working = [call for call in calls if call.cost and call.cost.bytes]
    forward = {call.thread for call in working if call.phase != "backward"} - {0}  # autograd's threads run no such op
    if any(call.thread in forward and call.phase == "backward" for call in working):
        return None
    theirs = [call.cost for call in working if call.cost and call.thread in forward]
    counted = {t.identity for call in working if call.thread not in forward for t in call.op.tensors()}
    read = {t.identity: t.nbytes for cost in theirs for t in cost.reads}
    weights = [nbytes for identity, nbytes in read.items() if identity in parameters and identity not in counted]
    passing = (sum(t.nbytes for t in (*cost.reads, *cost.writes) if t.identity not in parameters) for cost in theirs)
    return sum(weights) + max(passing, default=0)


def memory_note(elsewhere_bytes: int | None) -> str:
    if elsewhere_bytes is None:
        return "Peak memory is unknown: the step trains on another thread, whose allocations torch doesn't record."
    return "Of what other threads hold, peak memory has only their modules' weights and their largest op's tensors."
