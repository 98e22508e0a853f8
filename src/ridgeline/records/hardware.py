"""A device's ceilings, and where each figure came from."""

from typing import Annotated, Literal

import msgspec

from ridgeline import units
from ridgeline.store import FORMAT
from ridgeline.sysinfo import System

LEVELS = ("L1", "L2", "L3", "DRAM")
FUNCTIONS = ("exp", "tanh", "erf", "gelu", "softmax")
FP32_MATRIX = "fp32_matrix"  # a key of peak_flops, where matrix units run true fp32 faster than vector units
Origin = Literal["measured", "datasheet", "estimated"]
Rate = Annotated[float, msgspec.Meta(ge=1, le=1e24)]


class MatmulRate(msgspec.Struct, frozen=True):
    """What torch's own matmul achieved: a yardstick, not a ceiling."""

    flops: Rate
    native: bool
    onednn_flops: Rate | None = None  # torch's other CPU library, which fp32 matmuls don't use by default


class SweepPoint(msgspec.Struct, frozen=True):
    """Bytes a second for each kind of traffic over one working set."""

    bytes: Annotated[int, msgspec.Meta(gt=0)]
    read: Rate
    copy: Rate
    update: Rate

    @property
    def best(self) -> float:
        return max(self.read, self.copy, self.update)


class Hardware(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str
    kind: Literal["cpu", "gpu"]
    threads: int | None = None
    peak_flops: dict[str, Rate | None]  # by dtype; None where unsupported or unknown
    bandwidth: dict[str, Rate | None]  # by level, for the best kind of traffic; None for an absent level
    read_bandwidth: dict[str, Rate | None] = {}
    capacity_bytes: dict[str, int] = {}  # the working set that each cache level holds
    memory_bytes: int | None = None
    multiprocessors: int | None = None
    host_bandwidth: Rate | None = None  # to the host, one way
    link_bandwidth: Rate | None = None  # to all the other GPUs together, one way
    peer_bandwidth: Rate | None = None  # to any one of them, where no switch lets it have the whole
    linked_gpus: int | None = None  # how many those links join. Any further ones are behind the host's link
    watts: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None  # the power limit, which caps sustained clocks
    function_rates: dict[str, Rate] = {}  # evaluations a second of each of FUNCTIONS, in fp32
    origin: dict[str, Origin] = {}  # keyed like "peak_flops.fp32"
    method: str = ""
    matmul: dict[str, MatmulRate] = {}
    sweep: list[SweepPoint] = []
    system: System | None = None
    notes: list[str] = []

    @property
    def title(self) -> str:
        return self.name + (f", {units.plural(self.threads, 'thread')}" if self.threads else "")

    def ridge(self, dtype: str = "fp32") -> float | None:
        """The intensity, in FLOPs a byte, above which an op fed from DRAM is compute-bound."""
        peak, bandwidth = self.peak_flops.get(dtype), self.bandwidth.get("DRAM")
        return peak / bandwidth if peak and bandwidth else None

    def link_among(self, gpus: int | None) -> float | None:
        """What one of so many GPUs can send to the rest. In a mesh, the links to those outside the group lie idle."""
        if not (self.peer_bandwidth and gpus):
            return self.link_bandwidth
        reached = self.peer_bandwidth * max(1, gpus - 1)
        return min(reached, self.link_bandwidth or reached)

    def levels(self) -> dict[str, float]:
        """Bandwidth of each level that is present, nearest first."""
        return {level: rate for level in LEVELS if (rate := self.bandwidth.get(level))}
