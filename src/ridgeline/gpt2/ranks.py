"""The processes that torchrun started, or this one alone."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, distributed

from ridgeline import store
from ridgeline.errors import InputError, first_line


class Ranks(NamedTuple):
    rank: int = 0
    size: int = 1
    here: int = 1  # those that share this machine

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def _together(self, collective: Callable[[], object]) -> None:
        try:
            if self.size > 1:
                collective()
        except RuntimeError as error:
            raise InputError(f"Another rank has stopped, and its own message says why. {first_line(error)}") from None

    def add_up(self, tensor: Tensor) -> None:
        self._together(lambda: distributed.all_reduce(tensor))

    def sums(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        self.add_up(together := torch.tensor(values, dtype=torch.float64))
        return together.tolist()

    def wait(self) -> None:
        self.sums(0)

    def follow_leader(self, tensor: Tensor) -> None:
        self._together(lambda: distributed.broadcast(tensor, 0))

    def agree(self, *facts: object) -> bool:
        mine = int(store.digest(*facts)[:8], 16)
        return not self.sums(self.sums(mine)[0] != mine * self.size)[0]


@contextmanager
def joined() -> Iterator[Ranks]:
    try:
        size = int(os.environ.get("WORLD_SIZE") or 1)
        here = int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
        if size > 1:
            if here == size:  # otherwise gloo listens on whatever the host's name resolves to
                os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
            distributed.init_process_group("gloo")
    except (ValueError, RuntimeError) as error:
        raise InputError(f"WORLD_SIZE is set, but the ranks can't meet: {first_line(error)}. Use torchrun.") from None
    if size <= 1:
        yield Ranks()
        return
    try:
        yield Ranks(distributed.get_rank(), size, max(1, here))
    finally:
        distributed.destroy_process_group()
