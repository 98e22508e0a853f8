"""`wall_s` against a plain timing loop, in alternating runs. Target: within the loop's own noise, or 3%."""

import statistics

import torch
from harness import Scorecard, ratio_text

import ridgeline
from ridgeline import timing, units
from ridgeline.workloads import targets
from ridgeline.workloads.options import Options

ROUNDS = 5


def main() -> None:
    card, x = Scorecard(), torch.ones(16)
    cases = {
        "gpt2 forward": targets.build("openai-community/gpt2", Options()).step,
        "gpt2 decode": targets.build("openai-community/gpt2", Options(mode="decode")).step,
        "resnet-50": targets.build("microsoft/resnet-50", Options()).step,
        "200 tiny adds": lambda: [x + x for _ in range(200)],
    }
    for name, fn in cases.items():
        plain_s, ratios = [], []
        for _ in range(ROUNDS):
            timing.warm_up(fn)
            plain_s.append(timing.repeat(fn, budget_s=1.5, min_calls=5).median_s)
            ratios.append(ridgeline.profile(fn).wall_s / plain_s[-1])
        noise = max(plain_s) / min(plain_s) - 1
        measured = f"{ratio_text(ratios)} a loop of {units.seconds(min(plain_s))} that varies by {noise:.0%}"
        card.add(name, measured, abs(statistics.median(ratios) - 1) <= max(noise, 0.03))
    card.finish()


if __name__ == "__main__":
    main()
