"""Takes the censuses of a function that is being profiled. Each walks all Python objects, so they are few."""

from collections.abc import Iterable, Sequence

from torch import nn

from ridgeline.capture import census
from ridgeline.cost.calls import Call
from ridgeline.records.census import Around, Census
from ridgeline.roofline.memory.growth import Growth
from ridgeline.roofline.memory.use import Memory, MemoryUse

TO_SHOW_GROWTH = 3  # calls in a row


class LiveMemory:
    def __init__(self, device: str, named: Iterable[tuple[nn.Module, str]], before: Census | None = None) -> None:
        self.use = MemoryUse(device)
        self.may_grow: bool | None = None  # unknown until there have been two series of calls
        self._device, self._named = device, list(named)
        self._last = before
        self._added = 0

    def begin(self) -> None:
        """Before a series of calls in a row."""
        earlier, self._added = self._last, 0
        self._last = now = census.take(self._named)
        if earlier:
            sizes = [(each.bytes_on(self._device), len(each.graphs), len(each.edges)) for each in (earlier, now)]
            is_endless = len(now.edges) >= census.MAX_NODES and now.edges != earlier.edges
            self.may_grow = is_endless or sizes[0] != sizes[1] or (now.left_out > earlier.left_out)

    def add(self, calls: Sequence[Call]) -> None:
        """Where nothing has changed in many calls, the later ones of a series need only their allocations."""
        before = self._last
        self._last = census.take(self._named) if self.may_grow or not self._added else None
        self.use.add(calls, Around(before, self._last, follows=self._added > 0))
        self._added += 1

    def evidence(self, paths: dict[str, str]) -> Memory | None:
        found = self.use.evidence(paths)
        return found._replace(growth=Growth(0, [])) if found and self.may_grow is False else found
