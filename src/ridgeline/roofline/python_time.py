"""Whose the time between ops is: samples of plain steps say where time goes, and a traced step where ops run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ridgeline.cost.calls import Call
from ridgeline.records import BETWEEN_OPS, Site
from ridgeline.records.source import Leaf, Spent, StepPhase

MAX_DISPATCH_S = 10e-6  # for each op
ROUNDING_S = 1e-15


def outside_ops(spent: Iterable[Spent], shares: Mapping[Leaf, float], wall_s: float) -> dict[Site, float]:
    """For a step of `wall_s`. `shares` has, for each line that issues ops, the part of its time in which none runs."""
    totals, all_s = defaultdict[Site, float](float), 0.0
    for each in spent:
        for (site, leaf), time_s in each.items():
            totals[site] += time_s * shares.get(leaf, 1.0)
            all_s += time_s
    return {site: time_s * wall_s / all_s for site, time_s in totals.items() if time_s}


def shared_out(between_s: float, sampled: Mapping[Site, float], calls: Sequence[Call]) -> dict[Site, float]:
    """Adds up to `between_s`. Samples miss the short stretches between ops, so what they leave goes by the op."""
    sampled_s = sum(sampled.values())
    counts = Counter(
        (call.site or Site())._replace(phase=_phase(call), task="dispatch", library="torch")
        for call in calls
        if call.name != BETWEEN_OPS
    )
    dispatch_s = max(0.0, between_s - sampled_s)
    if sampled_s:
        dispatch_s = min(dispatch_s, MAX_DISPATCH_S * counts.total())
    scale = (between_s - dispatch_s) / (sampled_s or 1)
    python = defaultdict(float, {site: time_s * scale for site, time_s in sampled.items()})
    # Autograd's own time between two nodes goes with their ops, to the lines of the forward pass.
    backward = Counter({site: count for site, count in counts.items() if site.phase == "backward"})
    engine = [site for site in python if backward and (site.phase, site.task) == ("backward", "dispatch")]
    for time_s, among in ((sum(map(python.pop, engine)), backward), (dispatch_s, counts or Counter([Site()]))):
        total = among.total()
        for site, count in among.items():
            python[site] += time_s * count / total
    return {site: time_s for site, time_s in python.items() if time_s > ROUNDING_S}


def _phase(call: Call) -> StepPhase:
    return call.site.phase if call.site and call.phase == "forward" else call.phase
