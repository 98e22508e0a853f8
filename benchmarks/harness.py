"""What the benchmarks share: running the command, and a scorecard of targets."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ridgeline import sysinfo

TRACES = Path(__file__).parents[2] / "shared/data/traces"


def ridgeline(*arguments: object, env: Mapping[str, str] | None = None) -> Any:
    """Runs the command in a process of its own, as a user would, and returns its JSON."""
    command = [sys.executable, "-m", "ridgeline", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(env or {})})
    if done.returncode > 1:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


class Usage(NamedTuple):
    time_s: float
    peak_bytes: int


def measure(command: Sequence[object]) -> Usage:
    """Runs it from a small process of its own, because a child starts with its parent's peak memory."""
    watcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); "
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run([sys.executable, "-c", watcher, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    time_s, peak = done.stdout.split()
    return Usage(float(time_s), int(peak) * (1 if sys.platform == "darwin" else 1024))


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
