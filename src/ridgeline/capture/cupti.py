"""Detaches NVIDIA's tracing library after a capture.

Left attached, it slows every later launch in the process, and a step made of small kernels by about a third.
"""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import psutil
import torch

from ridgeline import timing

SWITCH = "TEARDOWN_CUPTI"
FIRST_SAFE_CUDA = (12, 6)  # before it, attaching again crashes a process that has CUDA graphs
PATIENCE_S = 2.0


def detaches() -> bool:
    if SWITCH in os.environ:
        return os.environ[SWITCH] == "1"
    return tuple(map(int, (torch.version.cuda or "0").split(".")[:2])) >= FIRST_SAFE_CUDA


def _threads() -> set[int]:
    return {thread.id for thread in psutil.Process().threads()}


@contextmanager
def kineto_default(variable: str, value: str) -> Iterator[None]:
    """Kineto takes its settings only from the environment. The user's own value stands."""
    ours = variable not in os.environ
    os.environ.setdefault(variable, value)
    try:
        yield
    finally:
        if ours:
            del os.environ[variable]


def switched_on() -> AbstractContextManager[None]:
    """Kineto reads the switch as a session starts, as it ends, and once more after detaching.

    If it is off by then, Kineto attaches again at once, which is the way that crashes with CUDA graphs.
    """
    return kineto_default(SWITCH, "1") if detaches() else nullcontext()


@contextmanager
def detaching() -> Iterator[None]:
    """Goes around the end of a profiler session.

    Kineto leaves the job to a new thread, which waits for the next CUDA call. If that call came from the next
    session, it would end that session's tracing, so calls are made here until the thread has gone.
    """
    if not detaches():
        yield
        return
    before = _threads()
    with switched_on():
        try:
            yield
        finally:
            started, deadline = _threads() - before, timing.clock() + PATIENCE_S
            while started & _threads() and timing.clock() < deadline:
                torch.cuda.synchronize()
                time.sleep(0.001)
