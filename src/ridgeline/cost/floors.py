"""The least time that some work can take on some hardware."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ridgeline.cost.calls import Call, Group
from ridgeline.cost.functions import evaluation_s
from ridgeline.cost.residency import Access, Traffic
from ridgeline.records import COLLECTIVE, LEVELS, Hardware, OpGroup, Work
from ridgeline.records.hardware import FP32_MATRIX
from ridgeline.records.profile import TRANSFER, WAITING_FAMILIES

USUAL_HOST_BANDWIDTH = 31.5e9  # PCIe 4's
USUAL_NODE = 8  # GPUs
# The least share of a direct convolution's products that these need. Winograd's F(4x4, 3x3) makes 36 for 144.
SHORTCUTS = {re.compile("winograd", re.IGNORECASE): 1 / 4, re.compile("fft", re.IGNORECASE): 0.0}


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


def _floor(
    work: Work, dtype: str | None, accesses: Sequence[Access], hardware: Hardware, functions_s: float
) -> Floor | None:
    compute_s = _compute_floor_s(work, dtype, hardware)
    return None if compute_s is None else Floor(max(compute_s, functions_s), *_memory_floor(accesses, hardware))


def call_floor(call: Call, accesses: Sequence[Access], hardware: Hardware) -> Floor | None:
    if call.cost is None or not call.timed:
        return None
    if call.family == COLLECTIVE:
        return call.group and collective_floor(call.name, call.cost.bytes, call.group, hardware)
    if call.family == TRANSFER:
        names = [call.name, *(kernel.name for kernel in call.kernels())]
        return transfer_floor(call.cost, " ".join(names), hardware)
    functions_s = evaluation_s(call.name, call.cost.flops, hardware, call.op)
    floor = _floor(call.cost, call.cost.dtype, accesses, hardware, functions_s)
    if floor and call.family == "convolution":
        shares = (share for kernel in call.kernels() for name, share in SHORTCUTS.items() if name.search(kernel.name))
        return floor._replace(compute_s=floor.compute_s * min(shares, default=1))
    return floor


def group_floor(group: OpGroup, traffic: Traffic, hardware: Hardware) -> Floor | None:
    """Of one of its calls."""
    if group.flops is None or group.bytes is None or group.family in WAITING_FAMILIES:
        return None
    work = Work(group.flops // group.calls, (group.matmul_flops or 0) // group.calls)
    return _floor(work, group.dtype, traffic.accesses(), hardware, evaluation_s(group.op, work.flops, hardware))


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


def collective_floor(op: str, nbytes: int, group: Group, hardware: Hardware) -> Floor | None:
    """The longer of two times: for what a rank must send in all, and for its part of what must leave its node.

    The network is taken to be as fast as the GPU's link to its host, which a network card can't beat.
    """
    if hardware.kind != "gpu" or not (host := hardware.host_bandwidth or hardware.link_bandwidth) or op == "collective":
        return None
    node = hardware.linked_gpus or USUAL_NODE
    nodes = Counter(rank // node for rank in group.ranks or range(min(group.size, 2**16)))
    near = max(nodes.values())
    # A switch that adds, as NVLink's does from Hopper on, has each rank send its buffer only once.
    is_added = op == "all_reduce" and group.size > 1 and not hardware.peer_bandwidth
    sent = nbytes * (1.0 if is_added and hardware.peak_flops.get("fp8") else bus_factor(op, group.size))
    if len(nodes) == 1:
        link = hardware.link_among(near)
        return Floor(0, sent / (link or host) if group.size > 1 else 0, "link" if link else "PCIe")
    within_s = sent / (host + ((near > 1 and hardware.link_among(near)) or 0))
    far = 1 - near / group.size
    leaving = {"all_to_all": far, "send_recv": 0, "all_reduce": 1 / near}.get(op, far / near)
    across_s = nbytes * leaving / host
    return Floor(0, max(within_s, across_s), "network" if across_s >= within_s else "link")


def transfer_floor(work: Work, name: str, hardware: Hardware) -> Floor | None:
    """A copy that leaves a GPU is bound by a link. `name` is the profiler's, which gives its direction."""
    level, rate = ("link", hardware.link_among(2)) if "PtoP" in name else ("PCIe", hardware.host_bandwidth)
    return Floor(0.0, work.bytes / rate, level) if rate and "HtoH" not in name else None
