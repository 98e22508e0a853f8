"""The ops whose time goes on a transcendental function. It counts as one FLOP, and takes a dozen instructions."""

from ridgeline.cost.rules.attention import SOFTMAX_FLOPS
from ridgeline.cost.rules.own import PREFIX
from ridgeline.cost.rules.pointwise import FLOPS
from ridgeline.records import Hardware, Op

# Each op is under the dearest of the measured functions that it can't beat. A trace doesn't show which GELU ran.
AT_BEST = {
    "exp": "exp exp2 expm1 log log2 log10 log1p sin cos softplus log_sigmoid log_sigmoid_forward",
    "tanh": "tanh sigmoid silu mish silu_backward mish_backward",
    "gelu": "gelu gelu_backward",
    "erf": "erf erfc",
}
_COSTS = {op: (function, FLOPS[op]) for function, ops in AT_BEST.items() for op in ops.split()}
_COSTS |= dict.fromkeys(("softmax", "_softmax", "_safe_softmax"), ("softmax", SOFTMAX_FLOPS))
_COSTS |= dict.fromkeys(("log_softmax", "_log_softmax"), ("exp", SOFTMAX_FLOPS))


def function_of(name: str) -> tuple[str, int] | None:
    """The function that an op evaluates once an element, and its FLOPs an element."""
    return _COSTS.get(name.removeprefix("aten::").removeprefix(PREFIX).removesuffix("_"))


def evaluation_s(name: str, flops: int, hardware: Hardware, op: Op | None = None) -> float:
    """0 for any other op, and on hardware whose rates aren't known."""
    if not (found := function_of(name)):
        return 0.0
    is_erf_gelu = name == f"{PREFIX}gelu" and op and op.args and not op.args[1]
    rate = hardware.function_rates.get("erf" if is_erf_gelu else found[0])
    return flops / found[1] / rate if rate else 0.0
