"""What the benchmarks share: running the command, and a scorecard of targets."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ridgeline import sysinfo


def ridgeline(*arguments: object, env: Mapping[str, str] | None = None) -> Any:
    """Runs the command in a process of its own, as a user would, and returns its JSON."""
    command = [sys.executable, "-m", "ridgeline", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(env or {})})
    if done.returncode > 1:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def ratio_text(ratios: Sequence[float]) -> str:
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


class Scorecard:
    """Prints a line for each target. The exit status is 1 if any was missed."""

    def __init__(self) -> None:
        system = sysinfo.describe()
        print(f"{system.cpu}, {system.usable_cores} cores, torch {system.versions['torch']}")
        self._missed = False

    def add(self, name: str, measured: str, met: bool) -> None:
        self._missed |= not met
        print(f"{'met   ' if met else 'MISSED'}  {name}: {measured}", flush=True)

    def inform(self, name: str, measured: str) -> None:
        """A figure that has no target."""
        print(f"        {name}: {measured}", flush=True)

    def finish(self) -> None:
        sys.exit(self._missed)
