"""`ridgeline diff` on live code, with its defaults. Give a number to run fewer pairs than 20.

Targets: an even 10% slowdown is caught 19 times in 20. No change is called `unchanged` 18 times, and never `slower`.
Each comparison takes under 60 s.
"""

import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import Scorecard, ratio_text, ridgeline

TRIALS = int(sys.argv[1]) if sys.argv[1:] else 20
LIMIT_S = 60
# Every op of the slowed step runs 11 times for the other's 10, so no row stands out and the truth is known.
BENCH = """
import torch
from torch import nn

def step():
    layers = [nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(2)]
    model, batches = nn.Sequential(*layers).eval(), torch.randn({batches}, 2, 128, 256)

    @torch.no_grad()
    def run():
        for batch in batches:
            model(batch)

    return run
"""


def main() -> None:
    card, found = Scorecard(), {"same": [], "slowed": []}
    times_s = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, batches in (("old", 10), ("same", 10), ("slowed", 11)):
            Path(scratch, name).mkdir()
            Path(scratch, name, "bench.py").write_text(BENCH.format(batches=batches))
        for _ in range(TRIALS):
            for name, diffs in found.items():
                start = time.perf_counter()
                diffs.append(diff := ridgeline("diff", *(f"{scratch}/{each}/bench.py:step" for each in ("old", name))))
                times_s.append(time.perf_counter() - start)
                figures = "{adjusted_ratio:.3f} ({low:.3f} to {high:.3f})".format(**diff)
                pairs = " ".join(f"{ratio:.3f}" for ratio in diff["turns"]["ratios"])
                print(f"{name}: {diff['verdict']}, {figures} from {pairs}, {times_s[-1]:.0f} s", file=sys.stderr)
    same, slowed = (Counter(diff["verdict"] for diff in diffs) for diffs in found.values())
    for name, diffs in found.items():
        card.inform(f"ratio, {name}", ratio_text([diff["adjusted_ratio"] for diff in diffs]))
    luck = [ratio for diff in found["same"] for ratio in diff["turns"]["ratios"]]
    card.inform("one pair of processes, same code", f"{ratio_text(luck)}, deviation {statistics.pstdev(luck):.1%}")
    card.add(
        "10% slowdown caught", f"{slowed['slower']} in {TRIALS}; {dict(slowed)}", slowed["slower"] >= 0.95 * TRIALS
    )
    is_calm = same["unchanged"] >= 0.9 * TRIALS and not same["slower"]
    card.add("no change called unchanged", f"{same['unchanged']} in {TRIALS}; {dict(same)}", is_calm)
    card.add("time", f"median {statistics.median(times_s):.0f} s, at most {max(times_s):.0f} s", max(times_s) < LIMIT_S)
    card.finish()


if __name__ == "__main__":
    main()
