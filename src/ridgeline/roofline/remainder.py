"""Divides what its ops leave of a script's step, between collectives and Python, and draws the step's timeline."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ridgeline.cost.rows import Scored
from ridgeline.records import Site, Split, Timeline
from ridgeline.records.profile import TRANSFER
from ridgeline.records.source import Leaf, Spent
from ridgeline.roofline import communication, idling, python_time
from ridgeline.watching.messages import Place, Probe, TracedStep


class Step(NamedTuple):
    """What is known of it already."""

    wall_s: float
    scored: Sequence[Scored]  # its ops
    traced: Sequence[TracedStep]
    spent: Sequence[Spent]  # of each timed step
    sampled: Mapping[Site, float]  # the host's time outside ops and collectives
    place: Place | None


class Remainder(NamedTuple):
    collectives: list[Scored]
    between_s: float
    python: dict[Site, float]  # adds up to `between_s`
    timeline: Timeline
    doubt_s: float  # the standard error of its time in collectives
    is_data_parallel: bool
    sync_site: Site | None = None


def _issued(step: Step) -> tuple[list[list[communication.Issued]], bool]:
    seen = [communication.issued(each.calls, step.place and step.place.world) for each in step.traced]
    return seen or [[]], bool(seen) and communication.is_data_parallel(step.traced[-1].calls, seen[-1])


def _split(step: Step, exposed_s: float, copies: str) -> Split:
    ops_s = sum(item.time_s for item in step.scored)
    copy_s = sum(item.time_s for item in step.scored if item.call.family == copies)
    return Split("a step", step.wall_s, max(0.0, ops_s - copy_s), exposed_s, copy_s, _left_s(step, exposed_s))


def _left_s(step: Step, exposed_s: float = 0) -> float:
    return max(0.0, step.wall_s - exposed_s - sum(item.time_s for item in step.scored))


def _standard_error(times_s: Sequence[float]) -> float:
    return statistics.stdev(times_s) / math.sqrt(len(times_s)) if len(times_s) > 1 else 0.0


def on_host(step: Step, waits_s: Mapping[Site, float]) -> Remainder:
    seen, is_data_parallel = _issued(step)
    timed = communication.shared_out(seen[-1], waits_s)
    split = _split(step, sum(waits_s.values()), "copy")
    collectives = communication.summed(timed, (one for each in seen for one in each), knows_groups=is_data_parallel)
    timeline = Timeline(
        rank=step.place and step.place.rank,
        device=None,
        total=split,
        steps=None,
        collective_s=split.communication_s + min(split.compute_s, sum(each.hidden_s for each, _ in timed)),
        collectives=collectives,
    )
    python = python_time.shared_out(split.idle_s, step.sampled, [item.call for item in step.scored])
    doubt_s = _standard_error([communication.in_collectives_s(each) for each in step.spent])
    return Remainder(communication.scored(timed), split.idle_s, python, timeline, doubt_s, is_data_parallel)


def on_gpu(step: Step, probe: Probe | None, shares: Mapping[Leaf, float]) -> Remainder:
    """The host works beside the GPU, so its time counts only where the GPU has nothing to run."""
    (seen, is_data_parallel), last = _issued(step), step.traced[-1]
    idle = (probe and idling.probed(probe)) or idling.Idle(last.idle, sum(i.time_s - i.hidden_s for i in seen[-1]))
    exposed_s = idling.exposed_s(idle, _left_s(step))
    timed = communication.shared_out(seen[-1], {Site(): exposed_s})
    split, probed = _split(step, exposed_s, TRANSFER), idle.timeline
    hidden_s = probed.collective_s - idle.communication_s if probed else sum(each.hidden_s for each in seen[-1])
    timeline = Timeline(
        rank=step.place and step.place.rank,
        device=int(last.devices[0].partition(":")[2]),
        total=split,
        steps=None,
        idle_causes=idling.causes(idle, split.idle_s),
        waits_in=probed.waits_in if probed else [],
        collective_s=exposed_s + max(0.0, hidden_s),
        collectives=probed.collectives if probed else communication.summed(timed, (), knows_groups=is_data_parallel),
    )
    return Remainder(
        communication.scored(timed),
        split.idle_s,
        idling.by_site(idle.spent, shares, step.sampled, split.idle_s),
        timeline,
        _standard_error([each.communication_s for each in (probed and probed.steps) or ()]),
        is_data_parallel,
        idling.sync_site(timeline.waits_in, last.calls, step.spent),
    )
