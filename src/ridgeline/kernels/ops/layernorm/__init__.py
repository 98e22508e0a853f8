"""Layer normalisation over the last axis."""

from ridgeline.cost.rules import normalisation, own
from ridgeline.kernels.folders import Problem

LAYERNORM = Problem(
    aliases=("layer-norm",),
    formula="y[R,C] = (x - mean) / sqrt(variance + 1e-5) * weight[C] + bias[C], along each row",
    arrays=lambda R, C: {"x": (R, C), "weight": (C,), "bias": (C,), "y": (R, C)},
    normal=(0.5, 2.0),
    depth=lambda R, C: C,
    starter="variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)\n"
    "torch.addcmul(bias, (x - mean) / (variance + 1e-5).sqrt(), weight, out=y)",
    default=(1024, 768),
    rungs={"scalar.c": "mean, variance, normalise", "vectorised.c": "a partial sum in each lane; threads"},
    gpu_rungs={"naive.cu": "a thread for each row", "shuffles.cu": "a warp for each row"},
    gpu_shape=(65536, 1024),
    emulator_shape=(100, 776),
)
own.per_element("norm", "ridgeline::layernorm", flops=normalisation.NORM_FLOPS)
