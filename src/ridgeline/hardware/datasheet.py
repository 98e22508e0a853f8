"""A device's published figures, in the units in which they are published, and the ceilings that follow."""

from typing import Annotated, Literal

import msgspec

from ridgeline.records import LEVELS, Hardware
from ridgeline.records.hardware import FUNCTIONS, Origin

Figure = Annotated[float, msgspec.Meta(gt=1e-3, lt=1e6)]
L2_BYTES_A_CLOCK = 32  # to each multiprocessor: a sector. No vendor publishes L2 bandwidth.
PCIE_3_BYTES_A_SECOND = 15.75e9  # 16 lanes, one way. Each generation doubles it.


class Datasheet(msgspec.Struct, frozen=True, kw_only=True):
    """Peaks are dense. None is unsupported or unknown."""

    name: str
    kind: Literal["cpu", "gpu"] = "gpu"
    fp64_tflops: Figure | None = None
    fp32_tflops: Figure
    fp32_matrix_tflops: Figure | None = None
    tf32_tflops: Figure | None = None
    fp16_tflops: Figure | None = None
    bf16_tflops: Figure | None = None
    fp8_tflops: Figure | None = None
    fp4_tflops: Figure | None = None
    int8_tops: Figure | None = None
    mem_bw_gbs: Figure
    mem_gb: Figure | None = None
    sm_or_cu: Annotated[int, msgspec.Meta(gt=0, lt=10**6)] | None = None
    lanes: Annotated[int, msgspec.Meta(gt=0, lt=10**4)] | None = None  # fp32 multiply-adds a multiprocessor and clock
    l2_mb: Figure | None = None
    pcie_gen: Annotated[int, msgspec.Meta(ge=1, le=9)] | None = None
    host_gbs_per_direction: Figure | None = None  # where that link isn't PCIe
    link_gbs_per_direction: Figure | None = None
    peer_gbs_per_direction: Figure | None = None  # where each GPU has a link of its own to each other one
    linked_gpus: Annotated[int, msgspec.Meta(gt=0, lt=10**6)] = 8  # that the links join
    special_lanes: Annotated[int, msgspec.Meta(gt=0, lt=10**4)] = 16  # special functions a multiprocessor and clock
    watts: Figure | None = None  # the board's power limit
    estimated: list[str] = []  # the fields whose figures no source confirms
    notes: str = ""

    def hardware(self, method: str) -> Hardware:
        peaks = {dtype: rate * 1e12 for dtype, field in PEAKS.items() if (rate := getattr(self, field))}
        fields = {f"peak_flops.{dtype}": PEAKS[dtype] for dtype in peaks} | {"bandwidth.DRAM": "mem_bw_gbs"}
        origin: dict[str, Origin] = {
            key: "estimated" if field in self.estimated else "datasheet" for key, field in fields.items()
        }
        bandwidth: dict[str, float | None] = dict.fromkeys(LEVELS) | {"DRAM": self.mem_bw_gbs * 1e9}
        capacity = {}
        clocks = peaks["fp32"] / (2 * self.lanes) if self.lanes else 0.0  # a second, over all multiprocessors
        functions = dict.fromkeys(FUNCTIONS if clocks and self.kind == "gpu" else (), self.special_lanes * clocks)
        origin |= {f"function_rates.{name}": "estimated" for name in functions}
        if self.l2_mb and clocks:
            bandwidth["L2"], origin["bandwidth.L2"] = L2_BYTES_A_CLOCK * clocks, "estimated"
            capacity["L2"] = int(self.l2_mb * 2**20)
        if "link_gbs_per_direction" in self.estimated:
            origin["link_bandwidth"] = "estimated"
        pcie = PCIE_3_BYTES_A_SECOND * 2.0 ** (self.pcie_gen - 3) if self.pcie_gen else None
        return Hardware(
            name=self.name,
            kind=self.kind,
            peak_flops=dict(peaks),
            bandwidth=bandwidth,
            capacity_bytes=capacity,
            memory_bytes=int(self.mem_gb * 2**30) if self.mem_gb else None,
            multiprocessors=self.sm_or_cu,
            host_bandwidth=self.host_gbs_per_direction * 1e9 if self.host_gbs_per_direction else pcie,
            link_bandwidth=self.link_gbs_per_direction and self.link_gbs_per_direction * 1e9,
            peer_bandwidth=self.peer_gbs_per_direction and self.peer_gbs_per_direction * 1e9,
            linked_gpus=self.linked_gpus if self.link_gbs_per_direction else None,
            watts=self.watts,
            function_rates=functions,
            origin=origin,
            method=method,
            notes=[self.notes] if self.notes else [],
        )


# Each dtype's field.
PEAKS = {name.rpartition("_")[0]: name for name in Datasheet.__struct_fields__ if name.endswith(("_tflops", "_tops"))}
