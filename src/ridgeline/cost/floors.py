"""The least time that some work can take on some hardware."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ridgeline.cost.calls import Call
from ridgeline.cost.residency import Access, Traffic
from ridgeline.records import COLLECTIVE, LEVELS, Hardware, OpGroup, Work
from ridgeline.records.hardware import FP32_MATRIX
from ridgeline.records.profile import TRANSFER, WAITING_FAMILIES

USUAL_HOST_BANDWIDTH = 31.5e9  # PCIe 4's


class Floor(NamedTuple):
    compute_s: float
    memory_s: float
    level: str | None  # the one that sets memory_s

    @property
    def time_s(self) -> float:
        return max(self.compute_s, self.memory_s)

    @property
    def bound(self) -> Literal["compute", "memory"]:
        return "compute" if self.compute_s >= self.memory_s else "memory"

    def times(self, calls: int) -> "Floor":
        return Floor(self.compute_s * calls, self.memory_s * calls, self.level)


def peak_flops(hardware: Hardware, dtype: str | None) -> float | None:
    """The ceiling for contractions in a dtype. One that the hardware lacks runs widened, as fp32."""
    alias = {"uint8": "int8", "complex128": "fp64", "fp4x2": "fp4", "fp32": FP32_MATRIX}.get(dtype or "fp32", dtype)
    peaks = hardware.peak_flops
    return peaks.get(alias or "") or peaks.get(FP32_MATRIX) or peaks.get("fp32")


def _compute_floor_s(work: Work, dtype: str | None, hardware: Hardware) -> float | None:
    peak = peak_flops(hardware, dtype)
    if peak is None:
        return None if work.flops else 0.0
    # Only contractions get the matrix units. The rest may overlap with them, on the vector units.
    vector = min(peak, hardware.peak_flops.get("fp32") or peak)
    return max(work.flops / peak, (work.flops - work.matmul_flops) / vector)


def _share_beyond(distance_bytes: float, capacity_bytes: int) -> float:
    """Real caches don't evict strictly by age, so hits fade out between one capacity and two."""
    return min(1.0, max(0.0, distance_bytes / capacity_bytes - 1)) if capacity_bytes else 1.0


def _memory_floor(accesses: Sequence[Access], hardware: Hardware) -> tuple[float, str | None]:
    """Each level must deliver the bytes that no nearer one holds. The slowest to do so sets the floor."""
    floor_s, limit, nearer = 0.0, None, 0
    for level in LEVELS:
        if bandwidth := hardware.bandwidth.get(level):
            passing = [(a.bytes * _share_beyond(a.distance_bytes, nearer), a.is_read) for a in accesses]
            read_bandwidth = hardware.read_bandwidth.get(level) or bandwidth
            time_s = max(
                sum(nbytes for nbytes, _ in passing) / bandwidth,
                sum(nbytes for nbytes, is_read in passing if is_read) / read_bandwidth,
            )
            if time_s > floor_s:
                floor_s, limit = time_s, level
        nearer = hardware.capacity_bytes.get(level, nearer)
    return floor_s, limit


def _floor(work: Work, dtype: str | None, accesses: Sequence[Access], hardware: Hardware) -> Floor | None:
    compute_s = _compute_floor_s(work, dtype, hardware)
    return None if compute_s is None else Floor(compute_s, *_memory_floor(accesses, hardware))


def call_floor(call: Call, accesses: Sequence[Access], hardware: Hardware) -> Floor | None:
    if call.cost is None or call.family == COLLECTIVE or not call.timed:
        return None
    if call.family == TRANSFER:
        names = [call.name, *(kernel.name for kernel in call.kernels())]
        return transfer_floor(call.cost, " ".join(names), hardware)
    return _floor(call.cost, call.cost.dtype, accesses, hardware)


def group_floor(group: OpGroup, traffic: Traffic, hardware: Hardware) -> Floor | None:
    """Of one of its calls."""
    if group.flops is None or group.bytes is None or group.family in WAITING_FAMILIES:
        return None
    work = Work(group.flops // group.calls, (group.matmul_flops or 0) // group.calls)
    return _floor(work, group.dtype, traffic.accesses(), hardware)


def cold_floor(work: Work, dtype: str | None, hardware: Hardware) -> Floor:
    """With empty caches, every byte comes from DRAM."""
    memory_s = work.bytes / (hardware.bandwidth["DRAM"] or math.inf)
    return Floor(_compute_floor_s(work, dtype, hardware) or 0, memory_s, "DRAM")


def bus_factor(op: str, ranks: int) -> float:
    """The share of a collective's payload that must cross each rank's link, as nccl-tests defines it."""
    share = (ranks - 1) / ranks
    if op == "all_reduce":
        return 2 * share
    return 1.0 if op in ("broadcast", "reduce", "send_recv") else share


def all_reduce_floor(nbytes: float, devices: int, hardware: Hardware) -> Floor:
    rate = hardware.link_among(devices) or hardware.host_bandwidth or USUAL_HOST_BANDWIDTH
    return Floor(0, bus_factor("all_reduce", devices) * nbytes / rate, None)


def transfer_floor(work: Work, name: str, hardware: Hardware) -> Floor | None:
    """A copy that leaves a GPU is bound by a link. `name` is the profiler's, which gives its direction."""
    level, rate = ("link", hardware.link_among(2)) if "PtoP" in name else ("PCIe", hardware.host_bandwidth)
    return Floor(0.0, work.bytes / rate, level) if rate and "HtoH" not in name else None
