"""A workload's ops against their floors, and what to do about the gap."""

from __future__ import annotations

import os
import re
import statistics
from typing import Literal

import msgspec

from ridgeline import presenting, store, units
from ridgeline.records.budget import Budget
from ridgeline.records.contractions import Contraction
from ridgeline.records.hardware import Hardware, Rate
from ridgeline.records.ops import ITEM_BYTES
from ridgeline.records.samples import Samples, Seconds
from ridgeline.records.script import ScriptRun, Throughput
from ridgeline.records.source import Activity, Allocated, Line, MemoryPoint, StepPhase
from ridgeline.records.timeline import Scatter, Straggler, Timeline

BETWEEN_OPS = "(between ops)"
CONTRACTIONS = ("matmul", "convolution", "attention", "recurrent")  # families of rows
COLLECTIVE = "collective"  # the family of rows that are communication
TRANSFER = "transfer"  # and of copies to or from the host
WAITING_FAMILIES = (COLLECTIVE, TRANSFER)  # their time depends on other ranks, or on the host
# Families of the rows that are named for a kernel, by why no op stands behind it.
REPLAYED, UNLINKED, DIRECT = "graph kernel", "unlinked kernel", "direct kernel"
BY_NAME = (REPLAYED, UNLINKED, DIRECT)
MAX_LABEL_LENGTH = 90
MANGLED = re.compile(r"(\d+)(?=[A-Za-z_])")
WORTH_NAMING = 0.1  # stalls, as a share of all the time
Bound = Literal["compute", "memory", "overhead"]
Phase = Literal["forward", "backward", "optimizer"]
# Where the work of a row comes from, if the trace doesn't record it.
Inference = Literal["twin", "eager trace", "model", "routing"]
Role = Literal[
    "collective",
    "KV cache",
    "experts",
    "rotary",
    "attention",
    "norm",
    "convolution",
    "GEMM",
    "loss",
    "softmax",
    "activation",
    "quantisation",
    "optimizer",
    "sampling",
    "copy",
    "reduction",
    "elementwise",
]


def short_name(name: str) -> str:
    """A C++ kernel's name without its namespaces and parameters, and as much of the rest as fits a line."""
    if name.endswith(")") and ("::" in name or name.startswith(("void ", "nccl"))):
        name = re.sub(r"^.*?(?:void|::type) |\(anonymous namespace\)::|\b\w+::", "", name[:2000])
        name = re.sub(r"(?<=[\w>])\(.*", "", name)
    return name if len(name) <= MAX_LABEL_LENGTH else name[: MAX_LABEL_LENGTH - 1] + "…"


def _gist(kernel: str) -> str:
    """Without the parameters that libraries generate: a mangled name's first words, or the start of any other."""
    if kernel.startswith("_Z"):
        words, at = list[str](), 0
        while len(words) < 3 and (found := MANGLED.search(kernel[:2000], at)):
            words.append(kernel[found.end() : (at := found.end() + int(found[1][:4]))])
        return "::".join(words)[:MAX_LABEL_LENGTH] or kernel[:MAX_LABEL_LENGTH]
    return re.sub(r"^(Cijk)_.*?(_MT\w+?)_.*", r"\1\2", short_name(kernel))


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
    strided_elements: int = 0  # that a GPU must index one by one, or transpose for a convolution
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
    inferred: Inference | None = None
    role: Role | None = None  # what its kernels' names show, if its work is unknown
    in_steps_s: Seconds | None = None  # of a trace's row: its time within the steps, less any that another row has too

    @property
    def label(self) -> str:
        return f"{self.role}: {_gist(self.op)}" if self.role and self.family in BY_NAME else super().label

    @property
    def costliness_s(self) -> float:
        """What rows are ranked by: the time to win back, which without a floor could be all of it."""
        return self.time_s if self.recoverable_s is None else self.recoverable_s

    @property
    def weight_sets(self) -> int:
        """A layer that is called twice has one weight."""
        return len(self.layers) or self.calls

    @property
    def shape_text(self) -> str:
        """The two largest operands, in argument order: enough to recognise the op by."""
        if self.family == COLLECTIVE and self.bytes:
            return units.size(self.bytes // self.calls)
        shapes = [shape for shape in self.shapes or () if shape]
        main = sorted(sorted(range(len(shapes)), key=lambda i: -len(shapes[i]))[:2])
        return "x".join("[" + ",".join(map(str, shapes[i])) + "]" for i in main)

    @property
    def is_uncosted(self) -> bool:
        return self.bytes is None and self.family != COLLECTIVE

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
    hints: list[str] = []  # those of the notes that don't qualify the figures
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
        if late := self.straggler:
            text += f" Rank {late.rank} is the straggler."
        return text + self._slow_steps()

    @property
    def budget(self) -> Budget:
        floor_s = recoverable_s = unknown_s = communication_s = 0.0
        for row in self.rows:
            time_s = row.time_s if row.in_steps_s is None else row.in_steps_s
            if row.family == COLLECTIVE:
                communication_s += time_s
            elif row.efficiency is None or (self.floor_s is None and self.is_trace):
                unknown_s += time_s * (not self.is_trace or row.op != BETWEEN_OPS)
            elif not (self.is_trace and row.op == BETWEEN_OPS):
                floor_s += time_s * min(1, row.efficiency)
                recoverable_s += time_s * max(0, 1 - row.efficiency)
        if not self.is_trace:
            return Budget(floor_s, recoverable_s, unknown_s, communication_s, 0)
        # The timelines have the last word. A kernel that straddles a step's end is on one side of it in its row.
        splits = [split for each in self.timelines for split in (self.steps and each.steps) or [each.total]]
        busy_s = statistics.fmean(split.compute_s + split.copy_s for split in splits)
        ops_s = floor_s + recoverable_s + unknown_s
        return Budget(
            *((busy_s * part_s / ops_s for part_s in (floor_s, recoverable_s, unknown_s)) if ops_s else (0, 0, busy_s)),
            communication_s=statistics.fmean(split.communication_s for split in splits),
            idle_s=statistics.fmean(split.idle_s for split in splits),
        )  # type: ignore[misc]

    def _slow_steps(self) -> str:
        """A median hides them, and a script's or a trace's mean hides that they are few."""
        if sum(self.samples.stalls_s()) <= WORTH_NAMING * sum(self.samples.times_s):
            return ""
        is_mean = self.run or self.is_trace
        name, time_s = ("median", self.samples.median_s) if is_mean else ("mean", self.samples.mean_s)
        return f" {self.samples.describe_stalls()}, and the {name} step is {units.seconds(time_s)}."

    def _trace_verdict(self) -> str:
        budget, ranks = self.budget, len({each.rank for each in self.timelines})
        where = "" if len(self.timelines) == 1 else " on a rank" if ranks == len(self.timelines) else " on a GPU"
        text, others = f"{units.seconds(budget.wall_s)} {'a step' if self.steps else 'traced'}{where}", budget.others()
        if not budget.floor_s:
            return f"{text}{': ' if others else ''}{units.listing(others, most=3) if others else ''}."
        costed = f"Ops with a floor take {units.seconds(budget.costed_s)} {budget.against_floor(budget.costed_s)}"
        return f"{text}. {costed}" + (f" The rest is {units.listing(others, most=3)}." if others else "")

    def _live_verdict(self, span: str) -> str:
        text, budget = f"{units.seconds(self.wall_s)} {span}", self.budget
        if self.run and not self.rows:
            return f"{text}. No ops were captured, so no floor is known."
        if not (budget.floor_s and self.wall_s):
            return f"{text}, with no work that could be set against a floor."
        rest = f" The rest is {units.listing(others, most=3)}." if (others := budget.others()) else ""
        return f"{text} {budget.against_floor(self.wall_s)}{rest}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON that `ridgeline.load` reads, or an offline HTML report, by the file's suffix."""
        presenting.of_profile(self).save(os.fspath(path))

    def _repr_html_(self) -> str:
        return presenting.of_profile(self).notebook_html()

    def __repr__(self) -> str:
        return f"<Profile of {self.name}: {self.verdict}>"
