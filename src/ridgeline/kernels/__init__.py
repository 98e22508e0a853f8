"""CPU kernels that take and return torch tensors. Each is the top rung of a ladder in `ops`."""

from ridgeline.kernels.ops.add_relu import add_relu
from ridgeline.kernels.ops.attention import attention
from ridgeline.kernels.ops.gelu import gelu
from ridgeline.kernels.ops.layernorm import layernorm
from ridgeline.kernels.ops.linear import linear
from ridgeline.kernels.ops.linear.packing import Packed, pack
from ridgeline.kernels.ops.matmul import matmul
from ridgeline.kernels.ops.maxpool import maxpool2d
from ridgeline.kernels.ops.softmax import softmax

__all__ = ["Packed", "add_relu", "attention", "gelu", "layernorm", "linear", "matmul", "maxpool2d", "pack", "softmax"]
