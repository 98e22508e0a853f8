"""One kernel's time on a GPU, replayed from a graph. Sizes may be arrays, so the fit runs these very formulas.

Each is a fixed cost plus a blend of a compute time and a memory time. `c` has a class's fitted coefficients.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ridgeline.cost.floors import peak_flops
from ridgeline.cost.residency import Access
from ridgeline.records import Hardware
from ridgeline.records.contractions import AttentionSize, MatmulSize

Number = Any  # a float or an array of them
Terms = Mapping[str, float]
TYPICAL_MULTIPROCESSOR_FLOPS = 2 * 128 * 1.9e9  # in fp32, for a datasheet that doesn't count them
# What a library picks from: rows by columns of the result, and parts of the depth.
TILES = np.array([(256, 128), (128, 128), (128, 64), (64, 64), (128, 16), (64, 32), (64, 16), (32, 8)], float)
SPLITS = np.array([1, 2, 4, 16], float)
ATTENTION_TILE = 128


class Device(NamedTuple):
    peak: Number  # for the dtype's contractions
    vector_peak: Number
    bandwidth: Number
    multiprocessors: Number
    cache_bytes: Number
    generation: Number  # 2 if it has fp4, 1 if it has fp8, else 0

    @staticmethod
    def of(hardware: Hardware, dtype: str | None) -> "Device":
        peaks = hardware.peak_flops
        vector = peaks.get("fp32") or 1.0
        count = hardware.multiprocessors or max(1, round(vector / TYPICAL_MULTIPROCESSOR_FLOPS))
        generation = 2 if peaks.get("fp4") else 1 if peaks.get("fp8") else 0
        cache = hardware.capacity_bytes.get("L2") or 1
        return Device(peak_flops(hardware, dtype), vector, hardware.bandwidth["DRAM"], count, cache, generation)


def _microsecond(c: Terms, device: Device) -> Number:
    """Latencies are given for the middle generation, and shrink by one factor with each."""
    return 1e-6 * c.get("newer", 1) ** (device.generation - 1)


def _memory_s(c: Terms, device: Device, accesses: Sequence[Access]) -> Number:
    def missing(distance_bytes: Number) -> Number:
        hits = 1 / (1 + (distance_bytes / (c["cache_share"] * device.cache_bytes)) ** 2)
        return 1 - hits * c["cache_saving"]

    from_dram = sum(each.bytes * missing(each.distance_bytes) for each in accesses)
    return from_dram / (device.bandwidth * c["memory_efficiency"])


def _blend(c: Terms, device: Device, accesses: Sequence[Access], compute_s: Number) -> Number:
    """The sum of the two times at an overlap of 1, and nearly the larger at 8."""
    overlap, memory_s = c["overlap"], _memory_s(c, device, accesses)
    return c["fixed_us"] * _microsecond(c, device) + (compute_s**overlap + memory_s**overlap) ** (1 / overlap)


def _waves(c: Terms, blocks: Number, multiprocessors: Number) -> Number:
    """A last wave that is partly empty costs some of a full one."""
    exact = np.maximum(1, blocks / multiprocessors)
    return exact + c["last_wave"] * (np.ceil(exact) - exact)


def matmul_s(c: Terms, device: Device, accesses: Sequence[Access], size: MatmulSize) -> Number:
    """The library picks the fastest tile and split. Small tiles waste less at the edges, but load more a FLOP."""

    def each(x: Number) -> Number:
        return np.asarray(x, float)[..., None, None]

    rows, columns, count, us = TILES[:, :1], TILES[:, 1:], each(device.multiprocessors), each(_microsecond(c, device))
    long, short, depth = np.maximum(size.m, size.n), np.minimum(size.m, size.n), each(size.k) / SPLITS
    tiles = each(size.batch) * np.ceil(each(long) / rows) * np.ceil(each(short) / columns)
    slowness = 1 / c["compute_efficiency"] + c["tile_loads"] * (1 / rows + 1 / columns)
    tile_s = 2 * rows * columns * (depth + c["tile_setup_depth"]) * slowness * count / each(device.peak)
    latency_s = (depth * c["depth_step_ns"] / 1e3 + (SPLITS > 1) * c["split_us"]) * us
    fastest_s = (_waves(c, tiles * SPLITS, count) * tile_s + latency_s).min(axis=(-1, -2))
    # Tiles read their operands again and again. That holds back a GPU that has little bandwidth for its peak.
    rereading_s = size.flops / (device.bandwidth * c["flops_a_reread_byte"])
    return _blend(c, device, accesses, fastest_s + rereading_s)


def prefill_s(c: Terms, device: Device, accesses: Sequence[Access], size: AttentionSize) -> Number:
    """A block takes a tile of queries. Before the newest generation's kernels, a group's heads could share one."""
    sharing = np.where(device.generation < 2, size.group, 1)
    blocks = size.kv_heads * size.group / sharing * np.ceil(size.queries * sharing / ATTENTION_TILE)
    rate = device.peak * c["compute_efficiency"] / device.multiprocessors
    block_s = 2 * ATTENTION_TILE * size.visible_keys * size.width / rate + c["block_us"] * _microsecond(c, device)
    # Under a causal mask the blocks differ in length, and the longest ends last.
    return _blend(c, device, accesses, (_waves(c, blocks, device.multiprocessors) + c["tail_waves"]) * block_s)


def decode_s(c: Terms, device: Device, accesses: Sequence[Access], size: AttentionSize) -> Number:
    """A block takes a group of heads. A long cache is split among blocks, whose results a second kernel joins."""
    us = _microsecond(c, device)
    waves = np.maximum(1, size.kv_heads * size.group ** c["group_power"] / device.multiprocessors)
    compute_s = waves * c["block_us"] * us + size.flops / (device.peak * c["compute_efficiency"])
    split_s = c["split_us"] * us * size.visible_keys / (size.visible_keys + c["split_keys"])
    return _blend(c, device, accesses, compute_s) + split_s


def pass_s(c: Terms, device: Device, accesses: Sequence[Access], flops: Number) -> Number:
    """A pass over memory: elementwise, a norm, a softmax or a copy."""
    return _blend(c, device, accesses, flops * c["instructions_a_flop"] / device.vector_peak)
