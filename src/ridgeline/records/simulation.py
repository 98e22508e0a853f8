"""A tiled accelerator, and what workloads did on it. Times are in ns, in which GB/s is bytes a ns."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ridgeline.store import FORMAT

ELEMENT_BYTES = {"f32": 4, "f16": 2, "bf16": 2, "f8": 1, "i8": 1}
MAX_NAME_LENGTH = 255
TILE_LIMIT = 50_000  # past which the analytic model answers
STAGES = ("DMA_READ", "FETCH", "GEMM", "MATH", "STORE", "DMA_WRITE")
ENGINES = ("dma", "hbm", "fetch", "store", "gemm", "math")
Variant = Literal["ref_ref", "load_ref", "load_load"]
VARIANTS: tuple[Variant, ...] = ("ref_ref", "load_ref", "load_load")
Limiter = Literal["gemm", "hbm", "buffer", "math", "slots", "fill"]
Value = int | float | str | bool

Count = Annotated[int, Meta(ge=1, le=4096)]
Rate = Annotated[float, Meta(ge=1e-3, le=1e6)]
Delay = Annotated[float, Meta(ge=0, le=1e6)]
Amount = Annotated[float, Meta(ge=0, le=1e60)]
Window = Annotated[float, Meta(ge=1e-12, le=1e60)]


class TileShape(Struct, frozen=True):
    m: Count
    k: Count
    n: Count
    dtype: Literal["f32", "f16", "bf16", "f8", "i8"]


class Pe(Struct, frozen=True):
    count: Count
    split: Literal["rows", "columns"]
    tiles_in_flight: Count


class GemmEngine(Struct, frozen=True):
    tflops: Rate


class MathEngine(Struct, frozen=True):
    gflops: Rate


class Buffer(Struct, frozen=True):
    kib: Annotated[int, Meta(ge=1, le=2**24)]
    gbs: Rate
    shared_port: bool


class Dma(Struct, frozen=True):
    latency_ns: Delay
    request_ns: Delay


class Hbm(Struct, frozen=True):
    channels: Count
    channel_gbs: Rate
    shared_by: Count


class Topology(Struct, frozen=True):
    name: Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
    tile: TileShape
    pe: Pe
    gemm: GemmEngine
    math: MathEngine
    buffer: Buffer
    dma: Dma
    hbm: Hbm

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.tile.dtype]

    @property
    def a_bytes(self) -> int:
        return self.tile.m * self.tile.k * self.element_bytes

    @property
    def b_bytes(self) -> int:
        return self.tile.k * self.tile.n * self.element_bytes

    @property
    def out_bytes(self) -> int:
        return self.tile.m * self.tile.n * self.element_bytes

    @property
    def tile_flops(self) -> int:
        return 2 * self.tile.m * self.tile.k * self.tile.n

    @property
    def fetch_ns(self) -> float:
        return (self.a_bytes + self.b_bytes) / self.buffer.gbs

    @property
    def gemm_ns(self) -> float:
        return self.tile_flops / (1e3 * self.gemm.tflops)

    @property
    def store_ns(self) -> float:
        return self.out_bytes / self.buffer.gbs

    def math_ns(self, flops_an_element: int) -> float:
        return flops_an_element * self.tile.m * self.tile.n / self.math.gflops

    def transfer_ns(self, size_bytes: int) -> float:
        """One request, striped over a stack's channels."""
        return self.dma.request_ns + size_bytes / self.stack_gbs

    @property
    def stack_gbs(self) -> float:
        return self.hbm.channels * self.hbm.channel_gbs

    @property
    def stacks(self) -> int:
        return -(-self.pe.count // self.hbm.shared_by)

    @property
    def peak_tflops(self) -> float:
        return self.pe.count * self.gemm.tflops

    @property
    def peak_gbs(self) -> float:
        return self.stacks * self.stack_gbs


class Use(Struct, frozen=True):
    """Of an engine or a stage, over all PEs."""

    count: int
    busy_ns: Amount  # the intervals' sum
    wall_ns: Amount | None  # their union, which only a simulation knows
    occupancy: Amount  # busy_ns over the window, for each copy. A stage that overlaps itself can pass 1


class Result(Struct, kw_only=True, frozen=True):
    """One workload in one staging. One that doesn't fit has a problem and no times."""

    name: str
    workload: Literal["gemm", "attention"]
    M: int
    K: int
    N: int
    variant: Variant
    calls: int = 1  # in a profile; every other figure is for one call
    source: Literal["simulated", "analytic"] | None = None
    problem: str | None = None
    under_tile: bool
    flops: int  # useful ones
    padded_flops: int
    read_bytes: int
    write_bytes: int
    bytes: int
    intensity: Amount
    tiles: int
    pes: int  # that have tiles; shares of peak count the idle ones too
    staged_bytes: int  # on the fullest PE
    slots: int  # tiles that can be in flight there
    window_ns: Window | None = None
    tflops: Amount | None = None
    efficiency: Amount | None = None
    hbm_utilization: Amount | None = None
    analytic_window_ns: Window | None = None
    analytic_efficiency: Amount | None = None
    limiter: Limiter | None = None
    engines: dict[str, Use] = {}
    stages: dict[str, Use] = {}
    data_matches: bool | None = None


class Variation(Struct, frozen=True):
    """The rows again, with one parameter changed."""

    parameter: str
    value: Value
    windows_ns: list[Window | None]


class Sweep(Struct, kw_only=True):
    format: int = FORMAT
    kind: Literal["simulation"] = "simulation"
    profile: str | None = None  # whose GEMMs the rows are
    math: str | None = None
    topology: Topology
    tile_limit: int
    rows: Annotated[list[Result], Meta(min_length=1)]
    variations: list[Variation] = msgspec.field(default_factory=list)
    notes: list[str] = msgspec.field(default_factory=list)
