"""Splits each device's time into compute, exposed communication, copies and idle, step by step."""

from typing import NamedTuple

import numpy as np

from ridgeline.arrays import Cover, Floats, Ints, minima, pick
from ridgeline.cost.floors import bus_factor
from ridgeline.records import Collective, Split, Timeline
from ridgeline.traces import collectives, idle
from ridgeline.traces.ledger import COMMUNICATION, COMPUTE, Ledger, Spans
from ridgeline.traces.table import STEP

US = 1e-6


class Steps(NamedTuple):
    names: list[str]
    start: Floats
    end: Floats

    def holding(self, time: Floats) -> Ints:
        step = np.searchsorted(self.start, time, side="right") - 1
        return np.where(time <= pick(self.end, step, -np.inf), step, -1)


def extent(ledger: Ledger) -> float:
    table = ledger.tree.table
    return float(max(events.end.max(initial=0) for events in (table.host, table.api, table.gpu)))


def host_steps(ledger: Ledger) -> Steps:
    """A profiler that is stopped just after `step()` leaves a last step with nothing in it."""
    signatures = ledger.tree.table.signatures
    marks = ledger.tree.host[ledger.tree.named(lambda name: name.startswith(STEP))]
    marks = marks[np.unique(marks.start, return_index=True)[1]]
    issued = np.where(np.isnan(ledger.spans.issued), ledger.spans.start, ledger.spans.issued)
    used = Steps([], marks.start, marks.end).holding(issued)
    marks = marks[: used.max(initial=-1) + 1]
    return Steps([f"step {signatures[kind].name.removeprefix(STEP)}" for kind in marks.kind], marks.start, marks.end)


def device_steps(steps: Steps, spans: Spans) -> Steps:
    """A GPU lags its host, so there a step runs from when earlier work ends to when its own does.

    Work on a side stream, such as a checkpoint's copy, counts only until the main stream begins the next step.
    """
    step = steps.holding(spans.issued)
    own = step >= 0
    main = own & (spans.stream == np.bincount(spans.stream[own], minlength=1).argmax())
    end, first = steps.end.copy(), minima(step[main], spans.start[main], len(steps.names) + 1)
    next_begins = np.minimum.accumulate(first[::-1])[::-1][step + 1]
    np.maximum.at(end, step[own], np.where(main, spans.end, np.minimum(spans.end, next_begins))[own])
    end = np.maximum.accumulate(end)
    start = np.maximum(steps.start, np.append(0, end)[:-1])
    if len(start) and first[0] < np.inf:
        backlog = spans.end[~own & (spans.start < first[0])].max(initial=0)
        earlier = spans.end[spans.issued < steps.start[0]].max(initial=0)
        start[0] = max(start[0], min(backlog, first[0]), earlier if earlier < end[0] else 0)
    return Steps(steps.names, start, end)


def entry_steps(ledger: Ledger, steps: Steps) -> Ints:
    """The step that each call belongs to, or -1. With no steps, the whole trace is the one."""
    entries = ledger.entries
    if not steps.names:
        return np.zeros(len(entries.kind), int)
    by_launch = steps.holding(pick(ledger.tree.host.start, entries.event, np.nan))
    return np.where(entries.event >= 0, by_launch, device_steps(steps, ledger.spans).holding(entries.start))


def _splits(spans: Spans, windows: Steps) -> list[Split]:
    compute, with_talk, busy = (
        Cover.of(spans.start[which], spans.end[which]).within(windows.start, windows.end)
        for which in (spans.sort == COMPUTE, spans.sort <= COMMUNICATION, slice(None))
    )
    wall = windows.end - windows.start
    parts = np.stack([wall, compute, with_talk - compute, busy - with_talk, wall - busy], axis=1)
    seconds = (parts.round(3).clip(0) * US).tolist()
    return [Split(name, *row) for name, row in zip(windows.names, seconds, strict=True)]


def _collectives(ledger: Ledger, spans: Spans) -> list[Collective]:
    alike = {key: at for at, key in enumerate(dict.fromkeys(each[:3] for each in ledger.exchanges))}
    talks = spans.exchange >= 0
    group = np.array([alike[each[:3]] for each in ledger.exchanges], int)[spans.exchange[talks]]
    times_s = (spans.end - spans.start)[talks] * US
    calls, totals_s = np.bincount(group, minlength=len(alike)), np.bincount(group, times_s, len(alike))
    best_s = minima(group, np.where(times_s > 0, times_s, np.inf), len(alike))
    found = []
    for (op, nbytes, ranks), count, time_s, least_s in zip(
        alike, calls.tolist(), totals_s.tolist(), best_s.tolist(), strict=True
    ):
        if count:
            found.append(collective(op, nbytes, ranks, count, time_s, least_s))
    return sorted(found, key=lambda each: each.time_s, reverse=True)


def collective(op: str, nbytes: int | None, ranks: int | None, calls: int, time_s: float, best_s: float) -> Collective:
    moved = nbytes * bus_factor(op, ranks) if nbytes and ranks and time_s and op != collectives.UNKNOWN else None
    return Collective(
        op=op,
        bytes=nbytes,
        ranks=ranks,
        calls=calls,
        time_s=time_s,
        bus_bandwidth=moved and moved * calls / time_s,
        best_bus_bandwidth=moved and moved / best_s,
        waiting_s=max(0.0, time_s - calls * best_s) if calls > 1 and nbytes and time_s else None,
    )


def between(ledger: Ledger, steps: Steps, device: int) -> tuple[Timeline, tuple[float, float]]:
    """Of a GPU in some consecutive steps alone, and when they began and ended there."""
    here = ledger.spans.device == device
    spans = ledger.spans[here]
    windows = device_steps(steps, spans)
    start, end = float(windows.start[0]), float(windows.end[-1])
    causes, waits_in, _ = idle.explain(ledger, here, end, start, steps.end[-1])
    talks = spans[(spans.sort == COMMUNICATION) & (spans.start >= start) & (spans.start < end)]
    talking = Cover.of(talks.start, talks.end)
    return Timeline(
        rank=None,
        device=device,
        total=_splits(spans, Steps(["steps"], windows.start[:1], windows.end[-1:]))[0],
        steps=_splits(spans, windows),
        idle_causes={cause: time * US for cause, time in causes.items()},
        waits_in=waits_in,
        collective_s=float((talking.end - talking.start).sum()) * US,
        collectives=_collectives(ledger, talks),
    ), (start, end)


def timelines(ledger: Ledger, steps: Steps, rank: int | None) -> list[Timeline]:
    table, end = ledger.tree.table, extent(ledger)
    found = []
    for device in np.unique(ledger.spans.device).tolist() or [0]:
        here = ledger.spans.device == device
        spans = ledger.spans[here]
        index = table.devices[device] if len(table.gpu) else None
        causes, waits_in, stalls = idle.explain(ledger, here, end) if len(table.gpu) else idle.on_cpu(ledger, end)
        talking = Cover.of(spans.start[spans.sort == COMMUNICATION], spans.end[spans.sort == COMMUNICATION])
        found.append(
            Timeline(
                rank=rank,
                device=(index if isinstance(index, int) else device) if len(table.gpu) else None,
                total=_splits(spans, Steps(["whole trace"], np.zeros(1), np.array([end])))[0],
                steps=_splits(spans, device_steps(steps, spans)) or None,
                idle_causes={cause: round(time, 3) * US for cause, time in causes.items()},
                unseen_s=idle.unseen(ledger, here) * US if len(table.gpu) else 0,
                stalls=stalls,
                latency_s=idle.latency(ledger, here) * US if len(table.gpu) else 0,
                waits_in=waits_in,
                collective_s=float((talking.end - talking.start).sum()) * US,
                collectives=_collectives(ledger, spans),
            )
        )
    return found
