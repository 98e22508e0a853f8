"""Does the top finding of `ridgeline run` name a planted fault, its line and its cost?

Each script in faults/ takes a fault's name, and is clean without one. The true cost is what the script measures of
itself under plain Python, less what its clean twin measures. The three runs take turns, and a time is judged by its
median ratio to the truth. Arguments choose faults by name.
"""

import json
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

from harness import Scorecard, ratio_text

from ridgeline import units

FOLDER = Path(__file__).parent / "faults"
CLEAN = "none"
TOLERANCE = 0.25
TARGET = 0.9
ROUNDS = 3  # for times. Bytes don't drift
# What a finding's kind or title must say.
DATA, GROWTH, COLLECTING = r"^data\b", r"grow|leak", r"garbage|gc\.collect"


class Fault(NamedTuple):
    name: str
    script: str
    cause: str
    cost: Literal["time", "growth", "peak"] = "time"


FAULTS = [
    Fault("slow-dataset", "images.py", DATA),
    Fault("slow-workers", "images.py", DATA),
    Fault("slow-collate", "images.py", DATA),
    Fault("checkpoints", "images.py", r"checkpoint"),
    Fault("collecting", "images.py", COLLECTING),
    Fault("tokenising", "language.py", r"tokeni[sz]"),
    Fault("logging", "language.py", r"logging"),
    Fault("hoarded-loss", "language.py", GROWTH, "growth"),
    Fault("summed-loss", "language.py", GROWTH, "growth"),
    Fault("sample-loop", "tabular.py", r"loop"),
    Fault("python-metric", "tabular.py", r"python"),
    Fault("numpy-metric", "tabular.py", r"numpy"),
    Fault("no-grad", "scoring.py", r"no.grad|autograd", "peak"),
    Fault("tokenising-collate", "in_trainer.py", rf"{DATA}|tokeni[sz]"),
    Fault("collecting-callback", "in_trainer.py", COLLECTING),
    Fault("resampling-dataset", "in_lightning.py", DATA),
    Fault("hoarded-outputs", "in_lightning.py", GROWTH, "growth"),
]


def python(*arguments: str, **env: str) -> str:
    done = subprocess.run(
        [sys.executable, *arguments], cwd=FOLDER, env=os.environ | env, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def own_measure(script: str, fault: str, of_memory: bool) -> dict[str, float]:
    # With a fixed threshold, glibc hands back each tensor as it is freed, so resident memory is what is alive.
    printed = python(script, fault, **({"MALLOC_MMAP_THRESHOLD_": "16384"} if of_memory else {}))
    return json.loads(printed.rpartition("\nmeter ")[2].splitlines()[0])


def true_cost(fault: Fault) -> float:
    clean, faulty = (own_measure(fault.script, name, fault.cost != "time") for name in (CLEAN, fault.name))
    return faulty[fault.cost] - clean[fault.cost]


def profile_of(script: str, fault: str) -> Any:
    return json.loads(python("-m", "ridgeline", "run", "--json", "--stop", script, fault))


def guilty_places(fault: Fault) -> list[tuple[str, int]]:
    lines = (FOLDER / fault.script).read_text().splitlines()
    return [(fault.script, n) for n, line in enumerate(lines, 1) if re.search(rf"# guilty: {fault.name}( |$)", line)]


def names(cause: str, finding: Any) -> bool:
    return bool(re.search(cause, f"{finding['kind']} {finding['title']}", re.IGNORECASE))


def describe(finding: Any) -> str:
    return f"{finding['kind']} at {finding['file']}:{finding['line']}"


def mistakes(fault: Fault, findings: Any) -> list[str]:
    wrong, places = [], guilty_places(fault)
    if not names(fault.cause, findings[0]):
        rank = next((n for n, finding in enumerate(findings, 1) if names(fault.cause, finding)), None)
        wrong.append(f"the cause is finding {rank}" if rank else "no finding has the cause")
    if (findings[0]["file"], findings[0]["line"]) not in places:
        wrong.append(f"the line is {places[-1][1]}")
    return wrong


def judge(fault: Fault) -> tuple[bool, str]:
    """The cause and the line must be right in every round."""
    field, text = ("at_stake_s", units.seconds) if fault.cost == "time" else ("at_stake_bytes", units.size)
    wrong, truths, ratios = [], [], []
    for _ in range(ROUNDS if fault.cost == "time" else 1):
        truths.append(true_cost(fault))
        if not (findings := profile_of(fault.script, fault.name)["findings"]):
            return False, f"no finding, for a true {text(truths[-1])}"
        wrong += mistakes(fault, findings)
        ratios.append((findings[0][field] or 0) / truths[-1])
    if abs(statistics.median(ratios) - 1) > TOLERANCE:
        wrong.append("the cost is off")
    said = f"{describe(findings[0])}, {ratio_text(ratios)} of a true {text(statistics.median(truths))}"
    return not wrong, "; ".join([said, *dict.fromkeys(wrong)])


def false_findings(script: str) -> list[str]:
    """With their shares, since even a clean script spends some time on loading."""
    profile = profile_of(script, CLEAN)
    return [
        f"{describe(finding)} ({units.percent(finding['at_stake_s'] / profile['wall_s'])} of the step)"
        for finding in profile["findings"]
        if any(names(fault.cause, finding) for fault in FAULTS)
    ]


def main() -> None:
    card = Scorecard()
    chosen = [fault for fault in FAULTS if fault.name in sys.argv[1:] or not sys.argv[1:]]
    found = 0
    for fault in chosen:
        right, text = judge(fault)
        found += right
        card.inform(fault.name, f"{'found' if right else 'NOT FOUND'}: {text}")
    card.add("top finding has the cause, line and cost", f"{found} of {len(chosen)}", found >= TARGET * len(chosen))
    for script in dict.fromkeys(fault.script for fault in chosen):
        card.inform(f"findings of these kinds in a clean {script}", ", ".join(false_findings(script)) or "none")
    card.finish()


if __name__ == "__main__":
    main()
