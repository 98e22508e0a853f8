"""The autograd graph that a step records: which line made each node, and which calls of a model needed none."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import inf
from typing import NamedTuple

from ridgeline.cost.calls import BACKWARD_SCOPE, Call
from ridgeline.cost.lifetimes import Block
from ridgeline.grouping import grouped
from ridgeline.records import BETWEEN_OPS, Frame, Op, Site
from ridgeline.records.census import Census

RETAINS = re.compile(r"\bretain_graph\s*=\s*True")
COMPILED = "CompiledFunction"  # the one node of a compiled graph, which under no_grad isn't there


class Needless(NamedTuple):
    """The calls of a model, on one line, whose graph trains nothing."""

    site: Site
    module: str
    bytes: int  # the most that the graph holds at once
    numbers: frozenset[int]  # of its nodes
    parts: frozenset[tuple[str | None, Site | None]]  # the module and site of each of its ops
    runs_backward: bool  # for gradients that no optimizer takes


class Retained(NamedTuple):
    """A backward pass with retain_graph=True."""

    site: Site
    bytes: int  # of the step's activations that outlive it
    is_needed: bool  # some node runs again


class Graph(NamedTuple):
    makers: dict[int, Site]  # by each node's number
    ran: set[int]  # the nodes that a backward pass ran, whichever step made them
    needless: list[Needless]
    retained: Retained | None


def graph_of(calls: Sequence[Call], blocks: Sequence[Block], after: Census | None) -> Graph:
    reader = _Reader(calls, blocks, after)
    found = grouped(reader.needless(calls[0].op) if calls else (), lambda each: (each.site.place, each.runs_backward))
    makers = {number: reader.owners[op].site or Site() for op, number in reader.last.items()}
    needless = [reader.merged(alike) for alike in found.values()]
    return Graph(makers, reader.ran, needless, _retained(calls, blocks, min(makers, default=inf)))


def _retained(calls: Sequence[Call], blocks: Sequence[Block], first_number: float) -> Retained | None:
    """The op that makes the first gradient has the line of the backward pass."""
    sites = (call.site for call in calls if call.site and call.site.phase == "backward" and call.site.frames)
    site = next((site for site in sites if RETAINS.search(site.frames[-1].text)), None)
    nodes = [op for call in calls for op in call.events() if op.name.startswith(BACKWARD_SCOPE)] if site else []
    numbers = [op.sequence[1] for op in nodes if op.sequence]
    if not (site and numbers):
        return None
    start_s, end_s = min(op.start_s for op in nodes), max(op.end_s for op in nodes)
    nbytes = sum(b.bytes for b in blocks if b.kind == "activations" and -inf < b.born_s < start_s and end_s < b.freed_s)
    return Retained(site, nbytes, is_needed=len(set(numbers)) < len(numbers) or min(numbers) < first_number)


class _Scope(NamedTuple):
    op: Op
    site: Site
    calls: list[Call]
    runs_backward: bool


def _forward_events(op: Op) -> Iterator[Op]:
    stack = [op]
    while stack:
        if not ((op := stack.pop()).thread or op.name.startswith(BACKWARD_SCOPE)):
            yield op
            stack.extend(reversed(op.children))


def _shared(stacks: Sequence[Sequence[Frame]]) -> tuple[Frame, ...]:
    columns = list(zip(*stacks, strict=False))
    depth = next((at for at, column in enumerate(columns) if len(set(column)) > 1), len(columns))
    return tuple(column[0] for column in columns[:depth])


class _Reader:
    def __init__(self, calls: Sequence[Call], blocks: Sequence[Block], after: Census | None) -> None:
        self._calls, self._blocks, self._after = calls, blocks, after
        self.owners = {event: call for call in calls for event in call.events()}
        self.ran = {op.sequence[1] for op in self.owners if op.sequence and op.name.startswith(BACKWARD_SCOPE)}
        # An op records the number of the next node, so it made one if it is the last with that number.
        events = _forward_events(calls[0].op) if calls else ()
        last = {op.sequence[1]: op for op in events if op.sequence and op in self.owners}
        self.last = {op: number for number, op in last.items()}
        final = None if after and max(last, default=0) in after.graphs else max(last, default=0)
        # Any other function of autograd's uses up a number even under no_grad.
        self._nodes = {
            op: number
            for op, number in self.last.items()
            if op.name == COMPILED or number in self.ran or ("::" in op.name and number != final)
        }
        used = {self.owners[op].site for op, number in self._nodes.items() if number in self.ran}
        self._used = {site.frames[:depth] for site in used if site for depth in range(len(site.frames) + 1)}
        self._is_hidden = not self.ran and any(call.phase == "optimizer" for call in calls)  # by compiled autograd
        self._strays = self._unread_gradients() if any(call.phase == "optimizer" for call in calls) else set()

    def _unread_gradients(self) -> set[int]:
        """The parameters that have one. An update that is written by hand reads them."""
        if not (self._after and self._after.strays and self._after.optimized):
            return set()
        read = {t.storage for call in self._calls if call.phase != "backward" for t in call.op.tensors()}
        return {parameter for parameter, gradient in self._after.strays if gradient not in read}

    def needless(self, op: Op, is_outermost: bool = True) -> Iterator[_Scope]:
        if op.thread or op.name.startswith(BACKWARD_SCOPE) or self._is_hidden:
            return
        if op.module is not None:
            events = list(_forward_events(op))
            if not (numbers := {self._nodes[event] for event in events if event in self._nodes}):
                return
            calls = [call for event in events if (call := self.owners[event]).op is event and call.name != BETWEEN_OPS]
            if (is_unused := numbers.isdisjoint(self.ran)) or self._is_stray(op, calls):
                if site := self._call_site(calls, is_outermost, is_unused):
                    yield _Scope(op, site, calls, not is_unused)
                return
        for child in op.children:
            if child.children and not child.name.startswith("aten::"):
                yield from self.needless(child, is_outermost and op.module is None)

    def _is_stray(self, scope: Op, calls: Sequence[Call]) -> bool:
        """No optimizer has its parameters, and no gradient has to pass through it to those of another."""
        taken = {t.storage for call in calls for t in call.op.tensors()}
        if not self._after or taken.isdisjoint(self._strays) or not taken.isdisjoint(self._after.optimized):
            return False
        inputs_s = [b.born_s for b in self._blocks if b.address in taken and b.born_s < scope.start_s < b.freed_s]
        earlier = (self.owners[op].op for op, number in self._nodes.items() if number in self.ran)
        return not any(
            any(op.start_s <= at_s <= op.end_s for at_s in inputs_s)
            or (op.name.endswith("_") and any(t.storage in taken for t in op.tensors()[:1]))
            for op in earlier
            if op.start_s < scope.start_s
        )

    def _call_site(self, calls: Sequence[Call], is_outermost: bool, is_unused: bool) -> Site | None:
        """None for a branch within a library's model, such as a pooler, which the user's code doesn't call."""
        frames = _shared([*{call.site.frames for call in calls if call.site}])
        depth = next((at for at, frame in enumerate(frames) if frame.function == "forward"), len(frames))
        if is_outermost:
            return Site(frames[: max(depth, 1)], "forward")
        if not is_unused:
            return Site(frames[: depth + 1], "forward")
        apart = (frames[:end] for end in range(max(depth, 1), len(frames) + 1) if frames[:end] not in self._used)
        return next((Site(each, "forward") for each in apart), None)

    def merged(self, scopes: Sequence[_Scope]) -> Needless:
        """What outlives a call is kept for the graph, but for the last thing that it made, which is its result."""
        changes: list[tuple[float, int]] = []
        for op in (scope.op for scope in scopes):
            kept = [block for block in self._blocks if op.start_s <= block.born_s <= op.end_s < block.freed_s]
            for block in sorted(kept, key=lambda block: block.born_s)[:-1]:
                changes += (block.born_s, block.bytes), (block.freed_s, -block.bytes)
        return Needless(
            site=scopes[0].site,
            module=scopes[0].op.module or "",
            bytes=max(accumulate(nbytes for _, nbytes in sorted(changes)), default=0),
            numbers=frozenset(self._nodes[e] for s in scopes for e in _forward_events(s.op) if e in self._nodes),
            parts=frozenset((call.module, call.site) for scope in scopes for call in scope.calls),
            runs_backward=scopes[0].runs_backward,
        )
