"""Adds a step's time up by phase, by the user's line and by what Python was doing. Each counts a moment once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, get_args

from ridgeline.cost.rows import Scored
from ridgeline.grouping import grouped
from ridgeline.records import BETWEEN_OPS, Site
from ridgeline.records.budget import Budget
from ridgeline.records.source import Activity, Line, StepPhase


class _Part(NamedTuple):
    site: Site
    phase: StepPhase
    time_s: float
    floor_s: float | None
    is_python: bool


def _parts(scored: Sequence[Scored], python: Mapping[Site, float] | None) -> Iterator[_Part]:
    """An op outside any module is the forward pass's if it has a backward op, as a loss does, or if no module ran."""
    differentiated = {item.call.site for item in scored if item.call.phase == "backward"}
    has_model = any(item.call.site and item.call.site.phase == "forward" for item in scored)
    for item in scored:
        call, phase = item.call, item.call.phase
        if call.name == BETWEEN_OPS and python is not None:
            continue
        if phase == "forward" and (site := call.site) and call.inferred in (None, "twin"):
            is_forward = site.phase == "other" and (site in differentiated or not has_model)
            phase = "forward" if is_forward else site.phase  # type: ignore[assignment]
        floor_s = item.floor.time_s * item.count if item.floor else None
        yield _Part(call.site or Site(), phase, item.time_s - item.overlapped_s, floor_s, False)
    for site, time_s in (python or {}).items():
        yield _Part(site, site.phase, time_s, 0.0, True)


def phases(scored: Sequence[Scored], python: Mapping[Site, float] | None) -> dict[StepPhase, float] | None:
    if python is None:
        return None
    found = dict.fromkeys(get_args(StepPhase), 0.0)
    for part in _parts(scored, python):
        found[part.phase] += part.time_s
    return found


def of_a_step(scored: Sequence[Scored], python: Mapping[Site, float], budget: Budget) -> dict[StepPhase, float]:
    """A trace's phases, for the step that its headline is about. Idle time is shared out as in the whole trace."""
    in_steps = [replace(item, time_s=item.in_steps_s or 0, overlapped_s=0) for item in scored]
    found = dict.fromkeys(get_args(StepPhase), 0.0)
    for parts, whole_s in ((_parts(in_steps, {}), budget.wall_s - budget.idle_s), (_parts((), python), budget.idle_s)):
        listed = list(parts)
        total_s = sum(part.time_s for part in listed)
        for part in listed if total_s else [_Part(Site(), "other", 1, None, True)]:
            found[part.phase] += whole_s * part.time_s / (total_s or 1)
    return found


def lines(scored: Sequence[Scored], python: Mapping[Site, float]) -> list[Line]:
    found = []
    for parts in grouped((p for p in _parts(scored, python) if p.site.frames), lambda p: p.site.place).values():
        frame = parts[0].site.frames[-1]
        floors_s = [part.floor_s for part in parts if not part.is_python]
        is_unknown = not any(floors_s) and None in floors_s
        found.append(
            Line(
                file=frame.file,
                line=frame.line or None,
                is_exact=frame.is_exact,
                function=frame.function,
                time_s=sum(part.time_s for part in parts),
                floor_s=None if is_unknown else sum(filter(None, floors_s)),
                backward_s=sum(part.time_s for part in parts if part.phase == "backward"),
                python_s=sum(part.time_s for part in parts if part.is_python),
            )
        )
    return sorted(found, key=lambda line: line.time_s, reverse=True)


def activities(python: Mapping[Site, float]) -> list[Activity]:
    totals = defaultdict[Site, float](float)
    for site, time_s in python.items():
        totals[site._replace(frames=site.frames[-1:])] += time_s
    return [
        Activity(task=site.task, phase=site.phase, library=site.library, file=site.file, line=site.line, time_s=time_s)
        for site, time_s in sorted(totals.items(), key=lambda pair: pair[1], reverse=True)
        if time_s
    ]
