"""`ridgeline diff --fail-above 5%` on profiles from separate processes. Give a folder to keep them in.

Targets: at most 1 false alarm in 20. A 1.5x slowdown in a module with a quarter of the time is caught, and that very
layer named first, at least 19 times in 20.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from harness import Scorecard, ratio_text, ridgeline

TRIALS = 20
TARGET = f"{Path(__file__).with_name('diff_model.py')}:make"


def main() -> None:
    card, clean, caught, named, drift = Scorecard(), Counter(), 0, 0, []
    with tempfile.TemporaryDirectory() as scratch:
        for trial in range(TRIALS):
            layer, fault = f"blocks.{trial % 4}", ("work", "wait")[trial // 4 % 2]
            old, same, slow = (
                Path(*sys.argv[1:2] or [scratch], f"{trial}-{name}.json") for name in ("old", "same", "slow")
            )
            for path, planted in ((old, ""), (same, ""), (slow, f"{layer} {fault}")):
                ridgeline("profile", TARGET, "-o", path, env={"PLANTED": planted})
            unchanged, slowed = (ridgeline("diff", old, new, "--fail-above", "5%") for new in (same, slow))
            clean[unchanged["verdict"]] += 1
            drift.append(unchanged["ratio"])
            caught += slowed["verdict"] == "slower"
            named += slowed["verdict"] == "slower" and [change["module"] for change in slowed["modules"][:1]] == [layer]
    card.inform("raw ratio of unchanged runs", ratio_text(drift))
    card.add("false alarms", f"{clean['slower']} in {TRIALS}; verdicts {dict(clean)}", clean["slower"] <= TRIALS / 20)
    card.add("slowdowns caught", f"{caught} in {TRIALS}, with the layer named in {named}", named >= 0.95 * TRIALS)
    card.finish()


if __name__ == "__main__":
    main()
