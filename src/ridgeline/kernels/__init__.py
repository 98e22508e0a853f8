"""CPU kernels that take and return torch tensors. Each is the top rung of a ladder in `ops`."""

import sys
from typing import TYPE_CHECKING

from ridgeline import lazy

__all__ = ["Packed", "add_relu", "attention", "gelu", "layernorm", "linear", "matmul", "maxpool2d", "pack", "softmax"]  # noqa: F405

# An op's sizes and cost are read without torch, so these wait until one is named, unless torch is there already.
if TYPE_CHECKING or "torch" in sys.modules:
    from ridgeline.kernels.operators import *  # noqa: F403
else:
    __getattr__ = lazy.on_first_use(globals(), dict.fromkeys(__all__, "operators"))
__dir__ = __all__.copy
