"""One kernel's time on a GPU, replayed from a graph. Sizes may be arrays, so the fit runs these very formulas.

Each is a fixed cost plus a blend of a compute time and a memory time. `c` has a class's fitted coefficients.
"""

from collections.abc import Callable, Mapping, Sequence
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
CONVOLUTION_TILES = TILES[:3]
ATTENTION_TILE = 128
A100_MULTIPROCESSOR_FLOPS = 312e12 / 108
SMALL_UNIT = 0.85  # the least size among the GPUs whose products were fitted
USUAL_MATRIX_FLOPS_A_WATT = 0.9e12  # of the 16-bit peak, for a datasheet that gives no power
MATRIX_BITS = {"tf32": 32, "fp8": 8, "int8": 8, "uint8": 8, "fp4x2": 4}


class Device(NamedTuple):
    peak: Number  # for the dtype's contractions
    vector_peak: Number
    bandwidth: Number
    multiprocessors: Number
    cache_bytes: Number
    generation: Number  # 2 if it has fp4, 1 if it has fp8, 0 if it has bf16, else -1
    watts: Number
    bits: Number  # of the matrix units' operands
    efficiency: Number = 1  # a factor on the peak, which saves no power
    slowness: Number = 1  # of launches and other latencies

    @staticmethod
    def of(hardware: Hardware, dtype: str | None) -> "Device":
        peaks = hardware.peak_flops
        vector = peaks.get("fp32") or 1.0
        count = hardware.multiprocessors or max(1, round(vector / TYPICAL_MULTIPROCESSOR_FLOPS))
        generation = 2 if peaks.get("fp4") else 1 if peaks.get("fp8") else 0 if peaks.get("bf16") else -1
        cache = hardware.capacity_bytes.get("L2") or 1
        half = max(peaks.get("fp16") or 0, peaks.get("bf16") or 0, 8 * vector)
        watts = hardware.watts or half / USUAL_MATRIX_FLOPS_A_WATT * 1.5 ** (1 - generation)
        peak, bits = peak_flops(hardware, dtype), MATRIX_BITS.get(dtype or "", 16)
        return Device(peak, vector, hardware.bandwidth["DRAM"], count, cache, generation, watts, bits)

    @property
    def unit_size(self) -> Number:
        """A multiprocessor's 16-bit peak, over an A100's."""
        return self.peak * self.bits / 16 / self.multiprocessors / A100_MULTIPROCESSOR_FLOPS

    @property
    def has_large_units(self) -> Number:
        """As a data centre's GPUs have from Hopper on. Kernels need new instructions to reach their peak."""
        return np.greater(self.unit_size, 2)

    def adjusted(self, c: Terms) -> "Device":
        """As another library's kernels find it."""
        return self._replace(
            efficiency=self.efficiency * c["peak_share"],
            bandwidth=self.bandwidth * c["bandwidth_share"],
            slowness=self.slowness * c["latency_factor"],
        )


def _microsecond(c: Terms, device: Device) -> Number:
    """Latencies are given for the middle generation, and shrink by one factor with each."""
    return 1e-6 * device.slowness * c.get("newer", 1.0) ** (np.maximum(0, device.generation) - 1)


def _sustained(c: Terms, device: Device) -> Number:
    """The peak at the clock that the power limit allows. Power goes about as that clock's square.

    A FLOP's energy falls with each generation, with its operands' bits, and as matrix units grow.
    """
    flops_a_joule = (
        1e9 * c["gflops_a_joule"] * c["thriftier"] ** device.generation * device.unit_size ** c.get("scale_gain", 0)
    )
    allowed = device.watts * flops_a_joule * 16 / device.bits / device.peak
    return device.efficiency * device.peak * (1 + allowed**-8) ** (-c["clock_power"] / 8)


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


def matmul_s(
    c: Terms, device: Device, accesses: Sequence[Access], size: MatmulSize, tiles: Any = TILES, splits: Any = SPLITS
) -> Number:
    """The library picks the fastest tile and split. Small tiles waste less at the edges, but load more a FLOP."""

    def each(x: Number) -> Number:
        return np.asarray(x, float)[..., None, None]

    rows, columns, count, us = tiles[:, :1], tiles[:, 1:], each(device.multiprocessors), each(_microsecond(c, device))
    long, short, depth = np.maximum(size.m, size.n), np.minimum(size.m, size.n), each(size.k) / splits
    blocks = each(size.batch) * np.ceil(each(long) / rows) * np.ceil(each(short) / columns) * splits
    # Small matrix units take so long over a tile that loading it costs less beside that.
    haste = each(np.minimum(1, device.unit_size / SMALL_UNIT) if "scale_gain" in c else 1)
    slowness = 1 / c["compute_efficiency"] + haste * c["tile_loads"] * (1 / rows + 1 / columns)
    tile_s = (
        2 * rows * columns * (depth + haste * c["tile_setup_depth"]) * slowness * count / each(_sustained(c, device))
    )
    latency_s = (depth * c["depth_step_ns"] / 1e3 + (splits > 1) * c["split_us"]) * us
    fastest_s = (_waves(c, blocks, count) * tile_s + latency_s).min(axis=(-1, -2))
    # Tiles read their operands again and again. That holds back a GPU that has little bandwidth for its peak.
    rereading_s = size.flops / (device.bandwidth * c["flops_a_reread_byte"]) * device.bits / 16
    return _blend(c, device, accesses, fastest_s + rereading_s)


def quantised_s(c: Terms, device: Device, accesses: Sequence[Access], size: MatmulSize) -> Number:
    """An engine's linear layer. Where the arithmetic is narrow too, a pass first rounds the input."""
    rounding_s = c["input_passes"] * 3 * size.batch * size.m * size.k / device.bandwidth
    return matmul_s(c, device.adjusted(c), accesses, size) + rounding_s


def experts_s(c: Terms, device: Device, accesses: Sequence[Access], size: MatmulSize) -> Number:
    """One grouped product, with its share of sorting and moving the tokens. An expert fills whole tiles of rows."""
    device = device.adjusted(c)
    padded = 2 * size.batch * np.hypot(size.m, c["tile_rows"]) * size.n * (size.k + c["tile_setup_depth"])
    moving_s = c["token_passes"] * 2 * size.batch * size.m * (size.n + size.k) / device.bandwidth
    # Too few tiles leave multiprocessors idle, and each tile walks the whole depth.
    walking_s = size.k * c["depth_step_ns"] / 1e3 * _microsecond(c, device)
    return _blend(c, device, accesses, padded / _sustained(c, device) + walking_s) + moving_s


def convolution_s(c: Terms, device: Device, accesses: Sequence[Access], size: MatmulSize, transposed: Number) -> Number:
    """An implicit product. A filter's kernels have large tiles, never split the depth, and pad few channels.

    `transposed` is the bytes that are turned to channels last and back, by kernels of their own.
    """
    device, is_filter = device.adjusted(c), size.taps > 1
    padded = MatmulSize(
        size.batch,
        size.m,
        size.n,
        np.maximum(size.k, is_filter * size.taps * c["least_channels"] * np.maximum(0.5, device.unit_size)),
    )
    filter_s = matmul_s(c, device, accesses, padded, CONVOLUTION_TILES, SPLITS[:1])
    product_s = np.where(is_filter, filter_s, matmul_s(c, device, accesses, size))
    turning_s = c["transposes"] * transposed / device.bandwidth + (transposed > 0) * c["transposing_us"] * _microsecond(
        c, device
    )
    depthwise_s = _blend(c, device, accesses, size.flops * c["depthwise_instructions"] / device.vector_peak)
    is_depthwise = (np.minimum(size.n, size.k) < 8) & (size.batch >= 8)
    return np.where(is_depthwise, depthwise_s * c["depthwise_factor"], product_s + turning_s)


def prefill_s(c: Terms, device: Device, accesses: Sequence[Access], size: AttentionSize) -> Number:
    """A block takes a tile of queries. Before the newest generation's kernels, a group's heads could share one."""
    sharing = np.where(device.generation < 2, size.group, 1)
    blocks = size.kv_heads * size.group / sharing * np.ceil(size.queries * sharing / ATTENTION_TILE)
    rate = _sustained(c, device) * c["compute_efficiency"] / device.multiprocessors
    block_s = 2 * ATTENTION_TILE * size.visible_keys * size.width / rate + c["block_us"] * _microsecond(c, device)
    # Under a causal mask the blocks differ in length, and the longest ends last.
    return _blend(c, device, accesses, (_waves(c, blocks, device.multiprocessors) + c["tail_waves"]) * block_s)


def decode_s(c: Terms, device: Device, accesses: Sequence[Access], size: AttentionSize) -> Number:
    """A block takes a group of heads. A long cache is split among blocks, whose results a second kernel joins."""
    us = _microsecond(c, device)
    waves = np.maximum(1, size.kv_heads * size.group ** c["group_power"] / device.multiprocessors)
    compute_s = waves * c["block_us"] * us + size.flops / (device.efficiency * device.peak * c["compute_efficiency"])
    split_s = c["split_us"] * us * size.visible_keys / (size.visible_keys + c["split_keys"])
    return _blend(c, device, accesses, compute_s) + split_s


def pass_s(c: Terms, device: Device, accesses: Sequence[Access], flops: Number) -> Number:
    """A pass over memory: elementwise, a norm, a softmax or a copy."""
    return _blend(c, device, accesses, flops * c["instructions_a_flop"] / device.vector_peak)


def latent_prefill_s(c: Terms, device: Device, accesses: Sequence[Access], size: AttentionSize) -> Number:
    return prefill_s(c, device.adjusted(c), accesses, size)


def latent_decode_s(c: Terms, device: Device, accesses: Sequence[Access], size: AttentionSize) -> Number:
    """Only the kernels for Hopper's and later matrix units split a long cache among blocks."""
    walking_s = ~device.has_large_units * size.visible_keys * c["key_ns"] * 1e-9
    return np.hypot(decode_s(c, device.adjusted(c), accesses, size), walking_s)


FORMULAS: dict[str, Callable[..., Number]] = {
    "matrix matmul": matmul_s,
    "vector matmul": matmul_s,
    "narrow matmul": quantised_s,
    "weight-only matmul": quantised_s,
    "experts": experts_s,
    "narrow experts": experts_s,
    "weight-only experts": experts_s,
    "prefill attention": prefill_s,
    "decode attention": decode_s,
    "latent prefill": latent_prefill_s,
    "latent decode": latent_decode_s,
    "elementwise": pass_s,
    "row pass": pass_s,
}
