"""Plans against torch, on the samples of torch's own OpInfo table for every function that has a rule.

python tests/inference/sweep_rules.py [NAME...]
"""

import sys
import warnings
from collections import Counter
from itertools import islice

import torch
from torch import nn

from ridgeline import accelerate, coverage
from ridgeline.inference.graphs.calls import leaves
from ridgeline.inference.graphs.rules.registry import RULES

HAS_TIES = ("topk", "sort", "argsort", "max", "min")  # which index comes first is torch's own choice


class Applied(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **named):
        return self.function(*args, **named)


@torch.no_grad()
def outcome(op, sample):
    args = sample.input, *sample.args
    try:
        want = op.op(*args, **sample.kwargs)
    except Exception:
        return "torch raised"
    try:
        got = (twin := accelerate(Applied(op.op)))(*args, **sample.kwargs)
        report = coverage(twin)
        if report.unplanned:
            reason = report.unplanned[0].reason
            is_tie = op.name in HAS_TIES and not sample.input.is_floating_point()
            return (
                f"WRONG: {reason}"
                if ("didn't give" in reason and not is_tie) or "raised" in reason
                else "layer by layer"
            )
        if op.name in HAS_TIES and not leaves(args)[0].is_floating_point():
            got, want = (leaves(each)[:1] if op.name != "argsort" else [] for each in (got, want))
        torch.testing.assert_close(got, want, atol=2e-4, rtol=2e-4, equal_nan=True)
    except Exception as error:
        return f"WRONG: {str(error)[:200]!r}"
    return "in torch" if any(plan.torch_s for plan in report.plans) else "native"


def sweep(names=(), samples=None):
    from torch.testing._internal.common_methods_invocations import op_db

    found = Counter()
    for op in op_db:
        name = op.name.rpartition(".")[2].strip("_")
        if (name in names if names else name in RULES) and "empty" not in name:
            for dtype in {torch.float32, torch.int64, torch.bool} & set(op.supported_dtypes("cpu")):
                torch.manual_seed(0)
                for sample in islice(op.sample_inputs("cpu", dtype), samples):
                    result = outcome(op, sample)
                    found[
                        f"{result} {op.name} {dtype} {sample.summary()[:250]}"
                        if "WRONG" in result
                        else f"{result}: {op.name}"
                    ] += 1
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    results = sweep(sys.argv[1:])
    print(*(f"{count:6} {each}" for each, count in results.items()), sep="\n")
    sys.exit(any("WRONG" in each for each in results))
