"""Whether a model is still as it was when its plans were made."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import starmap
from operator import attrgetter, getitem, is_
from typing import Any, NamedTuple

from torch import Tensor, nn

from ridgeline.errors import first_line
from ridgeline.inference.graphs.reach import MISSING, Reach
from ridgeline.inference.graphs.snapshots import Snapshot
from ridgeline.inference.graphs.structures import Uncapturable
from ridgeline.inference.packed_weight import PackedWeight

Slot = tuple[Any, Any]  # a table, and a tensor's key in it
PLACE: tuple[Any, ...] = Tensor.data_ptr, Tensor.stride, attrgetter("shape", "dtype"), Tensor.is_neg


class _Held(NamedTuple):
    """It is replaced whole, so threads need no lock."""

    slots: dict[int, Slot]
    plain: list[Slot]
    packed: list[Slot]
    loans: list[dict[str, Any]]
    places: list[list[Any]]


class State:
    def __init__(self, root: nn.Module, argument_classes: Iterable[type]) -> None:
        self.obstacle: str | None = None
        self.reach = reach = Reach()
        try:
            reach.explore(root, argument_classes)
        except Uncapturable as reason:
            self.obstacle = str(reason)
        except Exception as error:  # an attribute may be anything
            self.obstacle = f"its attributes can't be followed ({first_line(error)})"
        self._snapshot = Snapshot([*reach.tables, *(vars(kind).values() for kind in reach.classes)])
        self._lengths, self._held = list(map(len, reach.large)), _Held({}, [], [], [], [])

    def tensors(self) -> list[Tensor]:
        return list(starmap(getitem, self.reach.slots.values()))

    def hold(self, tensors: list[Tensor]) -> None:
        """A plan has their addresses."""
        parts = [part for t in tensors if isinstance(t, PackedWeight) for part in (t._panels, t.scales)]
        slots = self._held.slots | {
            id(t): self.reach.slots[id(t)] for t in tensors + parts if id(t) in self.reach.slots
        }
        packed = [slot for slot in slots.values() if isinstance(getitem(*slot), PackedWeight)]
        plain = [slot for slot in slots.values() if not isinstance(getitem(*slot), PackedWeight)]
        loans = [vars(table[key]._panels) for table, key in packed]
        self._held = _Held(slots, plain, packed, loans, _places(plain, packed))

    def is_unchanged(self) -> bool:
        held, reach = self._held, self.reach
        try:
            return (
                self._snapshot.holds()
                and list(map(len, reach.large)) == self._lengths
                and all(read() is value for read, value, _ in reach.probes)
                and all(array.tobytes() == data for array, data in reach.arrays)
                and (not held.slots or _places(held.plain, held.packed) == held.places)
            )
        except (RuntimeError, KeyError, TypeError):  # a table is changing, or holds another kind of thing
            return False

    def memory(self) -> list[Any]:
        """All that its plans read."""
        return [table[key].untyped_storage() for table, key in self._held.plain]

    def settle(self) -> None:
        """Packs what was written to a weight's loan."""
        if any(self._held.loans):
            for table, key in self._held.packed:
                table[key].packed()

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        """So that a traced call can be made again."""
        reach = self.reach
        tables = [list(table.items() if isinstance(table, dict) else table) for table in reach.tables]
        classes, arrays = [dict(vars(kind)) for kind in reach.classes], [array.copy() for array, _ in reach.arrays]
        try:
            yield
        except BaseException:
            for table, old in zip(reach.tables, tables, strict=True):
                _restore(table, old)
            for kind, attributes in zip(reach.classes, classes, strict=True):
                for name in (name for name, value in attributes.items() if vars(kind).get(name) is not value):
                    setattr(kind, name, attributes[name])
            for (array, data), copy in zip(reach.arrays, arrays, strict=True):
                if array.tobytes() != data:
                    array[...] = copy
            for table, length in zip(reach.large, self._lengths, strict=True):
                if isinstance(table, list):
                    del table[length:]
            for read, value, write in reach.probes:
                if write and value is not MISSING and read() is not value:
                    write(value)
            raise


def _restore(table: Any, old: list[Any]) -> None:
    found, wanted = (table.values(), [value for _, value in old]) if isinstance(table, dict) else (table, old)
    if len(table) != len(old) or not all(map(is_, found, wanted)):
        table.clear()
        (table.update if isinstance(table, dict | set) else table.extend)(old)


def _places(plain: list[Slot], packed: list[Slot]) -> list[list[Any]]:
    tensors = list(starmap(getitem, plain))
    return [*(list(map(read, tensors)) for read in PLACE), list(map(id, map(vars, starmap(getitem, packed))))]
