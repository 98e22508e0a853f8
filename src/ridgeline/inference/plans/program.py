"""Steps as they are written down, put into phases, given room in the arena, and encoded for replay/plan.c.

The steps of a phase don't depend on each other, so threads flow from one into the next and meet only between phases.
That is how a layer's query, key and value projections run as one.
"""

import struct
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ridgeline.inference.graphs.sizes import Dim, Size, formula, now
from ridgeline.inference.plans.views import Buffer, View
from ridgeline.kernels import rungs, steps

EARLY_BYTES = 2**15
ALIGNMENT = 64
Kernel = tuple[str, str]  # a source, and a function in it


class Step(NamedTuple):
    phase: int
    kernel: Kernel | None  # None if torch runs it
    arguments: Any


class Program:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.work: Dim = 0  # roughly, in multiply-adds
        self._buffers: dict[Buffer, None] = {}
        self._phase = 0
        self._in_torch = {-1}

    def add(
        self,
        kernel: Kernel | None,
        arguments: Any,
        reads: Iterable[View],
        writes: Sequence[View],
        *,
        apart: bool = False,
    ) -> None:
        """`apart` says that it writes nothing that earlier steps wrote, though into the same buffer."""
        read, written = ([view.buffer for view in views if view.buffer] for views in (reads, writes))
        phase = max((each.written + 1 for each in (read if apart else read + written)), default=0)
        is_small = all(type(each.nbytes) is int and each.nbytes <= EARLY_BYTES and not each.home for each in written)
        is_early = bool(kernel and written and is_small and not apart) and all(each.is_early for each in read)
        is_early = is_early and all(each.first < 0 for each in written)
        if kernel is None:
            phase = max((step.phase for step in self.steps), default=-1) + 1
            self._in_torch.add(phase)
        elif not is_early:
            phase = max(phase, self._phase)
        while kernel and phase in self._in_torch:
            phase += 1
        self._phase = self._phase if is_early else phase
        for each in written:
            each.written, each.is_early = max(each.written, phase), is_early
        for each in read + written:
            each.first, each.last = phase if each.first < 0 else min(each.first, phase), max(each.last, phase)
            self._buffers[each] = None
        self.steps.append(Step(phase, kernel, arguments))

    def slots(self) -> list[list[Dim]]:
        """Gives each buffer a slot of the arena, which it shares with others that are never alive with it.

        Returns the sizes that each slot must hold.
        """
        slots: list[dict[str, Dim]] = []
        free_from: list[int] = []
        for buffer in sorted((each for each in self._buffers if not each.home), key=lambda each: each.first):
            size, name = now(buffer.nbytes), formula(buffer.nbytes)
            free = [slot for slot, phase in enumerate(free_from) if phase <= buffer.first]
            fits = {slot: (name not in slots[slot], abs(max(map(now, slots[slot].values())) - size)) for slot in free}
            buffer.slot = min(fits, key=fits.__getitem__, default=len(slots))
            if buffer.slot == len(slots):
                slots.append({})
                free_from.append(0)
            slots[buffer.slot][name], free_from[buffer.slot] = buffer.nbytes, buffer.last + 1
        return [list(sizes.values()) for sizes in slots]

    def kernels(self) -> Counter[Kernel]:
        return Counter(step.kernel for step in self.steps if step.kernel)


class Table:
    """The numbers that encoded steps refer to: the inputs' and outputs' addresses, the slots', and then the rest."""

    def __init__(self, inputs: list[int], outputs: int, slots: int) -> None:
        kinds = {"input": inputs, "output": range(outputs), "slot": range(slots)}
        homes = [(kind, number) for kind, numbers in kinds.items() for number in numbers]
        self._homes, self.first_formula = {home: at for at, home in enumerate(homes)}, len(homes)
        self.formulas: dict[str, int] = {}
        self._constants: dict[int, int] = {}

    def _place(self, value: Dim) -> int:
        """Constants count down from the table's end."""
        if type(value) is Size:
            return self.formulas.setdefault(value.formula, self.first_formula + len(self.formulas))
        return self._constants.setdefault(int(value), -1 - len(self._constants))

    def _word(self, value: Any, is_double: bool) -> tuple[int, int]:
        if type(value) is not View:
            return self._place(struct.unpack("q", struct.pack("d", value))[0] if is_double else value), self._place(0)
        if value.buffer is None:
            return self._word(value.offset, False)
        kind, number = value.buffer.home or ("slot", value.buffer.slot)
        base = self._place(number) if kind == "address" else self._homes[kind, number]
        return base, self._place(value.offset * value.dtype.itemsize)

    def encode(self, listed: Sequence[Step]) -> list[int]:
        code, phase, zero = list[int](), None, self._place(0)
        for step in listed:
            assert step.kernel
            fields, count = steps.signature(*step.kernel)
            words = [zero] * (2 * count)
            for name, given in step.arguments.items():
                at, room, is_double = fields[name]
                values = given if type(given) in (list, tuple) else [given]
                assert len(values) <= room
                for place, value in enumerate(values, at):
                    if value is not None and (type(value) is not int or value):
                        words[2 * place : 2 * place + 2] = self._word(value, is_double)
            code += self._place(rungs.address(*step.kernel)), phase not in (None, step.phase), count, *words
            phase = step.phase
        return code

    def finished(self, code: list[int]) -> np.ndarray[Any, np.dtype[np.int32]]:
        """Once all steps are encoded."""
        array = np.array(code, np.int32)
        return np.where(array < 0, array + len(self.numbers()), array).astype(np.int32)

    def numbers(self) -> np.ndarray[Any, np.dtype[np.int64]]:
        return np.array([0] * (self.first_formula + len(self.formulas)) + list(self._constants)[::-1], np.int64)
