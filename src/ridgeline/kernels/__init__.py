"""CPU kernels that take and return torch tensors. Each is the top rung of a ladder in `ops`."""

import sys
from typing import TYPE_CHECKING

from ridgeline.kernels import folders

if TYPE_CHECKING:
    from ridgeline.kernels.ops.add_relu.kernel import add_relu
    from ridgeline.kernels.ops.attention.kernel import attention
    from ridgeline.kernels.ops.gelu.kernel import gelu
    from ridgeline.kernels.ops.layernorm.kernel import layernorm
    from ridgeline.kernels.ops.linear.kernel import linear
    from ridgeline.kernels.ops.linear.packing import Packed, pack
    from ridgeline.kernels.ops.matmul.kernel import matmul
    from ridgeline.kernels.ops.maxpool.kernel import maxpool2d
    from ridgeline.kernels.ops.softmax.kernel import softmax

__all__ = ["Packed", "add_relu", "attention", "gelu", "layernorm", "linear", "matmul", "maxpool2d", "pack", "softmax"]
_HOMES = {"Packed": "linear.packing", "pack": "linear.packing", "maxpool2d": "maxpool.kernel"}


def __getattr__(name: str) -> object:
    """On first use, since an op's sizes and cost are read without torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, getattr(folders.module(_HOMES.get(name, f"{name}.kernel")), name))


def __dir__() -> list[str]:
    return __all__


if "torch" in sys.modules:  # a program may then look for them in torch.ops.ridgeline
    for _name in __all__:
        __getattr__(_name)
