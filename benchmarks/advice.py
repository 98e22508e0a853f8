"""Follows the advice of each finding that can be followed on a CPU, and measures what that gains.

Each case has a step with one cause, and the same step with its advice applied. Targets: the finding is there, the
advice gains at least 5% of the step, and it gains no more than was said to be at stake, give or take 25%.
"""

import gc
import os
import statistics
import sys
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from harness import Scorecard, ratio_text
from torch import nn

import ridgeline
from ridgeline import kernels, timing, units
from ridgeline.abtest.side import STEADY_HEAP

Step = Callable[[], object]
ROUNDS, LEAST_GAIN, TOLERANCE = 15, 0.05, 0.25


def unfused_optimizer() -> tuple[Step, Step]:
    weights = [nn.Parameter(torch.randn(1024, 1024)) for _ in range(8)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    return torch.optim.AdamW(weights).step, torch.optim.AdamW(weights, fused=True).step


def fusable_chain() -> tuple[Step, Step]:
    x = torch.randn(1024, 3072)
    return lambda: 0.5 * x * (1 + torch.tanh(0.79788456 * (x + 0.044715 * x**3))), partial(
        F.gelu, x, approximate="tanh"
    )


def unfused_attention() -> tuple[Step, Step]:
    attend = partial(F.scaled_dot_product_attention, *torch.randn(3, 2, 8, 512, 64))
    return partial(attend, dropout_p=0.1), attend


def slow_attention() -> tuple[Step, Step]:
    attend = partial(F.scaled_dot_product_attention, *torch.randn(3, 1, 4, 2048, 64))
    return partial(attend, attn_mask=torch.ones(2048, 2048, dtype=torch.bool).tril()), partial(attend, is_causal=True)


def foldable_batch_norm() -> tuple[Step, Step]:
    convolution, norm, x = nn.Conv2d(16, 64, 1).eval(), nn.BatchNorm2d(64).eval(), torch.randn(8, 16, 96, 96)
    return lambda: norm(convolution(x)), partial(nn.utils.fuse_conv_bn_eval(convolution, norm), x)


def copies() -> tuple[Step, Step]:
    cache, token = torch.randn(32, 2048, 128), torch.randn(32, 1, 128)
    return lambda: torch.cat([cache, token], 1), lambda: cache[:, -1:].copy_(token)


def slow_op() -> tuple[Step, Step]:
    x = torch.randn(512, 2048)
    return partial(F.gelu, x, approximate="tanh"), partial(kernels.gelu, x, "tanh")


def tiny_ops() -> tuple[Step, Step]:
    x = torch.randn(300, 64)
    return lambda: list(map(torch.tanh, x)), x.tanh


def python_loop() -> tuple[Step, Step]:
    layer, x = nn.Linear(128, 128), torch.randn(256, 1, 128)

    def one_by_one() -> None:
        for sample in x:
            layer(sample)

    return one_by_one, partial(layer, x)


def streamed_weights() -> tuple[Step, Step]:
    weight, x = torch.randn(16384, 2048), torch.randn(1, 2048)
    return partial(F.linear, x, weight), partial(kernels.linear, x, kernels.pack(weight, dtype="int8"))


def emulated_dtype() -> tuple[Step, Step]:
    a = torch.randn(384, 384)
    return partial(torch.mm, a.half(), a.half()), partial(torch.mm, a, a)


def garbage_collection() -> tuple[Step, Step]:
    a = torch.randn(512, 512)

    def collecting() -> None:
        a @ a
        gc.collect()

    return collecting, lambda: a @ a


def slow_python() -> tuple[Step, Step]:
    x = torch.randn(200_000)

    def in_python() -> float:
        return sum(value * value for value in x.tolist())

    return in_python, lambda: x.dot(x)


CASES = {
    case.__name__.replace("_", "-"): case
    for case in (
        unfused_optimizer,
        fusable_chain,
        unfused_attention,
        slow_attention,
        foldable_batch_norm,
        copies,
        slow_op,
        tiny_ops,
        python_loop,
        streamed_weights,
        emulated_dtype,
        garbage_collection,
        slow_python,
    )
}


def main() -> None:
    if not os.environ.keys() >= STEADY_HEAP.keys():  # page faults are a cause of their own, and come and go
        os.execve(sys.executable, sys.orig_argv, os.environ | STEADY_HEAP)
    card = Scorecard()
    torch.set_grad_enabled(False)
    for kind in sys.argv[1:] or CASES:
        before, after = CASES[kind]()
        profile = ridgeline.profile(before)
        found = [finding for finding in profile.findings if finding.kind == kind]
        if kind == "emulated-dtype" and profile.hardware.matmul["fp16"].native:
            card.inform(kind, "this CPU has fp16 instructions")
            continue
        timers = {
            name: partial(timing.burst, step, budget_s=0.04) for name, step in (("before", before), ("after", after))
        }
        timing.warm_up(after)
        times = timing.take_turns(timers, rounds=ROUNDS)
        speedups = [old / new for old, new in zip(times["before"].times_s, times["after"].times_s, strict=True)]
        gained, said = 1 - 1 / statistics.median(speedups), sum(each.at_stake_s for each in found) / profile.wall_s
        text = f"{ratio_text(speedups)}: {units.percent(gained)} of the step gained, of {units.percent(said)} at stake"
        card.add(kind, text, LEAST_GAIN < gained < said * (1 + TOLERANCE))
    card.finish()


if __name__ == "__main__":
    main()
