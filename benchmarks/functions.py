"""The floors of exp, tanh, erf and softmax. Targets: nothing beats its floor, and our kernels are within 1.5x.

The data stays in the caches, so that the function sets the floor, and not memory.
"""

import statistics
from functools import partial

import torch
import torch.nn.functional as F
from harness import Scorecard, ratio_text

from ridgeline import kernels, timing
from ridgeline.capture.profiler import Capture
from ridgeline.cost.calls import find_calls
from ridgeline.hardware.machine import measure_cpu
from ridgeline.roofline.attribution import score

ROUNDS, NEAR = 15, 1.5


def floor_s(step: timing.Step) -> float:
    capture = Capture()
    with capture.running(), capture.step():
        step()
    scored = score(find_calls(capture.steps()[0]), measure_cpu(torch.get_num_threads()))
    return sum(item.floor.time_s for item in scored if item.floor)


def main() -> None:
    card = Scorecard()
    measure_cpu(torch.get_num_threads(), refresh=True)
    x, out = torch.randn(2, 256, 3072)
    ours = {
        "tanh GELU": partial(kernels.gelu, x, "tanh", out=out),
        "erf GELU": partial(kernels.gelu, x, out=out),
        "softmax": partial(kernels.softmax, x, out=out),
    }
    theirs = {f"torch.{name}": partial(getattr(torch, name), x, out=out) for name in ("exp", "tanh", "erf", "sigmoid")}
    theirs |= {f"F.{name}": partial(getattr(F, name), x) for name in ("gelu", "silu")} | {
        "F.softmax": partial(F.softmax, x, -1)
    }
    steps = ours | theirs
    times = timing.take_turns(
        {name: partial(timing.burst, step, budget_s=0.02) for name, step in steps.items()}, rounds=ROUNDS
    )
    for name, step in steps.items():
        least_s = floor_s(step)
        ratios = [time_s / least_s for time_s in times[name].times_s]
        is_near = name in theirs or statistics.median(ratios) <= NEAR
        card.add(name, f"{ratio_text(ratios)} its floor", min(ratios) >= 1 and is_near)
    card.finish()


if __name__ == "__main__":
    main()
