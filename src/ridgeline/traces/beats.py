"""Reads a trace that `ridgeline run` took itself, in which a mark ends each step."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ridgeline.arrays import Cover, Floats, totals
from ridgeline.records import Timeline
from ridgeline.traces import ledger, table, timeline, tree
from ridgeline.traces.reader import EVENTS_START, Reader


class Stretch(NamedTuple):
    timeline: Timeline
    idle: Cover  # on the caller's clock


def read(trace: bytes, mark: str, beats_s: Floats) -> Stretch | None:
    """The busiest GPU in the steps between the last marks, which were made at `beats_s`. None if it shows no GPU.

    The last of several steps is left out: only the launch that ends a gap shows its cause.
    """
    if not (at := EVENTS_START.search(trace)):
        return None
    events = table.tabulate(Reader(Path("trace"), trace, at, iter(())))
    if not len(events.gpu):
        return None
    calls = ledger.build(tree.build(events))
    marks = np.sort(calls.tree.host.start[calls.tree.named(lambda name: name == mark)])[-len(beats_s) :]
    if len(marks) < len(beats_s):
        return None
    spans = calls.spans
    device = int(totals(spans.device, spans.end - spans.start, 1).argmax())
    count = max(1, len(marks) - 2)
    steps = timeline.Steps([""] * count, marks[:count], marks[1 : count + 1])
    found, (start, end) = timeline.between(calls, steps, device)
    busy = Cover.of(spans.start[spans.device == device], spans.end[spans.device == device])
    gaps = np.stack([np.append(0, busy.end), np.append(busy.start, np.inf)]).clip(start, end)
    return Stretch(found, Cover.of(*(gaps * timeline.US + np.median(beats_s - marks * timeline.US))))
