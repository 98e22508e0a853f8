"""GELU, exact or in its tanh form."""

from dataclasses import replace

from ridgeline.cost.rules import own
from ridgeline.kernels.folders import Problem

GELU = Problem(
    aliases=("gelu-erf",),
    formula="y[R,C] = x (1 + erf(x / sqrt 2)) / 2",
    arrays=lambda R, C: {"x": (R, C), "y": (R, C)},
    normal=(0.0, 3.0),  # which reaches both tails
    starter="torch.mul(x / 2, 1 + torch.erf(x * 0.5**0.5), out=y)",
    default=(1024, 3072),
    rungs={"scalar.c": "a libm call for each float", "vectorised.c": "polynomials, in three passes; threads"},
    gpu_rungs={"scalar.cu": "a float for each thread", "vector_loads.cu": "16 bytes for each thread"},
    gpu_given={"approximate": 0},
    gpu_shape=(16384, 4096),
    emulator_shape=(97, 1031),
)
GELU_TANH = replace(
    GELU,
    aliases=(),
    formula="y[R,C] = x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2",
    starter="torch.mul(x / 2, 1 + torch.tanh((2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)), out=y)",
    rungs={"scalar_tanh.c": GELU.rungs["scalar.c"], "vectorised.c": GELU.rungs["vectorised.c"]},
    gpu_given={"approximate": 1},
)
own.per_element("pointwise", "ridgeline::gelu", flops=own.GELU_FLOPS)
