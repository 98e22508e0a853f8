"""Tells from a stack that a rank is in a collective. The backend's own threads do the work, and it only waits."""

import linecache
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from time import perf_counter
from types import CodeType
from typing import Any

from ridgeline.capture.internals import loops
from ridgeline.capture.stacks import Stack
from ridgeline.capture.tracks import Track
from ridgeline.watching import ranks
from ridgeline.watching.ledger import Turn
from ridgeline.watching.messages import IN_COLLECTIVE

MARK = compile("", f"<{IN_COLLECTIVE}>", "exec")  # as an innermost frame, it gives a site that library
FUNCTIONS = re.compile(
    r"/torch/(distributed/distributed_c10d\.py:|distributed/_functional_collectives\.py:wait_tensor"
    r"|nn/parallel/distributed\.py:_distributed_broadcast_coalesced)"
)
# A native call leaves no frame. The waits of threading and subprocess do, so their callers are never innermost.
NATIVE = re.compile(r"\.wait\(\)|\bwait_tensor\b")
PYTHON_WAITS = ("threading.py", "subprocess.py", "/multiprocessing/", "/torch/cuda/")
ENGINE = "_engine_run_backward"


@contextmanager
def timing_callbacks(outputs: Any, turn: Turn) -> Iterator[None]:
    """Goes around a backward pass. DDP waits for its gradients in one of the engine's last callbacks, in C++."""
    began_s: list[float] = []
    with loops.before_callbacks(outputs, lambda: began_s.append(perf_counter())):
        yield
    turn.callbacks += [(start_s, perf_counter()) for start_s in began_s[:1]]


@cache
def _is_collective(code: CodeType) -> bool:
    return bool(FUNCTIONS.search(f"{code.co_filename}:{code.co_name}"))


@cache
def _waits_at(path: str, line: int) -> bool:
    return not any(part in path for part in PYTHON_WAITS) and bool(NATIVE.search(linecache.getline(path, line)))


def _is_in_collective(stack: Stack) -> bool:
    while stack and stack[1].co_filename.endswith("/torch/_ops.py"):  # a call through torch.ops
        stack = stack[0]
    if stack and _waits_at(stack[1].co_filename, stack[2]):
        return True
    while stack and not _is_collective(stack[1]):
        stack = stack[0]
    return stack is not None


def mark(track: Track, turns: Iterable[Turn]) -> None:
    """Before the track is read."""
    if not (ranks.keep_in_step() or ranks.has_group()):  # which a script destroys before its last steps are read
        return
    stacks = track.stacks
    for start_s, end_s in (span for turn in turns for span in turn.callbacks):
        for at in range(bisect_left(track.times_s, start_s), min(len(stacks), bisect_right(track.times_s, end_s))):
            if (stack := stacks[at]) and stack[1].co_name == ENGINE:
                stacks[at] = stack, MARK, 0
    for at, stack in enumerate(stacks):
        if _is_in_collective(stack):
            stacks[at] = stack, MARK, 0
