"""Matrix products. einsum and tensordot need no rule: they call these."""

import math

from ridgeline.cost.registry import builtin
from ridgeline.cost.traffic import Cost, Unknown, broadcast, leading, moves
from ridgeline.records import Arg, Op, Tensor


def contraction(a: Tensor, b: Tensor, out: Tensor, depth: int, bias: Arg = None) -> Cost:
    """Each element of `out` is a dot product of length `depth`."""
    if not out.numel():  # as for an expert that no token chose
        return moves(dtype=a.dtype)
    added = out.numel() if isinstance(bias, Tensor) else 0
    return moves((a, b, bias), (out,), matmul_flops=2 * out.numel() * depth, flops=added, dtype=a.dtype)


def product_shape(a: Tensor, b: Tensor) -> tuple[int, ...]:
    rows = a.shape[-2:-1]  # empty for a vector
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return (*broadcast(a.shape[:-2], b.shape[:-2]), *rows, *columns)


@builtin("matmul", "mm bmm mv dot vdot matmul")
def matmul(a: Tensor, b: Tensor) -> Cost:
    return contraction(a, b, a.like(product_shape(a, b)), a.shape[-1])


@builtin("matmul", "addmm addmm_ baddbmm baddbmm_ addmv addmv_ _addmm_activation")
def addmm(bias: Tensor, a: Tensor, b: Tensor, beta: Arg = 1) -> Cost:
    return contraction(a, b, a.like(product_shape(a, b)), a.shape[-1], None if beta == 0 else bias)


@builtin("matmul", "addbmm addbmm_")
def addbmm(bias: Tensor, a: Tensor, b: Tensor) -> Cost:
    batch, m, k = a.shape
    return contraction(a, b, a.like((m, b.shape[2])), batch * k, bias)


@builtin("matmul", "linalg_vecdot")
def vecdot(a: Tensor, b: Tensor, dim: int) -> Cost:
    shape = list(broadcast(a.shape, b.shape))
    depth = shape.pop(dim)
    return contraction(a, b, a.like(shape), depth)


@builtin("matmul", "linear mkldnn_linear mkldnn::_linear_pointwise")
def linear(x: Tensor, weight: Tensor, bias: Arg = None) -> Cost:
    return contraction(x, weight, x.like((*x.shape[:-1], *weight.shape[:-1])), x.shape[-1], bias)


@builtin("matmul", "mkl::_mkl_linear")
def mkl_linear(x: Tensor, packed: Arg, weight: Tensor, bias: Arg) -> Cost:
    return linear(x, weight.like(), bias)  # `weight` is a placeholder that has only the shape


@builtin("matmul", "bilinear")
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Arg) -> Cost:
    out = x.like((*x.shape[:-1], weight.shape[0]))
    flops = 2 * out.numel() * (x.shape[-1] + 1) * y.shape[-1]  # x W, then a dot product with y
    return moves((x, y, weight, bias), (out,), matmul_flops=flops)


@builtin("matmul", "_int_mm")
def int_mm(a: Tensor, b: Tensor) -> Cost:
    return contraction(a, b, a.like(product_shape(a, b), "int32"), a.shape[-1])


@builtin("matmul", "_scaled_mm _scaled_mm_v2")
def scaled_mm(a: Tensor, b: Tensor) -> Cost:
    depth = a.shape[-1] * (2 if a.dtype == "fp4x2" else 1)
    return contraction(a, b, a.like(product_shape(a, b), "bf16"), depth)


@builtin("matmul", "_weight_int8pack_mm")
def int8_weight_mm(x: Tensor, weight: Tensor, scales: Tensor) -> Cost:
    return linear(x, weight, scales)


@builtin("matmul", "_weight_int4pack_mm _weight_int4pack_mm_for_cpu")
def int4_weight_mm(x: Tensor, packed: Tensor, group_size: int, scales: Tensor) -> Cost:
    out = x.like((x.shape[0], scales.shape[1]))  # scales are [groups, outputs, 2]
    return moves((x, packed, scales), (out,), matmul_flops=2 * out.numel() * x.shape[1], dtype=x.dtype)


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
    flops = 2 * out.numel() * x.shape[-1]
    return moves((x, weight), (out,), matmul_flops=flops, dtype="fp32" if half else "int8")


@builtin("matmul", "_grouped_mm transformers::grouped_mm_fallback", last_resort=True)
def grouped_mm(a: Tensor, b: Tensor, offsets: Arg = None) -> Cost:
    """A mixture of experts: each row of `a` meets one expert's matrix."""
    if a.ndim == 2 and b.ndim == 3:
        experts, k, n = b.shape
        # The offsets are data. Assume that the rows spread over as many experts as they can.
        return contraction(a, b.part(min(experts, a.shape[0]) * k * n), a.like((a.shape[0], n)), k)
    if a.ndim == 2 and isinstance(offsets, Tensor):  # the weights' gradient: the groups split the depth
        out = a.like((offsets.numel(), a.shape[0], b.shape[1]))
        return moves((a, b), (out,), matmul_flops=2 * a.numel() * b.shape[1], dtype=a.dtype)
    if b.ndim == 2:  # the groups split the columns
        return contraction(a, b, a.like((a.shape[1], b.shape[1])), a.shape[2])
    return matmul(a, b)


@builtin("matmul", "transformers::grouped_mm_fallback_backward", last_resort=True)
def grouped_mm_backward(grad: Tensor, x: Tensor, weight: Tensor) -> Cost:
    flops = 4 * leading(x) * math.prod(weight.shape[1:])
    return moves((grad, x, weight), (x.like(), weight.like()), matmul_flops=flops)
