"""Findings: what is slow, how far from the limit, and what to try.

Detectors run from the most specific cause to the least, and each selects from the rows that are still unexplained.
"""

from ridgeline.cost.rows import main_site
from ridgeline.records import Finding
from ridgeline.roofline.evidence import WORTH_SAYING, Evidence
from ridgeline.roofline.findings import arithmetic, gpu, overhead, passes, python, shortfalls, system
from ridgeline.roofline.findings.registry import KINDS, Cause, Kind

# Each file's detectors run from its top.
ORDER = [module.__name__ for module in (python, gpu, arithmetic, passes, overhead, shortfalls, system)]


def find(evidence: Evidence) -> list[Finding]:
    kinds = sorted(KINDS.values(), key=lambda kind: ORDER.index(kind.detect.__module__))
    findings = (_claim(evidence, kind, cause) for kind in kinds for cause in kind.detect(evidence))
    return sorted(filter(None, findings), key=lambda finding: finding.at_stake_s, reverse=True)


def _claim(evidence: Evidence, kind: Kind, cause: Cause) -> Finding | None:
    """Every finding is made here, so this is the place for a rule that holds for all kinds."""
    title, detail, advice, rows, at_stake_s, site, sites = cause
    at_stake_s = rows.recoverable_s if at_stake_s is None else at_stake_s
    if at_stake_s <= WORTH_SAYING * evidence.wall_s:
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
        file=site.file,
        line=site.line,
        rows=list(rows),
    )
