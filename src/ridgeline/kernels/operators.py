"""Importing this makes every public kernel an operator in `torch.ops.ridgeline`."""

from ridgeline.kernels.ops.add_relu.kernel import add_relu as add_relu
from ridgeline.kernels.ops.attention.kernel import attention as attention
from ridgeline.kernels.ops.gelu.kernel import gelu as gelu
from ridgeline.kernels.ops.layernorm.kernel import layernorm as layernorm
from ridgeline.kernels.ops.linear.kernel import linear as linear
from ridgeline.kernels.ops.linear.packing import Packed as Packed
from ridgeline.kernels.ops.linear.packing import pack as pack
from ridgeline.kernels.ops.matmul.kernel import matmul as matmul
from ridgeline.kernels.ops.maxpool.kernel import maxpool2d as maxpool2d
from ridgeline.kernels.ops.softmax.kernel import softmax as softmax
