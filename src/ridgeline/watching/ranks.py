"""What the script's process knows of the other processes of its job."""

import os
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess

from torch import distributed

from ridgeline.watching.messages import Place


def has_group() -> bool:
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None


def keep_in_step() -> bool:
    """Whether other ranks may wait for this one at every step, so that all must pause and stop at the same one."""
    return (_variable("WORLD_SIZE") or 1) > 1


def place() -> Iterator[Place]:
    """If it is one of several."""
    rank, world = _variable("RANK"), _variable("WORLD_SIZE")
    if has_group() and rank is None:
        rank, world = distributed.get_rank(), distributed.get_world_size()
    if rank is not None and world and world > 1:
        is_bound = hasattr(os, "sched_getaffinity") and os.sched_getaffinity(0) != os.sched_getaffinity(os.getppid())
        yield Place(rank, world, 1 if is_bound else _variable("LOCAL_WORLD_SIZE"))


def before_processes(action: Callable[[], None]) -> None:
    """Those that multiprocessing starts, but for daemons, as a DataLoader's and a pool's workers are."""
    original = BaseProcess.start

    def start(self: BaseProcess) -> None:
        if not self.daemon:
            action()
        original(self)

    BaseProcess.start = start  # type: ignore[method-assign]
