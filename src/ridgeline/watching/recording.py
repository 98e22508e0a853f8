"""A stretch of a script under the profiler and the tracer, which is cut into steps afterwards."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from math import inf
from types import FrameType

import torch

from ridgeline.capture.events import in_bulk
from ridgeline.capture.graphs import Graphs
from ridgeline.capture.internals.dispatcher import record_ops
from ridgeline.capture.modules import ModuleMarks
from ridgeline.capture.overhead import measure_overhead
from ridgeline.capture.profiler import STEP, Capture
from ridgeline.capture.runner import calls_of, drain, end_midway
from ridgeline.capture.stacks import Locator
from ridgeline.capture.tracer import Tracer
from ridgeline.capture.tracks import python_shares
from ridgeline.cost.calls import is_call
from ridgeline.records import Allocation, Op
from ridgeline.records.source import Span
from ridgeline.watching import waits
from ridgeline.watching.censuses import Censuses, with_origins
from ridgeline.watching.device_clock import is_capturing
from ridgeline.watching.ledger import Turn
from ridgeline.watching.messages import Step, TracedStep

MAX_STACKS = 250_000  # in a step. An op takes two or more, and about 10 KB once it is read back
LOST = "The profiler recorded no kernel for {:,} launches. Their work is left out, and their time is between ops."


class Recording:
    """It is several sessions if the script forks, or begins to use a GPU. `on_full` should stop it."""

    def __init__(self, locator: Locator, graphs: Graphs, on_full: Callable[[], None]) -> None:
        self._locator, self._graphs, self._on_full = locator, graphs, on_full
        self._tracer = Tracer(self._stop_if_safe, MAX_STACKS, skips=locator.is_library)
        self._captures: list[Capture] = []
        self._marks = ModuleMarks(frees_models=True)
        self._censuses = Censuses()
        self._session: ExitStack | None = None
        self._on_gpu = False
        self._looks_away = 0

    @property
    def is_on(self) -> bool:
        return self._session is not None

    @property
    def misses_gpu(self) -> bool:
        return torch.cuda.is_initialized() and not self._on_gpu

    @property
    def imports(self) -> list[Span]:
        return self._tracer.imports

    @property
    def device(self) -> str:
        """The busiest, once it has stopped."""
        return self._captures[-1].devices[0]

    def start(self) -> None:
        drain()
        if not self._captures:
            self._censuses.take(-inf, ())
        self._on_gpu = torch.cuda.is_initialized()
        capture = Capture(tracer=self._tracer, marks=self._marks)
        with ExitStack() as session:
            session.enter_context(capture.running())
            session.enter_context(capture.step())
            self._session = session.pop_all()
        self._captures.append(capture)
        self._graphs.is_marking = True

    def stop(self) -> None:
        if session := self._session:
            self._session, self._graphs.is_marking = None, False
            end_midway(session)

    def take_census(self, at_s: float) -> None:
        """As a step ends."""
        self._tracer.pause()
        try:
            self._censuses.take(at_s, self._captures[-1].named_modules())
        finally:
            self._tracer.resume()

    def allow_another_step(self) -> None:
        self._tracer.budget = len(self._tracer.track.stacks) + MAX_STACKS

    def _stop_if_safe(self, frame: FrameType | None) -> None:
        """Within one of torch's own calls, the profiler's state may be a copy that is about to be thrown away."""
        while frame and self._locator.file(frame.f_code.co_filename)[1] != "torch":
            frame = frame.f_back
        if frame is None and not is_capturing():
            self._on_full()

    def look_away(self) -> None:
        self._looks_away += 1
        self._tracer.pause()
        record_ops(False)

    def look_back(self) -> None:
        if self._looks_away:
            self._looks_away -= 1
            record_ops(not self._looks_away)
            self._tracer.resume()

    def cut(self, turns: Sequence[tuple[Turn, Step]], *, is_first: bool) -> Iterator[TracedStep]:
        """Once it has stopped."""
        last, track, locator = self._captures[-1], self._tracer.track, self._locator
        sessions = [capture.steps()[0] for capture in self._captures]
        waits.mark(track, (turn for turn, _ in turns))
        overhead = measure_overhead(detailed=True)
        for at, (turn, step) in enumerate(turns):
            apart = turn.apart()
            memory = self._censuses.around(step.span, apart, follows=at > 0)
            with in_bulk():
                op = _within(sessions, step.span, apart)
                if self._tracer.is_whole:
                    track.locate(op, locator)
                    if is_first and not at:
                        memory = with_origins(memory, sessions, step.span[0], track, locator)
            calls = calls_of(last, op)
            self._graphs.fill_in(op, calls)
            spent = track.spent(step.span, apart, locator)
            kernels = [(k.start_s, k.start_s + k.time_s) for call in calls for k in call.kernels()]
            yield TracedStep(
                step=step,
                calls=calls,
                times_s=[call.host_s * overhead.net_share(call) for call in calls],
                spent=spent,
                shares=python_shares(spent, track.in_ops(step.span, calls, locator)) if self._tracer.is_whole else None,
                devices=last.devices,
                threads=torch.get_num_threads(),
                is_first=is_first,
                notes=[LOST.format(last.lost_kernels)] if last.lost_kernels else [],
                memory=memory,
                idle=track.spent(step.span, [*apart, *kernels], locator) if kernels else {},
            )


def _within(sessions: Iterable[Op], span: Span, apart: Sequence[Span]) -> Op:
    """One event for the span. A scope that reaches beyond it, or into what is apart, gives way to its children."""
    children: list[Op] = []
    blocks: list[Allocation] = []

    def is_kept(at_s: float) -> bool:
        return span[0] <= at_s < span[1] and not any(start_s <= at_s < end_s for start_s, end_s in apart)

    def is_whole(op: Op) -> bool:
        if is_call(op.name) or op.thread:
            return True
        return op.start_s < op.end_s <= span[1] and not any(op.start_s < start_s < op.end_s for start_s, _ in apart)

    def gather(parent: Op) -> None:
        freed = (a for a in parent.allocations if a.bytes < 0 and span[0] <= a.at_s < span[1])
        blocks.extend([*freed, *(a for a in parent.allocations if a.bytes > 0 and is_kept(a.at_s))])
        for op in parent.children:
            if is_kept(op.start_s) and is_whole(op):
                children.append(op)
            elif op.module is not None and is_kept(op.start_s):  # compiled on the way: it still names its ops
                children.append(replace(op, children=[child for child in op.children if is_kept(child.start_s)]))
            elif op.start_s < span[1] and (op.end_s > span[0] or op.end_s == op.start_s) and not is_call(op.name):
                gather(op)

    for session in sessions:
        gather(session)
    return Op(STEP, *span, children=children, composite=True, allocations=sorted(blocks, key=lambda a: a.at_s))
