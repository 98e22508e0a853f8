"""Why a script's GPU idles: a light capture says when and why, and the plain steps say for how long."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from ridgeline.cost.calls import Call
from ridgeline.errors import InputError
from ridgeline.records import Collective, IdleCause, Site, Timeline
from ridgeline.records.source import Leaf, Spent
from ridgeline.roofline import communication
from ridgeline.traces import beats
from ridgeline.watching.messages import BEAT, Probe

K = TypeVar("K")


class Idle(NamedTuple):
    """Of one step under the profiler."""

    spent: Spent  # where the host was while the GPU had nothing to run
    communication_s: float  # exposed
    timeline: Timeline | None = None  # None where only a step that the tracer slowed was seen


def probed(probe: Probe) -> Idle | None:
    try:
        stretch = beats.read(probe.trace, BEAT, np.array(probe.beats_s))
    except InputError:
        return None
    if not stretch:
        return None
    count, found = len(stretch.timeline.steps or ()), stretch.timeline
    edges_s = np.array([0.0, *probe.times_s])
    spent: Spent = defaultdict(float)
    for place, idle_s in zip(probe.places, stretch.idle.within(edges_s[:-1], edges_s[1:]).tolist(), strict=True):
        spent[place] += idle_s / count
    idle_s = {cause: time_s / count for cause, time_s in found.idle_causes.items()}
    on_host_s = min(idle_s["launch"], communication.in_collectives_s(spent))  # as in gloo's
    one_step = replace(
        found,
        idle_causes=idle_s | {"launch": idle_s["launch"] - on_host_s},
        collective_s=found.collective_s / count + on_host_s,
        collectives=[_a_step(each, count) for each in found.collectives],
    )
    return Idle(dict(spent), found.total.communication_s / count + on_host_s, one_step)


def _a_step(each: Collective, count: int) -> Collective:
    return replace(each, calls=max(1, round(each.calls / count)), time_s=each.time_s / count)


def fitted(parts: Mapping[K, float], total_s: float, is_slowed: Callable[[K], bool]) -> dict[K, float]:
    """Scaled to add up. The profiler slows the issuing of ops, so any surplus comes off those parts first."""
    slowed_s = sum(time_s for key, time_s in parts.items() if is_slowed(key))
    kept = 1 - min(1.0, max(0.0, sum(parts.values()) - total_s) / slowed_s) if slowed_s else 1.0
    left = {key: time_s * (kept if is_slowed(key) else 1) for key, time_s in parts.items()}
    all_s = sum(left.values())
    return {key: time_s * total_s / all_s for key, time_s in left.items()} if all_s else {}


def exposed_s(idle: Idle, rest_s: float) -> float:
    """The part that is communication, of what the kernels leave of a plain step."""
    parts = (idle.timeline and idle.timeline.idle_causes) or {"launch": sum(idle.spent.values())}
    whole: dict[str, float] = {**parts, "communication": idle.communication_s}  # type: ignore[dict-item]
    return fitted(whole, rest_s, lambda part: part == "launch").get("communication", 0.0)


def causes(idle: Idle, idle_s: float) -> dict[IdleCause, float]:
    return fitted(idle.timeline.idle_causes, idle_s, lambda cause: cause == "launch") if idle.timeline else {}


def by_site(
    spent: Spent, shares: Mapping[Leaf, float], plain: Mapping[Site, float], idle_s: float
) -> dict[Site, float]:
    """Adds up to `idle_s`. Python has no more of it than it takes in `plain` steps, and the issuing of ops the rest.

    `shares` has, for each line that issues ops, the part of its time in which none runs.
    """
    python, issuing = defaultdict[Site, float](float), defaultdict[Site, float](float)
    for (site, leaf), time_s in spent.items():
        own_s = 0.0 if site.task == "dispatch" else time_s * shares.get(leaf, 1.0)
        python[site] += own_s
        issuing[site._replace(task="dispatch", library="torch")] += time_s - own_s
    found = {site: own_s for site, time_s in python.items() if (own_s := min(time_s, plain.get(site, 0.0)))}
    python_s = min(idle_s, sum(found.values()))
    dispatch = fitted(issuing, idle_s - python_s, lambda _: False) or {Site(task="dispatch"): idle_s - python_s}
    return {site: time_s for site, time_s in (fitted(found, python_s, lambda _: False) | dispatch).items() if time_s}


def sync_site(waits_in: Sequence[str], calls: Sequence[Call], spent: Sequence[Spent]) -> Site | None:
    """Of the lines that can wait for the GPU, the one on which plain steps spend longest."""
    waiting = (c for c in calls if c.name in waits_in or any(k.name.startswith("Memcpy DtoH") for k in c.kernels()))
    places = {call.op.site.place for call in waiting if call.op.site}
    times_s = Counter[Site]()
    for (site, leaf), time_s in (item for each in spent for item in each.items()):
        if site.frames and (site.place in places or leaf[0].startswith("torch/cuda/")):
            times_s[Site(site.frames[-1:])] += time_s  # type: ignore[assignment]
    return max(times_s, key=times_s.__getitem__, default=None)
