"""relu(x + y)."""

from ridgeline.cost.rules import own
from ridgeline.kernels.folders import Problem

ADD_RELU = Problem(
    aliases=("relu", "relu(x+y)"),
    formula="out[R,C] = max(x + y, 0)",
    arrays=lambda R, C: dict.fromkeys(("x", "y", "out"), (R, C)),
    starter="torch.clamp(x + y, min=0, out=out)",
    default=(4096, 4096),
    rungs={"separate.c": "add, then relu"},
    gpu_rungs={"separate.cu": "add, then relu", "fused_triton.py": "fused into one pass"},
    gpu_shape=(16384, 4096),
    emulator_shape=(96, 1031),
)
own.per_element("pointwise", "ridgeline::add_relu", flops=2)
