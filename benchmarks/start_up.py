"""How soon the command line answers. Target: help, the version and a mistyped command in 0.3 s."""

import statistics
import subprocess
import sys
from functools import partial

from harness import Scorecard

from ridgeline import timing, units
from ridgeline.cli import COMMANDS

TARGET_S, ROUNDS = 0.3, 7


def median_s(*arguments: str) -> float:
    run = partial(subprocess.run, [sys.executable, *arguments], capture_output=True)
    if b"Traceback" in (first := run()).stderr:  # the first call also warms the disk's cache
        sys.exit(first.stderr.decode())
    return statistics.median(timing.once(run) for _ in range(ROUNDS))


def main() -> None:
    card = Scorecard()
    card.inform("Python alone", units.seconds(median_s("-c", "pass")))
    for line in ("--help", "--version", "prfile", *(f"{name} --help" for name in COMMANDS)):
        time_s = median_s("-m", "ridgeline", *line.split())
        card.add(f"ridgeline {line}", units.seconds(time_s), time_s < TARGET_S)
    card.finish()


if __name__ == "__main__":
    main()
