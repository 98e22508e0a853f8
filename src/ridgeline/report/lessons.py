"""Which chapter of the book explains each kind of finding."""

from collections.abc import Iterable

from ridgeline.records import Finding
from ridgeline.records.chapters import CHAPTERS, Chapter

_EXPLAINS = {
    1: "tiny-ops tiny-kernels starved-launch outside-torch",
    2: "transfers starved-sync starved-data starved-allocation page-faults unexplained-idle",
    4: "copies",
    5: "slow-op",
    6: "threads exposed-communication",
    8: "straggler",
    9: "slow-matmul slow-convolution slow-recurrent own-kernels",
    10: "emulated-dtype no-tensor-cores",
    11: "unfused-attention slow-attention fusable-chain unfused-optimizer foldable-batch-norm",
    12: "streamed-weights",
}
_BY_KIND = {kind: CHAPTERS[number] for number, kinds in _EXPLAINS.items() for kind in kinds.split()}


def explaining(finding: Finding) -> Chapter | None:
    """None for work that has no floor, which is nothing to learn from."""
    return _BY_KIND.get(finding.kind)


def behind(findings: Iterable[Finding]) -> list[Chapter]:
    return sorted({chapter for finding in findings if (chapter := explaining(finding))})
