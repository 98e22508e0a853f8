"""Compares the ranks of one job."""

import statistics
from collections.abc import Callable, Sequence

from ridgeline.records import Straggler, Timeline

WORTH_NAMING = 0.02  # of the trace's length


def step_times(timelines: Sequence[Timeline]) -> list[float]:
    """Each step's time on its slowest device. Steps go by number, or by position if no number is shared."""
    steps = [timeline.steps or [] for timeline in timelines]
    shared = set.intersection(*({step.name for step in each} for each in steps))
    aligned = [[step for step in each if step.name in shared or not shared] for each in steps]
    return [max(step.wall_s for step in alike) for alike in zip(*aligned, strict=False)]


def straggler(timelines: Sequence[Timeline]) -> Straggler | None:
    """A collective ends when the last rank joins it, so the late rank is the one that spends least time in them.

    That needs no common clock. Where the collectives don't tell, it is the rank with the most to compute.
    """
    if len({timeline.rank for timeline in timelines}) < 2:
        return None
    fewest = min(len(timeline.steps or ()) for timeline in timelines)

    def share(timeline: Timeline) -> float:
        """Of its trace, so that a rank which recorded more steps is judged on as many as the others."""
        return fewest / len(timeline.steps) if fewest and timeline.steps else 1.0

    margin_s = WORTH_NAMING * max(timeline.total.wall_s * share(timeline) for timeline in timelines)
    measures: dict[str, Callable[[Timeline], float]] = {
        "collectives": lambda timeline: -timeline.collective_s * share(timeline),
        "work": lambda timeline: (timeline.total.compute_s + timeline.total.copy_s) * share(timeline),
    }
    for sign, lateness_s in measures.items():
        if sign == "collectives" and not all(timeline.collectives for timeline in timelines):
            continue
        *others, last = sorted(timelines, key=lateness_s)
        lag_s = lateness_s(last) - statistics.median(map(lateness_s, others))
        if lag_s > margin_s and last.rank is not None:
            return Straggler(last.rank, lag_s, sign)  # type: ignore[arg-type]
    return None
