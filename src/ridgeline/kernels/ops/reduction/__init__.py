"""The sum of an array."""

import math

from ridgeline.kernels.folders import Problem

REDUCTION = Problem(
    aliases=("reduce", "sum"),
    formula="total[1] = the sum of x[N]",
    arrays=lambda N: {"x": (N,), "total": (1,)},
    depth=lambda N: N,
    typical_output=math.sqrt,  # a sum of N grows as the root of N
    starter="total[0] = x.cumsum(0)[-1]",
    default=(2**20,),
    gpu_only=True,
    gpu_rungs={
        "atomics.cu": "everyone adds to the total",
        "tree.cu": "pairs in shared memory",
        "packed_tree.cu": "working lanes kept together",
        "shuffles.cu": "vector loads, then registers",
    },
    gpu_shape=(2**26,),
    emulator_shape=(100_003,),
    longest_loop=lambda N: 1,
)
