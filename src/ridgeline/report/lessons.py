"""What a report says beside its findings. A stored one may be of a kind that this release doesn't know."""

from collections.abc import Iterable

from ridgeline.records import Finding
from ridgeline.records.chapters import Chapter
from ridgeline.roofline.findings.registry import KINDS


def explaining(finding: Finding) -> Chapter | None:
    return KINDS[finding.kind].chapter if finding.kind in KINDS else None


def behind(findings: Iterable[Finding]) -> list[Chapter]:
    return sorted({chapter for finding in findings if (chapter := explaining(finding))})


def suggest_fixes(findings: Iterable[Finding]) -> bool:
    return any(each.kind not in KINDS or KINDS[each.kind].suggests_fix for each in findings)
