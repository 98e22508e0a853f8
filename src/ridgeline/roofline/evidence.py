"""What the findings are drawn from, and the phrases that they share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from ridgeline import units
from ridgeline.cost.rows import RowKey, Scored
from ridgeline.grouping import grouped
from ridgeline.records import BETWEEN_OPS, Hardware, MatmulRate, Row, Site, Straggler, Timeline
from ridgeline.records.script import ScriptRun
from ridgeline.roofline.memory.use import Memory

WORTH_SAYING = 0.02  # of the step's time
MAX_OF_A_KIND = 3
LONG_GAP_S = 200e-6  # far more than dispatching one op takes
K = TypeVar("K")


class Usage(NamedTuple):
    """What the operating system counted during the unprofiled calls."""

    threads: int
    cores_busy: float
    system_s: float  # a step, summed over threads
    page_faults: float | None  # a step
    working: int = 0  # the process's threads that did much, torch's or not
    waited_s: float = 0  # by them for a core, a step


class Rows(dict[int, Row]):
    """Some rows by their place in the profile, which has the costliest first, and their totals."""

    def __init__(self, rows: Mapping[int, Row]) -> None:
        super().__init__(rows)
        self.calls = sum(row.calls for row in rows.values())
        self.flops = sum(row.flops or 0 for row in rows.values())
        self.bytes = sum(row.bytes or 0 for row in rows.values())
        self.time_s = sum(row.time_s for row in rows.values())
        self.floor_s = sum(row.floor_s or 0 for row in rows.values())
        self.recoverable_s = sum(row.recoverable_s or 0 for row in rows.values())

    @property
    def top(self) -> Row:
        return next(iter(self.values()))

    @property
    def longest(self) -> Row:
        return max(self.values(), key=lambda row: row.time_s)

    @property
    def against_floor(self) -> str:
        return f"{units.seconds(self.time_s)} against a floor of {units.seconds(self.floor_s)}"

    @property
    def places(self) -> str:
        """The modules that hold most of their time."""
        modules = self.by(lambda row: row.module or row.label)
        return units.listing(sorted(modules, key=lambda name: modules[name].time_s, reverse=True), most=2)

    def by(self, key: Callable[[Row], K]) -> dict[K, "Rows"]:
        groups = grouped(self.items(), lambda placed: key(placed[1]))
        return {name: Rows(dict(group)) for name, group in groups.items()}


class Script(NamedTuple):
    """What a script did outside its steps."""

    run: ScriptRun
    saves: int = 0  # steps that were followed by a checkpoint
    save_s: float = 0  # what those checkpoints took
    save_site: Site | None = None
    graded_site: Site | None = None  # a call of the model that records gradients which nothing uses
    workers: int | None = None  # of the DataLoader, if it has any
    samples: int | None = None  # in a step
    rank: int | None = None
    sharers: int | None = 1  # the ranks that run on its cores, itself among them
    lateness: tuple[Site, float] | None = None  # the line that takes it most longer than the other ranks


class Context(NamedTuple):
    """What a trace shows of how its work was run."""

    has_graphs: bool = False
    is_served: bool = False  # by vLLM or SGLang
    has_model: bool = False  # the user named the one that was served


@dataclass
class Evidence:
    rows: Sequence[Row]
    positions: Mapping[RowKey, int]
    calls: Sequence[Scored]  # in the order in which they ran
    wall_s: float
    hardware: Hardware | None
    usage: Usage | None
    timelines: Sequence[Timeline] = ()
    straggler: Straggler | None = None
    python: Mapping[Site, float] = field(default_factory=dict)  # the time between ops, where it is known whose it is
    script: Script | None = None
    memory: Memory | None = None
    sync_site: Site | None = None  # where the host waits longest for its GPU
    context: Context = field(default_factory=Context)
    explained_sites: set[Site] = field(default_factory=set)  # of `python`
    explained: set[int] = field(default_factory=set)

    @property
    def is_trace(self) -> bool:
        """Its rows and `wall_s` add up all its steps and devices."""
        return bool(self.timelines) and self.script is None

    @property
    def own_timelines(self) -> Sequence[Timeline]:
        """Those whose time is in the rows."""
        return [each for each in self.timelines if not self.script or each.rank == self.script.rank]

    @property
    def on_cpu(self) -> bool:
        if self.timelines:
            return self.timelines[0].device is None
        return self.hardware is not None and self.hardware.kind == "cpu"

    @property
    def times_kernels(self) -> bool:
        """Whether the rows hold a GPU's time, and not the host's."""
        return not self.on_cpu if self.timelines else any(row.kernels for row in self.rows)

    @cached_property
    def is_training(self) -> bool:
        return any(row.phase != "forward" for row in self.rows)

    @cached_property
    def is_compiled(self) -> bool:
        return any(row.family == "compiled" or row.op.startswith("triton_") for row in self.rows)

    @cached_property
    def is_mixed(self) -> bool:
        """Whether any contraction runs in 16 bits."""
        return any(row.matmul_flops and row.dtype in ("bf16", "fp16") for row in self.rows)

    @property
    def ran_out_of_memory(self) -> bool:
        return self.script is not None and self.script.run.ending == "out of memory"

    def stalled(self, left_s: float, explained_s: float) -> tuple[float, str]:
        """The part of some idle time that is a trace's long gaps, and those in words.

        The Python that findings have `explained_s` is taken to have been in them.
        """
        stalls = [each.stalls for each in self.timelines if each.stalls and self.is_trace]
        if not stalls:
            return 0.0, ""
        top = max(stalls, key=lambda each: each.longest_s)
        count = units.plural(sum(each.count for each in stalls), "long gap")
        said = f"{count}. The longest is {units.seconds(top.longest_s)}"
        said += f", in {top.scope:.80}" if top.scope else ""
        return min(left_s, max(0.0, sum(each.time_s for each in stalls) - explained_s)), said

    @property
    def named_s(self) -> float:
        """The time between ops that findings have put down to some Python."""
        return sum(self.python.get(site, 0) for site in self.explained_sites)

    @property
    def has_lines(self) -> bool:
        return any(site.frames for site in self.python)

    @property
    def period(self) -> str:
        return "in the trace" if self.is_trace else "a step"

    @property
    def matmul_rates(self) -> Mapping[str, MatmulRate]:
        return self.hardware.matmul if self.hardware else {}

    def share(self, time_s: float) -> str:
        return units.percent(time_s / self.wall_s)

    def select(self, test: Callable[[Row], object]) -> Rows:
        """Rows that took time, that pass the test and that no finding has explained yet."""
        rows = ((i, self._unexplained(row)) for i, row in enumerate(self.rows) if i not in self.explained)
        return Rows({i: row for i, row in rows if row.time_s and test(row)})

    def _unexplained(self, row: Row) -> Row:
        if row.op != BETWEEN_OPS or not self.explained_sites:
            return row
        left_s = max(0.0, row.time_s - self.named_s)
        left_s = round(left_s, 12)
        return replace(row, time_s=left_s, recoverable_s=left_s)

    def rows_of(self, calls: Iterable[Scored]) -> Rows:
        return Rows({i: self.rows[i] for i in sorted({self.positions[item.key.row] for item in calls})})


def describe(row: Row) -> str:
    """Such as 'linear [1,768]x[50257,768] in lm_head'."""
    where = f"in {row.module}" if row.module else ""
    return " ".join(filter(None, (row.label, row.shape_text, where)))


def pace(row: Row) -> str:
    """Such as '10.0 GB/s of a possible 25.0 GB/s', in the unit of whatever bounds the row."""
    amount, rate = (row.flops, units.flop_rate) if row.bound == "compute" else (row.bytes, units.byte_rate)
    if not (amount and row.floor_s and row.time_s):
        return units.seconds(row.time_s)
    return f"{rate(amount / row.time_s)} of a possible {rate(amount / row.floor_s)}"
