"""A workload's ops against their floors, and what to do about the gap."""

from __future__ import annotations

import os
import re
from typing import Literal

import msgspec

from ridgeline import presenting, store, units
from ridgeline.records.contractions import Contraction
from ridgeline.records.hardware import Hardware, Rate
from ridgeline.records.ops import ITEM_BYTES
from ridgeline.records.samples import Samples, Seconds
from ridgeline.records.script import ScriptRun, Throughput
from ridgeline.records.source import Activity, Allocated, Line, MemoryPoint, StepPhase
from ridgeline.records.timeline import Scatter, Straggler, Timeline

BETWEEN_OPS = "(between ops)"
CONTRACTIONS = ("matmul", "convolution", "attention", "recurrent")  # families of rows
COLLECTIVE = "collective"  # the family of rows that are communication, which has no floor
TRANSFER = "transfer"  # and of copies to or from the host
WAITING_FAMILIES = (COLLECTIVE, TRANSFER)  # their time depends on other ranks, or on the host
# Families of the rows that are named for a kernel, by why no op stands behind it.
REPLAYED, UNLINKED, DIRECT = "graph kernel", "unlinked kernel", "direct kernel"
MAX_LABEL_LENGTH = 90
WORTH_NAMING = 0.1  # stalls, as a share of all the time
Bound = Literal["compute", "memory", "overhead"]
Phase = Literal["forward", "backward", "optimizer"]


def short_name(name: str) -> str:
    """A C++ kernel's name without its namespaces and parameters, and as much of the rest as fits a line."""
    if name.endswith(")") and ("::" in name or name.startswith(("void ", "nccl"))):
        name = re.sub(r"^.*?(?:void|::type) |\(anonymous namespace\)::|\b\w+::", "", name[:2000])
        name = re.sub(r"(?<=[\w>])\(.*", "", name)
    return name if len(name) <= MAX_LABEL_LENGTH else name[: MAX_LABEL_LENGTH - 1] + "…"


class Layer(msgspec.Struct, frozen=True):
    """One of the repeated layers that a row folds together."""

    module: str | None
    calls: int
    time_s: Seconds
    samples: Samples


class OpGroup(msgspec.Struct, frozen=True, kw_only=True):
    """Like calls of one op, and their work together: all that a forecast reads. None means unknown."""

    op: str
    phase: Phase = "forward"
    family: str | None = None
    dtype: str | None = None
    calls: int
    flops: int | None
    matmul_flops: int | None
    bytes: int | None
    persistent_bytes: int | None = None  # the part that is weights, optimizer state or a KV cache
    contractions: list[Contraction] = []  # of one call, where its cost rule gives them

    @property
    def weight_sets(self) -> int:
        """How many of the calls have persistent data of their own."""
        return self.calls

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES.get(self.dtype or "", 4)

    @property
    def short_op(self) -> str:
        return self.op.removeprefix("aten::")

    @property
    def label(self) -> str:
        name = short_name(self.short_op).replace("scaled_dot_product_", "")
        name = name.lstrip("_") if self.op.startswith("aten::") else name
        return f"{name} (backward)" if self.phase == "backward" and "backward" not in name else name


class Row(OpGroup, frozen=True, kw_only=True):
    """All calls of one op on one set of shapes in one module, with their time."""

    module: str | None
    shapes: list[list[int]] | None
    time_s: Seconds
    floor_s: Seconds | None
    recoverable_s: Seconds | None
    bound: Bound | None
    level: str | None = None  # the memory level that limits it most
    kernels: list[str] = []  # the names of the first few that it launches
    layers: list[Layer] = []
    file: str | None = None  # the user's line with most of its time
    line: int | None = None

    @property
    def weight_sets(self) -> int:
        """A layer that is called twice has one weight."""
        return len(self.layers) or self.calls

    @property
    def shape_text(self) -> str:
        """The two largest operands, in argument order: enough to recognise the op by."""
        shapes = [shape for shape in self.shapes or () if shape]
        main = sorted(sorted(range(len(shapes)), key=lambda i: -len(shapes[i]))[:2])
        return "x".join("[" + ",".join(map(str, shapes[i])) + "]" for i in main)

    @property
    def is_uncosted(self) -> bool:
        return None in (self.flops, self.bytes) and self.family != COLLECTIVE

    @property
    def efficiency(self) -> float | None:
        """The floor over the time: 1 is at the limit."""
        return self.floor_s / self.time_s if self.floor_s is not None and self.time_s else None


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    title: str
    detail: str
    advice: str
    at_stake_s: Seconds
    at_stake_bytes: int | None = None  # in a finding about memory
    file: str | None = None
    line: int | None = None
    rows: list[int] = []  # positions in Profile.rows


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    """Times and work are for one call, or the whole of a trace. Totals leave out the rows that have no figure."""

    format: int = store.FORMAT
    name: str
    settings: dict[str, str | int] = {}
    wall_s: Seconds
    floor_s: Seconds | None
    recoverable_s: Seconds | None
    uncosted_s: Seconds
    kernel_s: Seconds | None = None
    flops: int | None
    matmul_flops: int | None
    bytes: int | None
    peak_memory_bytes: int | None = None
    cores_busy: float | None = None
    samples: Samples
    consecutive: int | None = None  # the most of a live run's samples that were timed in a row
    gauges: dict[str, list[Rate]] = {}  # the speed of fixed jobs that ran between the calls
    steps: int | None = None  # in a trace that marks them; `samples` then has their times
    timelines: list[Timeline] = []  # one for each device. A script's are of one step, if it has ranks or a GPU
    rank: int | None = None  # of a script's several, the one whose step the rest describes
    straggler: Straggler | None = None
    scatter: Scatter | None = None  # in a trace
    run: ScriptRun | None = None  # of a script, whose `wall_s` is the mean of its `samples`
    throughput: Throughput | None = None
    phases: dict[StepPhase, Seconds] | None = None
    lines: list[Line] | None = None  # the longest first
    activities: list[Activity] | None = None  # the longest first
    sources: dict[str, dict[int, str]] = {}  # by file and line number: the code around what the profile names
    memory: list[Allocated] | None = None  # the largest first
    memory_curve: list[MemoryPoint] | None = None
    memory_growth_bytes: int | None = None  # from one step to the next
    prefill: Profile | None = None  # where the step is one token of generate()
    findings: list[Finding]
    notes: list[str] = []
    rows: list[Row]
    hardware: Hardware | None

    @property
    def is_trace(self) -> bool:
        """Whether the rows are totals over all its steps and devices, taken under the profiler."""
        return bool(self.timelines) and self.run is None

    @property
    def has_modules(self) -> bool:
        return any(row.module and row.phase != "optimizer" for row in self.rows)

    @property
    def verdict(self) -> str:
        kind = self.run.kind if self.run else None
        return self.verdict_on(
            "for the whole script" if kind == "script" else "a decode step" if kind == "decode" else "a step"
        )

    def verdict_on(self, span: str) -> str:
        """`span` says what was timed, as in "a step"."""
        text = self._trace_verdict() if self.is_trace else self._live_verdict(span)
        if self.floor_s and self.uncosted_s > 0.01 * self.wall_s:
            text += f" {units.seconds(self.uncosted_s)} is uncosted."
        return text + self._slow_steps()

    def _slow_steps(self) -> str:
        """A median hides them, and a script's mean hides that they are few."""
        if sum(self.samples.stalls_s()) <= WORTH_NAMING * sum(self.samples.times_s):
            return ""
        name, time_s = ("median", self.samples.median_s) if self.run else ("mean", self.samples.mean_s)
        return f" {self.samples.describe_stalls()}, and the {name} step is {units.seconds(time_s)}."

    def _trace_verdict(self) -> str:
        text = f"{units.seconds(self.wall_s)} traced"
        if self.steps:
            text += f" ({units.plural(self.steps, 'step')} of {units.seconds(self.samples.median_s)})"
        if self.timelines[0].device is not None and (wall_s := sum(each.total.wall_s for each in self.timelines)):
            share = units.percent(sum(each.total.compute_s for each in self.timelines) / wall_s)
            text += f", with the GPU{'s' * (len(self.timelines) > 1)} computing for {share} of it"
        time_s = sum(row.time_s for row in self.rows if row.floor_s is not None)
        if not (self.floor_s and time_s):
            return f"{text}. No floor is known."
        return f"{text}. Ops take {units.seconds(time_s)} {self._against(self.floor_s, time_s)}"

    def _live_verdict(self, span: str) -> str:
        text = f"{units.seconds(self.wall_s)} {span}"
        if self.run and not self.rows:
            return f"{text}. No ops were captured, so no floor is known."
        if not (self.floor_s and self.wall_s):
            return f"{text}, with no work that could be set against a floor."
        return f"{text} {self._against(self.floor_s, self.wall_s)}"

    def _against(self, floor_s: float, time_s: float) -> str:
        return (
            f"against a floor of {units.seconds(floor_s)}: {units.percent(floor_s / time_s)} of the hardware's limit,"
            f" with up to {units.seconds(self.recoverable_s)} to win back."
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON that `ridgeline.load` reads, or an offline HTML report, by the file's suffix."""
        presenting.of_profile(self).save(os.fspath(path))

    def _repr_html_(self) -> str:
        return presenting.of_profile(self).notebook_html()

    def __repr__(self) -> str:
        return f"<Profile of {self.name}: {self.verdict}>"
