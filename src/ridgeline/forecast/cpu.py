"""An op's time on a CPU under torch: so much of its compute time plus so much of its memory time."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ridgeline.cost.floors import Floor, peak_flops
from ridgeline.cost.residency import Traffic
from ridgeline.cost.rules import own
from ridgeline.cost.rules.attention import MATH_BACKWARD
from ridgeline.forecast import coefficients
from ridgeline.forecast.coefficients import Estimate
from ridgeline.forecast.gpu_kernels import Number
from ridgeline.records import Hardware, OpGroup
from ridgeline.records.contractions import AttentionSize, MatmulSize

LIBRARY_SHARE = 0.75  # of the peak, where torch's matmul wasn't measured
# Shares of the fp32 peak and of the bandwidth. They are round figures near what llama.cpp and our kernels reach on
# one AVX2 CPU.
ENGINE_SHARES, OWN_SHARES = (0.35, 0.75), (0.8, 0.9)
OTHER_DTYPES = ("bf16", "fp16", "fp64", "int8")
SOME_DOUBT, MUCH_DOUBT = math.log(1.5), math.log(2)
TRANSCENDENTAL = ("exp", "log", "tanh", "erf", "sin", "cos", "sigmoid", "gelu", "silu", "dropout", "bernoulli")
FAMILIES = ("convolution", "attention", "pooling", "optimizer", "copy", "norm", "softmax")
PACKED = ("matmul", "streamed matmul", "convolution", "attention")
FEW_ROWS, KEY_BLOCK = 4, 512
FRESH_PAGES_BYTES = 32 * 2**20  # from this size up, glibc gives every output new pages


class Terms(NamedTuple):
    """The times that a class's coefficients multiply."""

    compute: float
    handling: float  # a FLOP's time for each element: packing it, or whatever isn't counted as arithmetic
    memory: float  # where the data comes from DRAM
    paging: float  # a pass over DRAM, for tensors that get fresh pages


def class_of(ops: OpGroup) -> str:
    if ops.family in FAMILIES:
        return ops.family
    if ops.matmul_flops:
        streams = any(isinstance(size, MatmulSize) and size.m <= FEW_ROWS for size in ops.contractions)
        return "streamed matmul" if streams else "matmul"
    return "transcendental" if any(name in ops.short_op for name in TRANSCENDENTAL) else "elementwise"


def contraction_rate(hardware: Hardware, dtype: str | None, *, onednn: bool = False) -> float:
    """What torch's own matmul reached on this machine. Its convolutions use its other library."""
    if rate := hardware.matmul.get(dtype or "fp32"):
        return (onednn and rate.onednn_flops) or rate.flops
    return LIBRARY_SHARE * (peak_flops(hardware, dtype) or 1)


def _attention(ops: OpGroup) -> list[AttentionSize]:
    return [size for size in ops.contractions if isinstance(size, AttentionSize)]


def terms_of(ops: OpGroup, traffic: Traffic, floor: Floor, hardware: Hardware) -> Terms:
    """Of one call."""
    flops, nbytes = (ops.flops or 0) / ops.calls, traffic.persistent + traffic.fresh
    peak = hardware.peak_flops["fp32"] or 1
    if heads := _attention(ops):  # a causal mask saves only whole blocks of keys
        flops *= sum(each.per_call * min(each.keys, each.visible_keys + KEY_BLOCK / 2) for each in heads)
        flops /= sum(each.per_call * each.visible_keys for each in heads)
    dtype = "fp32" if class_of(ops) == "streamed matmul" else ops.dtype  # it widens each weight as it reads it
    rate = contraction_rate(hardware, dtype, onednn=ops.family == "convolution") if ops.matmul_flops else peak
    paged = traffic.fresh if traffic.fresh >= 2 * FRESH_PAGES_BYTES and not ops.op.endswith("_") else 0
    elements = nbytes / ops.item_bytes
    memory_s = floor.memory_s if floor.level == "DRAM" else 0
    return Terms(flops / rate, elements / peak, memory_s, paged / (hardware.bandwidth["DRAM"] or 1))


def time_of(name: str, c: Mapping[str, float], terms: Terms) -> Number:
    """A library packs a contraction's operands and then multiplies. Any other op computes while its data streams."""
    busy_s, memory_s = c["compute"] * terms.compute + c["handling"] * terms.handling, c["memory"] * terms.memory
    return (busy_s + memory_s if name in PACKED else np.maximum(busy_s, memory_s)) + c["paging"] * terms.paging


def fused_s(shares: tuple[float, float], flops: Number, memory_s: Number, hardware: Hardware) -> Number:
    of_peak, of_bandwidth = shares
    return flops / (hardware.peak_flops["fp32"] or 1) / of_peak + memory_s / of_bandwidth


class Cpu:
    def __init__(self, hardware: Hardware, engine: bool) -> None:
        self.hardware, self._engine = hardware, engine
        self.backends: dict[str, None] = {}

    def estimate(self, ops: OpGroup, traffic: Traffic, floor: Floor) -> Estimate:
        if self._engine or ops.op.startswith(own.PREFIX):
            shares = ENGINE_SHARES if self._engine else OWN_SHARES
            time_s = fused_s(shares, (ops.flops or 0) / ops.calls, floor.memory_s, self.hardware)
            return Estimate(time_s, "own kernels", SOME_DOUBT, 0, "CPU kernels other than torch's")
        if ops.op == MATH_BACKWARD:
            self.backends = {"math (the CPU's flash takes no dropout)": None}
        elif _attention(ops) and not self.backends:
            self.backends = {"flash": None}
        fitted = coefficients.load("cpu").classes[name := class_of(ops)]
        terms = terms_of(ops, traffic, floor, self.hardware)
        time_s = float(time_of(name, fitted.terms, terms))
        found = Estimate(time_s, name, fitted.device_error, fitted.shape_error)
        if not self.hardware.matmul:
            return found.doubted("a CPU that `ridgeline machine` didn't measure", MUCH_DOUBT)
        if ops.family == "recurrent":
            return found.doubted("recurrent layers", MUCH_DOUBT)
        return found.doubted(f"{ops.dtype} on a CPU", SOME_DOUBT) if ops.dtype in OTHER_DTYPES else found
