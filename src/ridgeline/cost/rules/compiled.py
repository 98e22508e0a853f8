"""The Triton kernels that torch.compile generates. They record their buffers, and their names list their ops."""

import math
import re
from itertools import pairwise

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules import matmul
from ridgeline.cost.rules.attention import SOFTMAX_FLOPS
from ridgeline.cost.rules.normalisation import NORM_FLOPS
from ridgeline.cost.rules.pointwise import TABLE
from ridgeline.cost.traffic import Cost, Unknown, leading, moves
from ridgeline.records import Arg, Op, Tensor

FLOPS = {name: flops for (_, flops, _), names in TABLE.items() for name in names.split()}
FLOPS |= {"sum": 1, "mean": 1, "amax": 1, "var": 3, "softmax": SOFTMAX_FLOPS, "norm": NORM_FLOPS}
FUSED_OPS = re.compile("(?<=_)(?:" + "|".join(sorted(FLOPS, key=len, reverse=True)) + ")(?=_|$)")
READS_A_PART = re.compile(r"_(?:embedding|index|gather|scatter|slice|select|split|narrow|cat)(?:_|$)")


def _iterations(args: tuple[Arg, ...], tensors: list[Tensor], reduces: bool) -> int:
    """The last arguments are the loops' lengths: one for each tiled axis, and one for a reduction."""
    lengths = [arg for arg in args if type(arg) is int]
    products = [math.prod(lengths[-axes:]) for axes in (3, 2, 1) if 1 + reduces <= axes <= len(lengths)]
    sizes = [t.numel() for t in tensors]
    return next((n for n in products if n in sizes), max(0, products[-1]) if products else min(sizes))


@builtin("compiled", "triton::poi triton::red triton::per")
def fused_loop(*args: Arg, op: Op) -> Cost:
    """Each buffer passes once. Nothing says which are both read and written, so this is a lower bound."""
    if not (tensors := op.tensors()):
        raise Unknown
    iterations = _iterations(args, tensors, reduces=not op.name.startswith("triton_poi"))
    if READS_A_PART.search(op.name):
        tensors = [t.part(iterations) for t in tensors]
    flops = iterations * sum(FLOPS[name] for name in FUSED_OPS.findall(op.name))
    return moves(tensors[:-1], tensors[-1:], flops=flops)


@builtin("compiled", "triton::for")
def fused_foreach(*, op: Op) -> Cost:
    if not (tensors := op.tensors()):
        raise Unknown
    return moves(tensors)


@builtin("matmul", "triton::tem")
def matmul_template(*, op: Op) -> Cost:
    """A tuned matmul. The templates for attention and convolution don't show their masks or strides."""
    tensors = op.tensors()
    if re.search(r"_(?:add|b|badd)?b?mm(?:_|$)", op.name):
        for a, b in pairwise(tensors[:-1]):
            fits = a.ndim == b.ndim > 1 and a.shape[-1] == b.shape[-2]
            if fits and math.prod(matmul.product_shape(a, b)) == tensors[-1].numel():
                return matmul.contraction(a, b, tensors[-1], a.shape[-1], batch=leading(b, 2), columns=b.shape[-1])
    raise Unknown
