"""The tensors that are alive between two steps, as plain data. `capture.census` takes it."""

from typing import NamedTuple

from ridgeline.records.source import MemoryKind, Site


class Owner(NamedTuple):
    """A parameter, buffer, gradient or piece of optimizer state within a storage."""

    kind: MemoryKind
    module: str | None
    bytes: int


class Stored(NamedTuple):
    bytes: int
    device_type: str
    owners: tuple[Owner, ...] = ()
    is_mapped: bool = False  # from a file, so only what is read of it takes memory
    has_graph: bool = False


class Census(NamedTuple):
    """It sees what Python can reach, which leaves out the tensors that a graph has saved."""

    storages: dict[int, Stored]  # by address
    tensors: int = 0
    left_out: int = 0  # of those, where there are too many to look at
    parameters: frozenset[int] = frozenset()  # their identities
    optimized: frozenset[int] = frozenset()  # the storages of those that are in an optimizer
    strays: tuple[tuple[int, int], ...] = ()  # and of any other that has a gradient, with that gradient's
    graphs: tuple[int, ...] = ()  # for each tensor that has a grad_fn, its autograd number
    edges: tuple[tuple[int, int], ...] = ()  # behind those: the numbers of a node and of one that it keeps alive
    cuda_bytes: int | None = None  # by the allocator, which sees everything

    def bytes_on(self, device: str) -> int:
        stored = (each for each in self.storages.values() if device.startswith(each.device_type))
        return sum(sum(owner.bytes for owner in each.owners) if each.is_mapped else each.bytes for each in stored)


class Around(NamedTuple):
    """What is known of memory on each side of a step."""

    before: Census | None = None
    after: Census | None = None
    follows: bool = False  # nothing ran since the step that was recorded before it
    origins: tuple[tuple[int, Site], ...] = ()  # where storages that it found were made, by address
    apart: tuple[tuple[float, float], ...] = ()  # spans within it that are no part of it
