"""Which objects some containers hold, in a form that is quick to compare with what they hold later."""

import ctypes
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

from torch import Tensor

from ridgeline.kernels import rungs

SOURCE = "replay/tables.c"
NEXT = ctypes.cast(ctypes.pythonapi.PyDict_Next, ctypes.c_void_p)


@cache
def _same_entries() -> Any:
    """It keeps the GIL, unlike a kernel."""
    types = rungs.function(SOURCE, "same_entries").parameters.values()
    return ctypes.PYFUNCTYPE(ctypes.c_int, *types)(rungs.address(SOURCE, "same_entries"))


class Snapshot:
    """It keeps what they held alive, or another object could take its address. But a dict's tensor may be freed."""

    def __init__(self, containers: Sequence[Any]) -> None:
        self._dicts = [each for each in containers if isinstance(each, dict)]
        self._others = [each for each in containers if not isinstance(each, dict)]
        self._contents = [list(each) for each in self._others]
        self._ids = self._other_ids()
        entries = chain.from_iterable(chain.from_iterable(map(dict.items, self._dicts)))
        self._kept = [each for each in entries if not isinstance(each, Tensor)]
        room = sum(2 * dict.__len__(each) + 1 for each in self._dicts)
        addresses = (ctypes.c_void_p * len(self._dicts))(*map(id, self._dicts))
        self._arguments = NEXT, addresses, len(addresses), (ctypes.c_void_p * room)(), room
        _same_entries()(*self._arguments, True)

    def _other_ids(self) -> list[list[int]]:
        return [list(map(id, each)) for each in self._others]

    def holds(self) -> bool:
        return bool(_same_entries()(*self._arguments, False)) and self._other_ids() == self._ids
