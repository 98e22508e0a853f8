"""Convolutions. conv1d, conv2d and the rest all call `convolution`."""

import math
from collections.abc import Sequence
from itertools import compress

from msgspec.structs import replace

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules.matmul import size_of
from ridgeline.cost.traffic import Cost, Unknown, moves, per_axis
from ridgeline.records import Arg, Op, Tensor
from ridgeline.records.contractions import MatmulSize

Ints = Sequence[int]


def _flops(x: Tensor, weight: Tensor, out: Tensor, transposed: bool) -> int:
    """A transposed convolution applies its filters once for each input element, not each output one.

    The weight's second axis is already divided by the groups.
    """
    return 2 * (x if transposed else out).numel() * math.prod(weight.shape[1:])


def product_of(x: Tensor, weight: Tensor, out: Tensor, transposed: bool) -> MatmulSize:
    """A row for each output position, and a matrix for each group."""
    if transposed:  # the input's gradient of a plain one that goes the other way
        return product_of(out, weight, x, False).gradients()[0]
    groups = max(1, x.shape[1] // (weight.shape[1] or 1))
    size = size_of(out, math.prod(weight.shape[1:]), groups, weight.shape[0] / groups)
    return replace(size, taps=math.prod(weight.shape[2:]) or 1)


def _touched(x: Tensor, weight: Tensor, out: Tensor) -> Tensor:
    """A stride wider than the filter skips input, as in a ResNet's 1x1 shortcut."""
    axes = zip(x.shape[2:], weight.shape[2:], out.shape[2:], strict=True)
    elements = x.shape[0] * x.shape[1] * math.prod(min(length, taps * steps) for length, taps, steps in axes)
    return x if elements == x.numel() else x.part(elements)


@builtin("convolution", "convolution _convolution convolution_overrideable")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Arg,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool = False,
    output_padding: Ints = (0,),
    groups: int = 1,
    *,
    op: Op | None = None,
) -> Cost:
    if op and op.output:
        return _forward(x, weight, bias, op.output.like(dtype=x.dtype), transposed=False)
    axes = weight.ndim - 2
    settings = (per_axis(values, axes) for values in (stride, padding, dilation, output_padding))
    lengths = []
    for length, taps, step, pad, gap, extra in zip(x.shape[2:], weight.shape[2:], *settings, strict=True):
        span = gap * (taps - 1) + 1
        grown = (length - 1) * step - 2 * pad + span + extra
        lengths.append(grown if transposed else (length + 2 * pad - span) // step + 1)
    out = x.like((x.shape[0], weight.shape[1] * groups if transposed else weight.shape[0], *lengths))
    return _forward(x, weight, bias, out, transposed)


def _forward(x: Tensor, weight: Tensor, bias: Arg, out: Tensor, transposed: bool) -> Cost:
    return moves(
        (x if transposed else _touched(x, weight, out), weight, bias),
        (out,),
        matmul_flops=_flops(x, weight, out, transposed),
        flops=out.numel() if bias is not None else 0,
        dtype=x.dtype,
        contractions=[product_of(x, weight, out, transposed)],
    )


@builtin("convolution", "mkldnn_convolution mkldnn::_convolution_pointwise")
def onednn_convolution(x: Tensor, weight: Tensor, *rest: Tensor | Ints | None) -> Cost:
    if isinstance(rest[0], Tensor) and rest[0].ndim > 1:  # the overload that adds a second input
        return onednn_convolution(x, rest[0], *rest[1:])
    bias, padding, stride, dilation = rest[:4]
    return convolution(x, weight, bias, stride, padding, dilation)  # type: ignore[arg-type]


@builtin("convolution", "convolution_backward")
def convolution_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Arg,
    stride: Arg,
    padding: Arg,
    dilation: Arg,
    transposed: bool,
    output_padding: Arg,
    groups: Arg,
    wanted: Sequence[bool] | None,
) -> Cost:
    """The input's gradient and the weight's each cost one forward pass."""
    if wanted is None:
        raise Unknown
    for_input, for_weight, for_bias = wanted
    used = x if transposed else _touched(x, weight, grad)
    gradients = (x.like(), weight.like(), weight.like(grad.shape[1:2]))
    return moves(
        (grad, weight if for_input else None, used if for_weight else None),
        compress(gradients, wanted),
        matmul_flops=(for_input + for_weight) * _flops(x, weight, grad, transposed),
        flops=grad.numel() if for_bias else 0,
        dtype=x.dtype,
        contractions=compress(product_of(x, weight, grad, transposed).gradients(), wanted),
    )


@builtin("convolution", "cudnn_convolution_backward miopen_convolution_backward")
def legacy_backward(x: Tensor, grad: Tensor, weight: Tensor, *, op: Op) -> Cost:
    """Up to torch 1.10. It calls an op for each gradient that was asked for."""
    wanted = [bool(op.find(f"{op.name}_{part}")) for part in ("input", "weight", "bias")]
    return convolution_backward(grad, x, weight, None, None, None, None, False, None, None, wanted)
