"""The data mode. Each stage moves real values as it ends, so a wrong order or a slot reused too soon shows."""

import numpy as np

from ridgeline.records.simulation import Topology
from ridgeline.simulator.schedule import Arithmetic, Block, Tile, Values

MAX_ELEMENTS = 2**26
ROUNDING = 1e-9  # products of whole numbers are exact; MATH's functions round


class Carrier:
    def __init__(self, topology: Topology, arithmetic: Arithmetic) -> None:
        self._tile, self._arithmetic = topology.tile, arithmetic
        self._slots: dict[tuple[int, int, str], Values] = {}
        self._registers: dict[tuple[int, int], tuple[Values, Values]] = {}
        self._accumulators: dict[Block, Values] = {}

    def ended(self, stage: str, pe: int, slot: int, tile: Tile) -> None:
        m, k, n = self._tile.m, self._tile.k, self._tile.n
        match stage:
            case "DMA_READ":
                if tile.phase.streams_a:
                    self._slots[pe, slot, "a"] = self._padded(tile.a, m, k)
                if tile.phase.streams_b:
                    self._slots[pe, slot, "b"] = self._padded(tile.b, k, n)
            case "FETCH":
                a = self._slots.pop((pe, slot, "a")) if tile.phase.streams_a else self._padded(tile.a, m, k)
                b = self._slots.pop((pe, slot, "b")) if tile.phase.streams_b else self._padded(tile.b, k, n)
                self._registers[pe, slot] = a, b
            case "GEMM":
                a, b = self._registers.pop((pe, slot))
                self._accumulators[tile.out] = self._accumulators.get(tile.out, 0) + a @ b
            case "MATH":
                self._accumulators[tile.out] = self._arithmetic.math(tile, self._accumulators[tile.out])
            case "STORE" if tile.phase.writes:
                self._slots[pe, slot, "out"] = self._accumulators.pop(tile.out)
            case "STORE":
                self._put(tile.out, self._accumulators.pop(tile.out))
            case "DMA_WRITE":
                self._put(tile.out, self._slots.pop((pe, slot, "out")))

    def matches(self) -> bool:
        out, expected = self._arithmetic.matrices["out"], self._arithmetic.expected()
        return np.allclose(out, expected, rtol=0, atol=ROUNDING)

    def _view(self, block: Block, rows: int, columns: int) -> Values:
        matrix, head, row, column = block
        return self._arithmetic.matrices[matrix][head, row : row + rows, column : column + columns]

    def _padded(self, block: Block, rows: int, columns: int) -> Values:
        values, view = np.zeros((rows, columns)), self._view(block, rows, columns)
        values[: len(view), : view.shape[1]] = view
        return values

    def _put(self, block: Block, values: Values) -> None:
        view = self._view(block, *values.shape)
        view[:] = values[: len(view), : view.shape[1]]
