"""Softmax over the last axis."""

from ridgeline.cost.rules import attention, own
from ridgeline.kernels.folders import Problem

SOFTMAX = Problem(
    formula="y[R,C] = exp(x) / sum(exp(x)), along each row",
    arrays=lambda R, C: {"x": (R, C), "y": (R, C)},
    normal=(100.0, 3.0),  # without its maximum subtracted, a softmax of these overflows
    depth=lambda R, C: C,
    starter="torch.exp(x - x.amax(-1, keepdim=True), out=y)\ny /= y.sum(-1, keepdim=True)",
    default=(256, 50257),
    rungs={"three_pass.c": "maximum, sum, divide", "online.c": "maximum and sum in one pass"},
    gpu_rungs={
        "three_pass.cu": "a thread for each row",
        "online.cu": "maximum and sum in one pass",
        "shuffles.cu": "a block for each row",
        "fused_triton.py": "the row stays in registers",
    },
    gpu_shape=(16384, 4096),
    emulator_shape=(100, 1000),
)
own.per_element("softmax", "ridgeline::softmax", flops=attention.SOFTMAX_FLOPS)
