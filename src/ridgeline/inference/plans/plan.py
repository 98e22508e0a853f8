"""A plan: one form of call, ready to be replayed at any sizes that meet its conditions."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeline.inference.graphs.calls import leaves, mapped
from ridgeline.inference.graphs.structures import Flat, Outcome
from ridgeline.inference.plans import caches
from ridgeline.kernels import huge_pages, rungs

REPLAY = "replay/plan.c", "replay"
NO_MEMORY, BAD_INDEX, OTHER_BRANCH = 1, 2, 3  # as in include/steps.h
WORK_FOR_A_TEAM = 2**19  # multiply-adds. Less is over before a second thread has started
SPARE_ARENA_BYTES = 2**26


class Stopped(Exception):
    """The replay has changed nothing, and the call must be made another way."""


class OtherBranch(Stopped):
    pass


class OtherShape(Stopped):
    pass


class Sizes(NamedTuple):
    formulas: list[int]
    slots: list[int]  # where each starts, and then where the last ends
    tuples: list[Any]  # the shapes and strides that Python needs
    work: int


class Placed(NamedTuple):
    """A tensor in the arena. Its shape and strides are among a call's tuples."""

    slot: int
    shape: int
    strides: int
    dtype: torch.dtype

    def tensor(self, arena: Tensor, sizes: Sizes) -> Tensor:
        start = arena.storage_offset() + sizes.slots[self.slot]
        return arena.view(self.dtype).as_strided(
            sizes.tuples[self.shape], sizes.tuples[self.strides], start // self.dtype.itemsize
        )


class Computed(NamedTuple):
    at: int  # among the tuples


class Given(NamedTuple):
    at: int  # among the call's tensors


class InTorch(NamedTuple):
    name: str
    function: Any
    arguments: Any
    results: list[Placed]
    writes: bool

    def run(self, arena: Tensor, sizes: Sizes, tensors: list[Tensor]) -> None:
        def filled(each: Any) -> Any:
            if type(each) is Placed:
                return each.tensor(arena, sizes)
            return (
                sizes.tuples[each.at] if type(each) is Computed else tensors[each.at] if type(each) is Given else each
            )

        args, kwargs = mapped(filled, self.arguments)
        try:
            result = self.function(*args, **kwargs)
        except Exception as error:  # the model's own code may have been ready for it
            raise Stopped from error
        found = leaves(args[0] if self.writes else result)
        if [(t.shape, t.dtype) for t in found] != [(sizes.tuples[each.shape], each.dtype) for each in self.results]:
            raise OtherShape(self.name)
        for place, t in zip(self.results, found, strict=True):
            place.tensor(arena, sizes).copy_(t)


class Arena(threading.local):
    """A thread's working memory, which all the plans of one forward share."""

    memory: Tensor | None = None

    def of_at_least(self, nbytes: int) -> Tensor:
        held = -1 if self.memory is None else len(self.memory)
        if self.memory is None or not nbytes <= held <= max(SPARE_ARENA_BYTES, 4 * nbytes):
            self.memory = None
            with torch.inference_mode(False):
                self.memory = huge_pages.zeros(((nbytes + nbytes // 8 + 127) // 64 * 64,), torch.uint8)
        return self.memory


@dataclass(eq=False)
class Plan:
    description: str
    sizes: Callable[[list[int]], Sizes | None]  # from the call's numbers. None if they break a condition
    numbers: np.ndarray[Any, np.dtype[np.int64]]
    parts: list[Any]  # arrays of encoded steps, and between them what torch runs
    read_inputs: list[int]
    outputs: list[tuple[int, int, Any]]  # shape, strides, and a dtype or else the cache that it extends
    leaves: list[Callable[[list[Tensor], list[Tensor], list[Any]], Any]]  # from the inputs, the outputs and the tuples
    outcome: Outcome
    constants: list[Tensor]
    kernels: Counter[tuple[str, str]]
    is_rigid: bool
    calls: int = 0
    used_at: float = 0.0
    native_s: float = 0.0
    torch_s: Counter[str] = field(default_factory=Counter)

    def run(self, call: Flat, sizes: Sizes, arena: Arena) -> list[Any]:
        """Gives the leaves of its outcome."""
        tensors, tuples = call.tensors, sizes.tuples
        inputs = [tensors[at].contiguous() for at in self.read_inputs]
        outputs = [
            caches.extended(tensors[how], tuples[shape], tuples[strides])
            if type(how) is int
            else torch.empty_strided(tuples[shape], tuples[strides], dtype=how, device="cpu")
            for shape, strides, how in self.outputs
        ]
        memory = arena.of_at_least(sizes.slots[-1])
        start, numbers = memory.data_ptr(), self.numbers.copy()
        changing = [*map(Tensor.data_ptr, inputs + outputs), *[start + at for at in sizes.slots[:-1]], *sizes.formulas]
        numbers[: len(changing)] = changing
        replay, threads = rungs.function(*REPLAY), torch.get_num_threads() if sizes.work >= WORK_FOR_A_TEAM else 1
        for part in self.parts:
            began = time.perf_counter()
            if type(part) is InTorch:
                part.run(memory, sizes, tensors)
                self.torch_s[part.name] += time.perf_counter() - began  # type: ignore[assignment]
            elif status := replay(part.ctypes.data, len(part), numbers.ctypes.data, threads):
                rungs.check_status(status == NO_MEMORY)
                raise OtherBranch if status == OTHER_BRANCH else Stopped
            else:
                self.native_s += time.perf_counter() - began
        self.calls, self.used_at = self.calls + 1, time.perf_counter()
        return [make(tensors, outputs, tuples) for make in self.leaves]
