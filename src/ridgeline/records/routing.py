"""Policies for devices that nobody measured, and how well policies do."""

from typing import Literal

import msgspec

from ridgeline.records.policy import Policy, Regret
from ridgeline.store import FORMAT


class Chip(msgspec.Struct, frozen=True):
    name: str
    gpu_cores: int
    cpu_cores: int
    gpu_score: float | None = None
    cpu_score: float | None = None
    bandwidth_gbs: float | None = None

    @property
    def title(self) -> str:
        return f"{self.name} ({self.gpu_cores} GPU cores)"


class Slowdown(msgspec.Struct, frozen=True, kw_only=True):
    """How much slower than the anchor's a chip's GPU is taken to be, each against its own CPU."""

    chip: Chip
    anchor: Chip
    basis: Literal["measured", "benchmarks", "core counts"]
    q: float
    q_bandwidth: float
    margin: float
    compute: float
    bandwidth: float


class Estimate(msgspec.Struct, kw_only=True):
    slowdown: Slowdown
    one_factor: bool
    kinds: dict[str, str]  # what limits each backend
    calibration_points: int
    policy: Policy
    notes: list[str]


class Entry(msgspec.Struct):
    anchor: Chip
    compute: float
    bandwidth: float
    policy: Policy


class ChipRow(msgspec.Struct):
    slowdown: Slowdown
    entry: int


class PolicyTable(msgspec.Struct, kw_only=True):
    """A policy for each anchor and pair of slowdowns, and a row for each chip that points to one."""

    format: int = FORMAT
    one_factor: bool
    kinds: dict[str, str]
    entries: list[Entry]
    chips: list[ChipRow]
    notes: list[str]


class Simulated(msgspec.Struct):
    slowdown: float
    regrets: dict[str, Regret]


class CoreCounts(msgspec.Struct):
    chips: int
    typical_q_error: float  # the geomean factor between q from core counts and q from benchmarks
    worst_q_error: float
    regrets: dict[str, Regret]


class SecondDevice(msgspec.Struct):
    slowdown: Slowdown
    regrets: dict[str, Regret]
    calibration_points: list[dict[str, float]]


class Study(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    source: str
    device: Chip | None
    regret: Regret  # cross-validated
    fitted: Regret  # on the points that the policy was fitted to
    always: dict[str, Regret]  # of each backend alone
    default: str
    kinds: dict[str, str]
    simulated: list[Simulated] = []
    core_counts: CoreCounts | None = None
    second_device: SecondDevice | None = None
    notes: list[str] = []
