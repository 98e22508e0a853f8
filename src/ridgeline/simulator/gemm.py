"""A GEMM as tiles: each output tile in turn, by rows, with its products along K."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product

import numpy as np

from ridgeline.records.simulation import Topology, Variant
from ridgeline.simulator.schedule import Block, Phase, Share, Tile, Values, streams, tiles_in, whole_numbers

# FLOPs an element, as the cost rules count them, and the function.
EPILOGUES: dict[str, tuple[int, Callable[[Values], Values]]] = {
    "relu": (1, lambda x: np.maximum(x, 0)),
    "gelu": (5, lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))),
}


@dataclass(frozen=True)
class Gemm:
    m: int
    k: int
    n: int
    math: str | None = None

    @property
    def name(self) -> str:
        return f"{self.m}x{self.k}x{self.n}"

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.m, self.k, self.n

    @property
    def flops(self) -> int:
        return 2 * self.m * self.k * self.n

    @property
    def elements(self) -> int:
        return self.m * self.k + self.k * self.n + self.m * self.n

    def shares(self, topology: Topology, variant: Variant) -> list[Share]:
        """The operand that isn't split is replicated: each PE streams or holds all of it."""
        rows, columns = range(0, self.m, topology.tile.m), range(0, self.n, topology.tile.n)
        if topology.pe.split == "rows":
            return [self._share(topology, variant, part, columns) for part in _divided(rows, topology.pe.count)]
        return [self._share(topology, variant, rows, part) for part in _divided(columns, topology.pe.count)]

    def _share(self, topology: Topology, variant: Variant, rows: range, columns: range) -> Share:
        depth, outputs = tiles_in(self.k, topology.tile.k), len(rows) * len(columns)
        streams_a, streams_b = streams(variant)
        math_flops = EPILOGUES[self.math][0] if self.math else 0
        phase = Phase(outputs * depth, outputs, streams_a, streams_b, math_flops, writes=True)
        staged = len(rows) * topology.a_bytes * (not streams_a) + len(columns) * topology.b_bytes * (not streams_b)
        return Share((phase,), depth * staged, partial(_tiles, phase, rows, columns, range(0, self.k, topology.tile.k)))

    def arithmetic(self, topology: Topology) -> "_Product":
        return _Product(self)


def _divided(starts: range, pes: int) -> list[range]:
    """As evenly as whole tiles allow, larger parts first. PEs past the number of tiles stay idle."""
    size, larger = divmod(len(starts), pes)
    edges = [pe * size + min(pe, larger) for pe in range(min(pes, len(starts)) + 1)]
    return [starts[first:end] for first, end in pairwise(edges)]


def _tiles(phase: Phase, rows: range, columns: range, depths: range) -> Iterator[Tile]:
    for row, column, k in product(rows, columns, depths):
        yield Tile(
            Block("a", 0, row, k), Block("b", 0, k, column), Block("out", 0, row, column), phase, k == depths[-1]
        )


class _Product:
    def __init__(self, gemm: Gemm) -> None:
        self._finish = EPILOGUES[gemm.math][1] if gemm.math else np.asarray
        self.matrices = {"a": whole_numbers(0, 1, gemm.m, gemm.k), "b": whole_numbers(1, 1, gemm.k, gemm.n)}
        self.matrices["out"] = np.full((1, gemm.m, gemm.n), np.nan)

    def math(self, tile: Tile, values: Values) -> Values:
        return self._finish(values)

    def expected(self) -> Values:
        return self._finish(self.matrices["a"] @ self.matrices["b"])
