"""Findings: what is slow, how far from the limit, and what to try.

Detectors run from the most specific cause to the least, and each selects from the rows that are still unexplained.
"""

from ridgeline.records import Finding
from ridgeline.roofline.evidence import WORTH_SAYING, Evidence
from ridgeline.roofline.findings import arithmetic, gpu, overhead, passes, shortfalls, system
from ridgeline.roofline.findings.registry import KINDS, Cause, Kind

ORDER = [module.__name__ for module in (gpu, arithmetic, passes, overhead, shortfalls, system)]  # and each from its top


def find(evidence: Evidence) -> list[Finding]:
    kinds = sorted(KINDS.values(), key=lambda kind: ORDER.index(kind.detect.__module__))
    findings = (_claim(evidence, kind, cause) for kind in kinds for cause in kind.detect(evidence))
    return sorted(filter(None, findings), key=lambda finding: finding.at_stake_s, reverse=True)


def _claim(evidence: Evidence, kind: Kind, cause: Cause) -> Finding | None:
    """Every finding is made here, so this is the place for a rule that holds for all kinds."""
    title, detail, advice, rows, at_stake_s = cause
    at_stake_s = rows.recoverable_s if at_stake_s is None else at_stake_s
    if at_stake_s <= WORTH_SAYING * evidence.wall_s:
        return None
    evidence.explained.update(rows)
    return Finding(kind=kind.name, title=title, detail=detail, advice=advice, at_stake_s=at_stake_s, rows=list(rows))
