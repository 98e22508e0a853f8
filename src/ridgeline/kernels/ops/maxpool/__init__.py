"""Max pooling over square windows that don't overlap."""

from ridgeline.cost.registry import builtin
from ridgeline.cost.traffic import Cost, moves
from ridgeline.kernels.folders import Problem
from ridgeline.records import Tensor

WINDOW_TOO_LARGE = "A window of size {S} doesn't fit in the image. Make S no larger than H and W."
MAXPOOL = Problem(
    aliases=("maxpool2d",),
    formula="y[H/S,W/S] = the maximum of each S x S window of x[H,W]",
    scalar_axes=("S",),
    arrays=lambda H, W, S: {"x": (1, 1, H, W), "y": (1, 1, H // S, W // S)},
    too_small=WINDOW_TOO_LARGE,
    starter="torch.amax(x.unfold(2, S, S).unfold(3, S, S), (-2, -1), out=y)",
    default=(4096, 4096, 2),
    rungs={"separate.c": "a pass for each place in the window"},
)


@builtin("pooling", "ridgeline::maxpool2d")
def cost(x: Tensor, size: int, out: Tensor) -> Cost:
    covered = out.numel() * size * size
    return moves((x.part(covered),), (out,), flops=covered)
