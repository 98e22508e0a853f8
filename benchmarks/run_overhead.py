"""What `ridgeline run` costs a script once its report is written: time in each step, and memory as the run goes on.

The script runs under Ridgeline and twice under plain Python, and the three take short turns, so that drift cancels.
The second plain run shows how far two processes differ by themselves.
"""

import contextlib
import itertools
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil
from harness import Scorecard

from ridgeline import units

SCRIPT = Path(__file__).with_name("turn_taker.py")
STEPS_A_TURN = {"mlp": 200, "transformer": 4}
LAUNCHES, ROUNDS = 4, 60
MAX_TURNS_TO_REPORT = 500
MAX_OVERHEAD = 0.02
LONG_RUN_STEPS = 100_000
MAX_GROWTH_BYTES = 4 * LONG_RUN_STEPS  # half of what keeping one number a step would take


class Script:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def take(self, steps: int) -> float:
        print(steps, file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            sys.exit(f"{self._process.args} ended early")
        return float(answer)

    def resident_bytes(self) -> int:
        process = psutil.Process(self._process.pid)
        return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])


@contextlib.contextmanager
def started(model: str, *, watched: bool) -> Iterator[Script]:
    """Yields the script after its warm-up and, if it is watched, after its report has been written."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "profile.json")
        command = [sys.executable, *(["-m", "ridgeline", "run", "-o", report] if watched else []), SCRIPT, model]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, text=True, **pipes) as process:
            script = Script(process)
            for _ in range(MAX_TURNS_TO_REPORT):
                script.take(10 * STEPS_A_TURN[model])
                if report.exists() or not watched:
                    break
            else:
                sys.exit(f"No report was written while the {model} ran")
            yield script


def overheads(model: str) -> tuple[float, float, float]:
    """A plain step's time, and what the watched run and the second plain run add to it, as shares."""
    steps = STEPS_A_TURN[model]
    with started(model, watched=False) as a, started(model, watched=True) as b, started(model, watched=False) as c:
        times = {a: [], b: [], c: []}
        for order in itertools.islice(itertools.cycle(itertools.permutations(times)), ROUNDS):
            for script in order:
                times[script].append(script.take(steps))
    watched, control = (statistics.median(x / y for x, y in zip(times[s], times[a], strict=True)) - 1 for s in (b, c))
    return statistics.median(times[a]) / steps, watched, control


def growth_bytes(*, watched: bool) -> int:
    with started("mlp", watched=watched) as script:
        script.take(LONG_RUN_STEPS // 10)
        before = script.resident_bytes()
        script.take(LONG_RUN_STEPS)
        return script.resident_bytes() - before


def spread(shares: tuple[float, ...]) -> str:
    return f"{statistics.median(shares):+.1%} ({min(shares):+.1%} to {max(shares):+.1%})"


def main() -> None:
    card = Scorecard()
    for model in STEPS_A_TURN:
        step_s, watched, control = zip(*(overheads(model) for _ in range(LAUNCHES)), strict=True)
        name = f"overhead on the {model}, at {units.seconds(statistics.median(step_s))} a step"
        text = f"{spread(watched)}; plain against plain {spread(control)}"
        card.add(name, text, statistics.median(watched) < MAX_OVERHEAD)
    watched, plain = growth_bytes(watched=True), growth_bytes(watched=False)
    text = f"{watched:+,} bytes; plain {plain:+,}"
    card.add(f"resident memory over {LONG_RUN_STEPS:,} steps", text, watched - plain < MAX_GROWTH_BYTES)
    card.finish()


if __name__ == "__main__":
    main()
