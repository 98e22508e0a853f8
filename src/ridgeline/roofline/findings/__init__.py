"""Findings: what is slow, how far from the limit, and what to try.

Detectors run from the most specific cause to the least, and each selects from the rows that are still unexplained.
"""

from ridgeline.cost.rows import main_site
from ridgeline.records import BETWEEN_OPS, Finding
from ridgeline.roofline.evidence import WORTH_SAYING, Evidence
from ridgeline.roofline.findings import (
    arithmetic,
    communication,
    floorless,
    gpu,
    memory,
    overhead,
    passes,
    python,
    shortfalls,
    system,
)
from ridgeline.roofline.findings.registry import KINDS, MISTAKE, Cause, Kind

# Each file's detectors run from its top.
ORDER = [
    module.__name__
    for module in (memory, python, gpu, communication, arithmetic, passes, overhead, shortfalls, system, floorless)
]


def find(evidence: Evidence) -> list[Finding]:
    kinds = sorted(KINDS.values(), key=lambda kind: ORDER.index(kind.detect.__module__))
    causes = ((kind, cause) for kind in kinds for cause in kind.detect(evidence))
    found = [(finding, cause.held) for kind, cause in causes if (finding := _claim(evidence, kind, cause))]
    ranked = sorted((finding for finding, held in found if not held), key=lambda each: each.at_stake_s, reverse=True)
    weights = [_weight(finding, evidence) for finding in ranked]
    for finding, held in found:
        if held:
            weight = max(held.weight, finding.at_stake_s / evidence.wall_s)
            at = max((at + 1 for at, other in enumerate(weights) if other >= weight), default=0)
            ranked.insert(at, finding)
            weights.insert(at, weight)
    return ranked


def _weight(finding: Finding, evidence: Evidence) -> float:
    """Sets time against memory, each as its share of the whole.

    The script's own Python wastes the time that was measured. Any other time is only the most that could be won,
    and never outweighs a sure mistake. That goes for the Python on a line that calls a model too.
    """
    is_wasted = KINDS[finding.kind].detect.__module__ == python.__name__
    if finding.kind == python.slow_python.name:
        sites = {item.call.site for item in evidence.calls if item.call.module and item.call.phase == "forward"}
        is_wasted = all(frame[:2] != (finding.file, finding.line) for site in sites if site for frame in site.frames)
    return min(finding.at_stake_s / evidence.wall_s, 1 if is_wasted else MISTAKE / 2)


def _shown_s(evidence: Evidence, cause: Cause) -> float:
    """The most that a finding may claim, whatever its detector worked out: the time that its own evidence took."""
    time_s = sum(row.time_s for row in cause.rows.values() if row.op != BETWEEN_OPS)
    if sites := set(cause.python):
        issued = (item for item in evidence.calls if item.call.site in sites and item.call.name != BETWEEN_OPS)
        time_s += sum(item.time_s for item in issued if evidence.positions[item.key.row] not in cause.rows)
        time_s += sum(evidence.python.get(site, 0) for site in sites)
    match cause.outside:
        case "idle":
            between_s = sum(row.time_s for row in evidence.rows if row.op == BETWEEN_OPS)
            time_s += max(between_s, sum(each.total.idle_s for each in evidence.own_timelines))
        case "waits":
            time_s += sum(each.collective_s + each.total.idle_s for each in evidence.timelines)
        case "saves" if evidence.script:
            time_s += evidence.script.save_s / max(1, evidence.script.run.steps)
        case "ops":
            time_s += sum(row.time_s for row in evidence.rows)
    return time_s


def _claim(evidence: Evidence, kind: Kind, cause: Cause) -> Finding | None:
    """Every finding is made here, so this is the place for a rule that holds for all kinds."""
    title, detail, advice, rows, at_stake_s, site, sites, held, *_ = cause
    at_stake_s = max(0.0, min(rows.recoverable_s if at_stake_s is None else at_stake_s, _shown_s(evidence, cause)))
    if not held and at_stake_s <= WORTH_SAYING * evidence.wall_s:
        evidence.explained.update(rows if cause.is_settled else ())
        return None
    evidence.explained.update(rows)
    evidence.explained_sites.update(sites)
    site = site or main_site(item for item in evidence.calls if not rows or evidence.positions[item.key.row] in rows)
    return Finding(
        kind=kind.name,
        title=title,
        detail=detail,
        advice=advice,
        at_stake_s=at_stake_s,
        at_stake_bytes=held.bytes if held else None,
        file=site.file,
        line=site.line,
        rows=list(rows),
    )
