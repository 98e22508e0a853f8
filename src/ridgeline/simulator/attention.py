"""Grouped-query attention as tiles. Scores never leave the chip.

The query heads that share a key-value head are stacked as rows, so one pass over its keys and values serves them
all. A unit is one tile's worth of those rows, and PEs take units in turn. For each chunk of keys, a unit makes its
scores, whose exponentials MATH takes and STORE keeps in the buffer, then multiplies them by the values. After the last
chunk, MATH divides by the rows' sums.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgeline.arrays import Ints
from ridgeline.cost.rules.attention import SOFTMAX_FLOPS
from ridgeline.errors import InputError
from ridgeline.records.simulation import Topology, Variant
from ridgeline.simulator.schedule import Block, Phase, Share, Tile, Values, streams, tiles_in, whole_numbers

SCORES_SHARE = 1 / 4  # of the buffer, at most, unless the smallest chunk is larger
MAX_UNITS = 2**22


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    queries: int
    keys: int
    dim: int
    causal: bool = False  # the queries are the last of the keys' positions

    @property
    def name(self) -> str:
        sizes = "x".join(map(str, (self.heads, self.kv_heads, self.queries, self.keys, self.dim)))
        return f"{'causal ' * self.causal}attention {sizes}"

    @property
    def group(self) -> int:
        return self.heads // self.kv_heads

    @property
    def rows(self) -> int:
        return self.group * self.queries

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Of one key-value head's scores."""
        return self.rows, self.dim, self.keys

    @property
    def flops(self) -> int:
        masked = self.queries * (self.queries - 1) // 2 * self.causal
        return 4 * self.heads * (self.queries * self.keys - masked) * self.dim

    @property
    def elements(self) -> int:
        return (
            2 * self.dim * (self.heads * self.queries + self.kv_heads * self.keys)
            + self.heads * self.queries * self.keys
        )

    def visible(self, rows: Ints) -> Ints:
        """How many keys each row attends to."""
        later_queries = self.queries - 1 - np.minimum(rows, self.rows - 1) // self.group
        return np.asarray(self.keys - later_queries * self.causal)

    def chunk(self, topology: Topology) -> int:
        """Keys whose scores are on chip at once: whole tiles both as an output and as an operand."""
        step = math.lcm(topology.tile.k, topology.tile.n)
        fitting = int(SCORES_SHARE * 1024 * topology.buffer.kib) // (topology.tile.m * step * topology.element_bytes)
        return step * max(1, min(fitting, tiles_in(self.keys, step)))

    def shares(self, topology: Topology, variant: Variant) -> list[Share]:
        blocks = tiles_in(self.rows, topology.tile.m)
        if (units := self.kv_heads * blocks) > MAX_UNITS:
            raise InputError(f"{self.name} has {units:,} tiles of query rows, and the limit is {MAX_UNITS:,}.")
        heads, block = np.divmod(np.arange(units), blocks)
        rows, pes = block * topology.tile.m, topology.pe.count
        return [self._share(topology, variant, heads[pe::pes], rows[pe::pes]) for pe in range(min(pes, units))]

    def _share(self, topology: Topology, variant: Variant, heads: Ints, rows: Ints) -> Share:
        tile, chunk = topology.tile, self.chunk(topology)
        keys = self.visible(rows + tile.m - 1)
        depth, width = tiles_in(self.dim, tile.k), tiles_in(self.dim, tile.n)
        streams_q, streams_kv = streams(variant)
        score_tiles, key_tiles = (int((-(-keys // size)).sum()) for size in (tile.n, tile.k))
        scores = Phase(score_tiles * depth, score_tiles, streams_q, streams_kv, SOFTMAX_FLOPS, writes=False)
        mixing = Phase(key_tiles * width, len(rows) * width, False, streams_kv, 1, writes=True)
        kv_tiles = depth * tiles_in(self.keys, tile.n) + width * tiles_in(self.keys, tile.k)
        staged = tile.m * chunk * topology.element_bytes + len(rows) * depth * topology.a_bytes * (not streams_q)
        staged += len(np.unique(heads)) * kv_tiles * topology.b_bytes * (not streams_kv)
        rounds = int((-(-keys // chunk)).sum())
        dependents = rounds * width * tiles_in(min(self.keys, tile.n), tile.k)
        tiles = partial(self._tiles, topology, scores, mixing, heads, rows)
        return Share((scores, mixing), staged, tiles, rounds, dependents)

    def _tiles(self, topology: Topology, scores: Phase, mixing: Phase, heads: Ints, rows: Ints) -> Iterator[Tile]:
        tile, chunk, position = topology.tile, self.chunk(topology), 0
        depths = range(0, self.dim, tile.k)
        for head, row, keys in zip(
            heads.tolist(), rows.tolist(), self.visible(rows + tile.m - 1).tolist(), strict=True
        ):
            for first in range(0, keys, chunk):
                end, made_by = min(keys, first + chunk), []
                for key in range(first, end, tile.n):
                    for d in depths:
                        blocks = Block("q", head, row, d), Block("k", head, d, key), Block("scores", head, row, key)
                        yield Tile(*blocks, scores, d == depths[-1])
                    position += len(depths)
                    made_by.append(position - 1)
                for key in range(first, end, tile.k):
                    needs = made_by[(min(end, key + tile.k) - 1 - first) // tile.n]
                    for d in range(0, self.dim, tile.n):
                        blocks = Block("scores", head, row, key), Block("v", head, key, d), Block("out", head, row, d)
                        yield Tile(*blocks, mixing, key + tile.k >= keys, needs)
                        position += 1

    def arithmetic(self, topology: Topology) -> "_Softmax":
        return _Softmax(self, topology)


class _Softmax:
    """In float64 these scores' exponentials can't overflow, so no running maximum is subtracted."""

    def __init__(self, attention: Attention, topology: Topology) -> None:
        self._attention = attention
        heads, (rows, dim, keys) = attention.kv_heads, attention.sizes
        self._sums = np.zeros((heads, rows + topology.tile.m, 1))
        self.matrices = {
            "q": whole_numbers(0, heads, rows, dim) / 4,
            "k": whole_numbers(1, heads, dim, keys),
            "v": whole_numbers(2, heads, keys, dim),
            "scores": np.zeros((heads, rows, keys)),
            "out": np.full((heads, rows, dim), np.nan),
        }

    def math(self, tile: Tile, values: Values) -> Values:
        _, head, row, column = tile.out
        rows, columns = row + np.arange(values.shape[0]), column + np.arange(values.shape[1])
        if tile.phase.writes:
            return np.asarray(values / self._sums[head, rows])
        weights: Values = np.exp(values / math.sqrt(self._attention.dim))
        weights *= columns < self._attention.visible(rows)[:, None]
        self._sums[head, rows] += weights.sum(1, keepdims=True)
        return weights

    def expected(self) -> Values:
        attention, q, k, v = self._attention, *(self.matrices[name] for name in "qkv")
        scores = q @ k / math.sqrt(attention.dim)
        scores[:, np.arange(attention.keys) >= attention.visible(np.arange(attention.rows))[:, None]] = -np.inf
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        result: Values = weights / weights.sum(-1, keepdims=True) @ v
        return result
