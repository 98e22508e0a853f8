"""What a workload hands to each PE: its tiles in order, and their totals."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ridgeline.records.simulation import Topology, Variant

Values = NDArray[np.float64]


class Block(NamedTuple):
    """Where a tile starts, in elements."""

    matrix: str
    head: int
    row: int
    column: int


class Tile(NamedTuple):
    """out += a @ b."""

    a: Block
    b: Block
    out: Block
    phase: "Phase"
    completes: bool  # the last product of `out`, which then goes through MATH and STORE
    needs: int | None = None  # the position of an earlier tile whose STORE makes `a`


@dataclass(frozen=True)
class Phase:
    """The tiles of one PE that go through the same stages."""

    tiles: int
    outputs: int
    streams_a: bool
    streams_b: bool
    math_flops: int  # for each element of an output
    writes: bool  # else outputs stay on chip

    def reads(self, topology: Topology) -> tuple[int, ...]:
        """The size of each request."""
        return (topology.a_bytes,) * self.streams_a + (topology.b_bytes,) * self.streams_b


@dataclass(frozen=True)
class Share:
    """One PE's part. Its last phase writes."""

    phases: tuple[Phase, ...]
    staged_bytes: int  # held in the buffer throughout
    tiles: Callable[[], Iterator[Tile]]
    rounds: int = 1  # times that it goes through its phases
    dependents: int = 0  # tiles that need their round's last kept output

    def slot_bytes(self, topology: Topology) -> int:
        return max(sum(phase.reads(topology)) + topology.out_bytes * phase.writes for phase in self.phases)

    def slots(self, topology: Topology) -> int:
        """A tile takes a whole slot before it starts, so none can wait for space while it holds some."""
        room = 1024 * topology.buffer.kib - self.staged_bytes
        return max(0, min(topology.pe.tiles_in_flight, room // self.slot_bytes(topology)))


class Arithmetic(Protocol):
    """A workload's values, for the data mode."""

    matrices: dict[str, Values]  # [head, row, column]. The result is "out"

    def math(self, tile: Tile, values: Values) -> Values: ...
    def expected(self) -> Values: ...


class Workload(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def sizes(self) -> tuple[int, int, int]: ...
    @property
    def flops(self) -> int: ...
    @property
    def elements(self) -> int: ...
    def shares(self, topology: Topology, variant: Variant) -> list[Share]: ...
    def arithmetic(self, topology: Topology) -> Arithmetic: ...


def tiles_in(length: int, tile: int) -> int:
    return -(-length // tile)


def streams(variant: Variant) -> tuple[bool, bool]:
    """Whether the activation and the other operand come from HBM."""
    return variant == "ref_ref", variant != "load_load"


def whole_numbers(seed: int, *shape: int) -> Values:
    """Small enough for every dtype to hold, and for their products' sums to be exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(float)
