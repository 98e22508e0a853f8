"""From the targets that the user named to their diff."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from ridgeline.abtest import checkout, turns, versions
from ridgeline.abtest.side import Setup
from ridgeline.diffing import paired
from ridgeline.records import Diff
from ridgeline.workloads.options import Options


@dataclass(frozen=True)
class Request:
    options: Options
    threads: int | None
    timeout_s: float | None
    budget_s: float
    threshold: float
    memory_threshold: float | None


def compare(target: str, new: str | None, ref: str | None, request: Request) -> Diff:
    """With no `new`, the target in the work tree is the new side, and the one at `ref` the old."""
    with tempfile.TemporaryDirectory(prefix="ridgeline-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        before, after = versions.of_files(target, new) if new else checkout.against(target, ref or "", scratch)
        setup = Setup(request.options, request.threads, request.timeout_s, scratch)
        found = turns.measure(before, after, setup, request.threshold, request.budget_s)
    return paired.compare(
        found.pairs,
        found.profiles,
        (before.name, after.name),
        threshold=request.threshold,
        memory_threshold=request.memory_threshold,
        elapsed_s=found.elapsed_s,
        more_notes=found.notes,
    )
