"""What the script's process tells the reporter, which is a fork of the same command. Nothing here imports torch."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ridgeline.records import Site
from ridgeline.records.census import Around
from ridgeline.records.script import Ending, ScriptRun, StepKind
from ridgeline.records.source import Leaf, Span, Spent

if TYPE_CHECKING:
    from ridgeline.cost.calls import Call

BEAT = "ridgeline.beat"  # the event that ends a step in a Probe
IN_COLLECTIVE = "c10d"  # the library of a site at which a rank issues a collective, or waits for one
WAITING = ("selectors.py", "threading.py")  # the innermost frame of a process that waits for a queue


class Step(NamedTuple):
    span: Span
    time_s: float  # less evaluation, checkpoints, compilation and our own pauses
    oddity: int  # 0 for an ordinary step. Of the steps that were seen, those with the least describe the run
    samples: int | None
    tokens: int | None
    is_prefill: bool = False


class Began(NamedTuple):
    """The steps that follow are of this kind, and replace any before."""

    kind: StepKind


@dataclass
class TracedStep:
    step: Step
    calls: "list[Call]"
    times_s: list[float]  # of each call on the host, less the profiler's own
    spent: Spent
    shares: dict[Leaf, float] | None  # None if its lines couldn't be followed
    devices: list[str]  # the busiest first
    threads: int
    is_first: bool  # it follows the very first step, and may not be steady yet
    notes: list[str] = field(default_factory=list)
    memory: Around = field(default_factory=Around)
    idle: Spent = field(default_factory=dict)  # the part of `spent` in which its GPU ran nothing


class PlainStep(NamedTuple):
    step: Step
    spent: Spent
    usage: tuple[float, float, float]  # CPU seconds, the system's part of them, and page faults
    is_late: bool  # in the long stretch after the captures
    waits_s: tuple[float, ...] = ()  # for a core, by each working thread: the mean of the steps around it


class Probe(NamedTuple):
    """Some steps on a GPU, as the profiler exports them, with samples of the host."""

    trace: bytes
    beats_s: list[float]
    times_s: list[float]
    places: list[tuple[Site, Leaf]]  # each stands for the time since the one before


class Place(NamedTuple):
    rank: int
    world: int
    sharers: int | None  # the ranks that run on its cores, itself among them


class WorkerSamples(NamedTuple):
    span: Span
    workers: int
    spent: list[tuple[Site, float]]
    paths: dict[str, str]


class Totals(NamedTuple):
    run: ScriptRun
    saves: int
    save_s: float
    save_site: Site | None
    graded_site: Site | None
    paths: dict[str, str]  # of the user's files, by their relative names
    visible_gpus: str | None  # as the script set CUDA_VISIBLE_DEVICES


class Note(NamedTuple):
    text: str


class Report(NamedTuple):
    """The script waits for an answer, so that the machine can be measured."""

    is_final: bool
    ending: Ending = "running"
    uses_torch: bool = True


Message = Began | TracedStep | PlainStep | Probe | Place | Totals | Note | Report
