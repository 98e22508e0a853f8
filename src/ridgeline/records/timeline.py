"""Where a trace's time, or a script's step, went on one device."""

from typing import Literal

import msgspec

from ridgeline.records.samples import Seconds

# Why a GPU had nothing to run. "other" is waits between queued kernels, and whatever the trace can't explain.
IdleCause = Literal["launch", "sync", "data", "allocation", "other"]


class Split(msgspec.Struct, frozen=True):
    """A span of time in four parts that add up to it. Overlapping work counts as the first part that applies."""

    name: str
    wall_s: Seconds
    compute_s: Seconds
    communication_s: Seconds  # exposed: no compute ran beside it
    copy_s: Seconds
    idle_s: Seconds


class Collective(msgspec.Struct, frozen=True, kw_only=True):
    """All calls of one collective at one size. Their time includes waiting for the other ranks."""

    op: str
    bytes: int | None  # the larger of its input and output
    ranks: int | None
    calls: int
    time_s: Seconds
    bus_bandwidth: float | None
    best_bus_bandwidth: float | None  # of the fastest call, which waited least
    waiting_s: Seconds | None = None  # what its calls take beyond the fastest. None for a single call


class Straggler(msgspec.Struct, frozen=True):
    """The rank that the others wait for."""

    rank: int
    lag_s: Seconds  # behind the median of the others
    sign: Literal["collectives", "work"]  # it spends the least time in the one, or the most on the other


class Scatter(msgspec.Struct, frozen=True, kw_only=True):
    """Standard errors of one step's times, as the calls and waits inside it show them."""

    calls: int  # in a step
    work_s: Seconds  # of the kernels' time, or on a CPU the ops'
    step_s: Seconds
    crowding: float  # how far other programs may have stretched a CPU's ops; 1 if nothing shows that they did


class Stalls(msgspec.Struct, frozen=True):
    """Gaps far longer than issuing an op takes, in which the host was busy with something else."""

    count: int
    time_s: Seconds
    longest_s: Seconds
    scope: str | None  # the innermost around the longest


class Timeline(msgspec.Struct, frozen=True, kw_only=True):
    rank: int | None
    device: int | None  # the GPU's index; None for a CPU
    total: Split
    steps: list[Split] | None
    idle_causes: dict[IdleCause, Seconds] = {}
    unseen_s: Seconds = 0  # of "other": before the first event, while launched work waited behind some that isn't there
    latency_s: Seconds = 0  # of "other" too: from a late launch to its kernel's start
    stalls: Stalls | None = None  # in a trace: part of "launch", or of a CPU's idle time
    waits_in: list[str] = []  # the ops in which the host waited longest for the GPU
    collective_s: Seconds = 0  # while any is running, exposed or not
    collectives: list[Collective] = []
