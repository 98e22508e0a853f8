"""The kernels that torch.compile generates. They record their buffers, and their names list their ops."""

import math
import re
from itertools import pairwise

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules import matmul, pointwise
from ridgeline.cost.rules.attention import SOFTMAX_FLOPS
from ridgeline.cost.rules.normalisation import NORM_FLOPS
from ridgeline.cost.traffic import Cost, Unknown, leading, moves
from ridgeline.records import Arg, Op, Tensor

FLOPS = pointwise.FLOPS | {"sum": 1, "mean": 1, "amax": 1, "var": 3, "softmax": SOFTMAX_FLOPS, "norm": NORM_FLOPS}
FUSED_OPS = re.compile("(?<=_)(?:" + "|".join(sorted(FLOPS, key=len, reverse=True)) + ")(?=_|$)")
READS_A_PART = re.compile(r"_(?:embedding|index|gather|scatter|slice|select|split|narrow|cat)(?:_|$)")
WRITES_A_PART = re.compile(r"_(?:scatter|index_put|index_add|index_copy|embedding_dense_backward)")
MAKES_VALUES = re.compile(
    r"_(?:arange|full|zeros|ones|empty|fill|zero|rand\w*|bernoulli|scalar_tensor|tri[lu]|eye)(?:_|$)"
)


def _iterations(args: tuple[Arg, ...], tensors: list[Tensor], reduces: bool) -> int:
    """The last arguments are the loops' lengths: one for each tiled axis, and one for a reduction."""
    lengths = [arg for arg in args if type(arg) is int]
    products = [math.prod(lengths[-axes:]) for axes in (3, 2, 1) if 1 + reduces <= axes <= len(lengths)]
    sizes = [t.numel() for t in tensors]
    return next((n for n in products if n in sizes), max(0, products[-1]) if products else min(sizes))


@builtin("compiled", "triton::poi triton::red triton::per")
def fused_loop(*args: Arg, op: Op) -> Cost:
    """Each buffer passes once, unless the kernel is known to work in place: then its first is read and written."""
    if not (tensors := op.tensors()):
        raise Unknown
    iterations = _iterations(args, tensors, reduces=not op.name.startswith("triton_poi"))
    if READS_A_PART.search(op.name):
        tensors = [t.part(iterations) for t in tensors]
    flops = iterations * sum(FLOPS[name] for name in FUSED_OPS.findall(op.name))
    needs_input = len(tensors) == 1 and flops and not MAKES_VALUES.search(op.name) and op.name.startswith("triton_poi")
    if op.output or needs_input:
        return moves(tensors, tensors[:1], flops=flops)
    return moves(tensors[:-1], tensors[-1:], flops=flops)


@builtin("compiled", "cpp::fused")
def fused_loops(*args: Arg, op: Op) -> Cost:
    """As a live capture marks one: what it reads, what it writes, and how many it reads. Its graph has its FLOPs."""
    if not (tensors := op.tensors()) or type(count := args[-1]) is not int:
        raise Unknown
    reads, writes = tensors[:count], tensors[count:]
    most_read, most_written = (max((t.numel() for t in side), default=0) for side in (reads, writes))
    if WRITES_A_PART.search(op.name):
        writes = [t.part(most_read) for t in writes]
    if READS_A_PART.search(op.name) or ("_nll_loss_forward" in op.name and "softmax" not in op.name):
        reads = [t.part(most_written) for t in reads]
    return moves(reads, writes)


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
