"""Matrix products. einsum and tensordot need no rule: they call these."""

import math
from dataclasses import replace

from ridgeline.cost.registry import builtin
from ridgeline.cost.traffic import Cost, Unknown, broadcast, leading, moves
from ridgeline.records import Arg, Op, Tensor
from ridgeline.records.contractions import MatmulSize


def contraction(
    a: Tensor, b: Tensor, out: Tensor, depth: int, bias: Arg = None, *, batch: int = 1, columns: float | None = None
) -> Cost:
    """Each element of `out` is a dot product of length `depth`. Its last axis is the columns, unless they are given."""
    if not out.numel():  # as for an expert that no token chose
        return moves(dtype=a.dtype)
    added, flops = out.numel() if isinstance(bias, Tensor) else 0, 2 * out.numel() * depth
    sizes = [size_of(out, depth, batch, columns)]
    return moves((a, b, bias), (out,), matmul_flops=flops, flops=added, dtype=a.dtype, contractions=sizes)


def size_of(out: Tensor, depth: float, batch: int = 1, columns: float | None = None) -> MatmulSize:
    n = columns or out.shape[-1]
    return MatmulSize(batch, out.numel() / (batch * n or 1), n, depth)


def product_shape(a: Tensor, b: Tensor) -> tuple[int, ...]:
    rows = a.shape[-2:-1]  # empty for a vector
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return (*broadcast(a.shape[:-2], b.shape[:-2]), *rows, *columns)


def _product(a: Tensor, b: Tensor, bias: Arg = None, dtype: str | None = None) -> Cost:
    """A stack of matrices that all meet the same `b` is one tall matrix."""
    out, depth = a.like(product_shape(a, b), dtype), a.shape[-1] * (2 if a.dtype == "fp4x2" else 1)
    batch = math.prod(broadcast(a.shape[:-2], b.shape[:-2])) if b.ndim > 2 else 1
    return contraction(a, b, out, depth, bias, batch=batch, columns=None if b.ndim > 1 else 1)


@builtin("matmul", "mm bmm mv dot vdot matmul")
def matmul(a: Tensor, b: Tensor) -> Cost:
    return _product(a, b)


@builtin("matmul", "addmm addmm_ baddbmm baddbmm_ addmv addmv_ _addmm_activation")
def addmm(bias: Tensor, a: Tensor, b: Tensor, beta: Arg = 1) -> Cost:
    return _product(a, b, None if beta == 0 else bias)


@builtin("matmul", "addbmm addbmm_")
def addbmm(bias: Tensor, a: Tensor, b: Tensor) -> Cost:
    batch, m, k = a.shape
    return contraction(a, b, a.like((m, b.shape[2])), batch * k, bias)


@builtin("matmul", "linalg_vecdot")
def vecdot(a: Tensor, b: Tensor, dim: int) -> Cost:
    shape = list(broadcast(a.shape, b.shape))
    depth = shape.pop(dim)
    return contraction(a, b, a.like(shape), depth, columns=1)


@builtin("matmul", "linear mkldnn_linear mkldnn::_linear_pointwise _weight_int8pack_mm")  # its scales count as a bias
def linear(x: Tensor, weight: Tensor, bias: Arg = None) -> Cost:
    if x.shape[-1] != weight.shape[-1]:
        raise Unknown
    out = x.like((*x.shape[:-1], *weight.shape[:-1]))
    return contraction(x, weight, out, x.shape[-1], bias, columns=leading(weight))


@builtin("matmul", "mkl::_mkl_linear")
def mkl_linear(x: Tensor, packed: Arg, weight: Tensor, bias: Arg) -> Cost:
    return linear(x, weight.like(), bias)  # `weight` is a placeholder that has only the shape


@builtin("matmul", "bilinear")
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Arg) -> Cost:
    out = x.like((*x.shape[:-1], weight.shape[0]))
    flops = 2 * out.numel() * (x.shape[-1] + 1) * y.shape[-1]  # x W, then a dot product with y
    rows, (outputs, k, width) = leading(x), weight.shape
    sizes = MatmulSize(1, rows, outputs * width, k), MatmulSize(rows, outputs, 1, width)
    return moves((x, y, weight, bias), (out,), matmul_flops=flops, contractions=sizes)


@builtin("matmul", "_int_mm")
def int_mm(a: Tensor, b: Tensor) -> Cost:
    return _product(a, b, dtype="int32")


@builtin("matmul", "_scaled_mm _scaled_mm_v2")
def scaled_mm(a: Tensor, b: Tensor) -> Cost:
    return _product(a, b, dtype="bf16")


@builtin("matmul", "_weight_int4pack_mm _weight_int4pack_mm_for_cpu")
def int4_weight_mm(x: Tensor, packed: Tensor, group_size: int, scales: Tensor) -> Cost:
    out = x.like((x.shape[0], scales.shape[1]))  # scales are [groups, outputs, 2]
    sizes, flops = [size_of(out, x.shape[1])], 2 * out.numel() * x.shape[1]
    return moves((x, packed, scales), (out,), matmul_flops=flops, dtype=x.dtype, contractions=sizes)


def allocated_shape(op: Op, rank: int) -> list[int]:
    """The shape of a quantised op's output. Its weight is an opaque object, but it allocates in sight."""
    for child in op.walk():
        if child.name in ("aten::empty", "aten::_empty_affine_quantized", "aten::resize_") and child.args:
            shape = child.args[1 if child.name == "aten::resize_" else 0]
            if isinstance(shape, list) and len(shape) == rank and shape != [0]:
                return [length for length in shape if isinstance(length, int)]
    raise Unknown


@builtin(
    "matmul",
    "quantized::linear quantized::linear_relu quantized::linear_dynamic quantized::linear_relu_dynamic "
    "quantized::linear_dynamic_fp16 quantized::linear_relu_dynamic_fp16",
)
def quantised_linear(x: Tensor, *, op: Op) -> Cost:
    out = x.like(allocated_shape(op, x.ndim))
    half = op.name.endswith("fp16")
    weight = Tensor((out.shape[-1], x.shape[-1]), "fp16" if half else "int8")
    return replace(contraction(x, weight, out, x.shape[-1]), dtype="fp32" if half else "int8")


@builtin("matmul", "_grouped_mm transformers::grouped_mm_fallback", last_resort=True)
def grouped_mm(a: Tensor, b: Tensor, offsets: Arg = None) -> Cost:
    """A mixture of experts: each row of `a` meets one expert's matrix."""
    if a.ndim == 2 and b.ndim == 3:
        experts, k, n = b.shape
        # The offsets are data. Assume that the rows spread over as many experts as they can.
        used = min(experts, a.shape[0])
        return contraction(a, b.part(used * k * n), a.like((a.shape[0], n)), k, batch=used)
    if a.ndim == 2 and isinstance(offsets, Tensor):  # the weights' gradient: the groups split the depth
        out = a.like((offsets.numel(), a.shape[0], b.shape[1]))
        sizes = [size_of(out, a.shape[1] / offsets.numel(), offsets.numel())]
        return moves((a, b), (out,), matmul_flops=2 * a.numel() * b.shape[1], dtype=a.dtype, contractions=sizes)
    if b.ndim == 2:  # the groups split the columns
        groups, m, k = a.shape
        return contraction(a, b, a.like((m, b.shape[1])), k, batch=groups, columns=b.shape[1] / groups)
    return matmul(a, b)


@builtin("matmul", "transformers::grouped_mm_fallback_backward", last_resort=True)
def grouped_mm_backward(grad: Tensor, x: Tensor, weight: Tensor) -> Cost:
    flops = 4 * leading(x) * math.prod(weight.shape[1:])
    sizes = size_of(grad, x.shape[-1], min(weight.shape[0], leading(x))).gradients()
    return moves((grad, x, weight), (x.like(), weight.like()), matmul_flops=flops, contractions=sizes)
