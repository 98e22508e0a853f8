"""Where in the user's own code a step's time and memory go. Paths are relative."""

from typing import Literal, NamedTuple

import msgspec

from ridgeline.records.samples import Seconds

StepPhase = Literal["data", "forward", "backward", "optimizer", "other"]
# What Python is busy with while no op runs. "library" is any other package's, and "python" the user's own.
Task = Literal[
    "loader", "tokenising", "logging", "garbage collection", "checkpointing", "dispatch", "queue", "library", "python"
]
Span = tuple[float, float]  # on perf_counter's clock, which all processes share
MemoryKind = Literal["parameters", "gradients", "optimizer state", "activations", "other"]


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    library: str | None = None  # its top-level package; None is the user's own code
    text: str = ""  # of the user's line, where the file can be read
    loop: int | None = None  # the line of the innermost loop around it in its function
    is_exact: bool = True  # or else any line of the function may be running, and `line` is where it starts, or 0


class Site(NamedTuple):
    """What a Python stack says of a moment. `ridgeline.sites` makes it."""

    frames: tuple[Frame, ...] = ()  # the user's own, outermost first
    phase: StepPhase = "other"
    task: Task = "python"
    library: str | None = None  # the innermost that the user's line called into

    @property
    def file(self) -> str | None:
        return self.frames[-1].file if self.frames else None

    @property
    def line(self) -> int | None:
        return (self.frames[-1].line or None) if self.frames else None

    @property
    def place(self) -> str | None:
        if not self.frames:
            return None
        place, frame = f"{self.file}:{self.line}" if self.line else self.file, self.frames[-1]
        return place if frame.is_exact else f"{place} (anywhere in {frame.function})"


Leaf = tuple[str, int]  # the file and line of a stack's innermost frame, whoever's it is
Spent = dict[tuple[Site, Leaf], float]  # seconds


class Line(msgspec.Struct, frozen=True, kw_only=True):
    """A moment belongs to the innermost of the user's lines, and a backward op to the line of its forward op."""

    file: str
    line: int | None
    function: str
    is_exact: bool = True  # or else it stands for its whole function, and `line` is where that starts
    time_s: Seconds
    floor_s: Seconds | None  # of its ops that have one; None if none has
    backward_s: Seconds = 0  # the part of time_s in the backward pass
    python_s: Seconds = 0  # and the part in which no op ran


class Activity(msgspec.Struct, frozen=True, kw_only=True):
    """A part of the time between ops. Together they add up to that row."""

    task: Task
    phase: StepPhase
    library: str | None
    file: str | None
    line: int | None
    time_s: Seconds


class Allocated(msgspec.Struct, frozen=True, kw_only=True):
    """Tensors that are alive at the peak. Together they add up to it."""

    kind: MemoryKind
    module: str | None
    file: str | None
    line: int | None
    bytes: int


class MemoryPoint(msgspec.Struct, frozen=True):
    at_s: Seconds  # from the start of the step
    phase: StepPhase
    bytes: dict[MemoryKind, int]
