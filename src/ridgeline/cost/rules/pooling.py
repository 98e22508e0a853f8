"""Pooling and resampling."""

import math
from collections.abc import Callable, Sequence

from ridgeline.cost.registry import builtin
from ridgeline.cost.traffic import Cost, leading, moves, per_axis
from ridgeline.records import Arg, Op, Tensor

Ints = Sequence[int]


def _pool(x: Tensor, axes: int, window: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool) -> Cost:
    window = per_axis(window, axes)
    settings = (per_axis(values, axes) for values in (stride or window, padding, dilation))
    lengths, touched = [], leading(x, axes)
    for length, taps, step, pad, gap in zip(x.shape[-axes:], window, *settings, strict=True):
        steps = (length + 2 * pad - gap * (taps - 1) - 1 + (step - 1 if ceil else 0)) // step + 1
        if ceil and (steps - 1) * step >= length + pad:  # a window must start inside the input
            steps -= 1
        lengths.append(steps)
        touched *= min(length, steps * taps)
    out = x.like((*x.shape[:-axes], *lengths))
    taps = math.prod(
        min(size, length + 2 * pad)
        for size, length, pad in zip(window, x.shape[-axes:], per_axis(padding, axes), strict=True)
    )
    return moves((x.part(touched),), (out,), flops=out.numel() * taps)


def _with_indices(cost: Cost) -> Cost:
    (out,) = cost.writes
    return moves(cost.reads, (out, out.like(dtype="int64")), flops=cost.flops, dtype=cost.dtype)


def _register_pools(axes: int) -> None:
    @builtin("pooling", f"max_pool{axes}d max_pool{axes}d_with_indices")
    def max_pool(x: Tensor, window: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool, *, op: Op) -> Cost:
        cost = _pool(x, axes, window, stride, padding, dilation, ceil)
        return _with_indices(cost) if op.name.endswith("indices") else cost

    @builtin("pooling", f"avg_pool{axes}d")
    def avg_pool(x: Tensor, window: Ints, stride: Ints, padding: Ints, ceil: bool) -> Cost:
        return _pool(x, axes, window, stride, padding, (1,), ceil)

    @builtin("pooling", f"adaptive_avg_pool{axes}d _adaptive_avg_pool{axes}d")
    def adaptive_pool(x: Tensor, size: Ints) -> Cost:
        return moves((x,), (x.like((*x.shape[:-axes], *per_axis(size, axes))),), flops=x.numel())

    @builtin("pooling", f"adaptive_max_pool{axes}d")
    def adaptive_max_pool(x: Tensor, size: Ints) -> Cost:
        return _with_indices(adaptive_pool(x, size))

    @builtin("pooling", f"fractional_max_pool{axes}d")
    def fractional_pool(x: Tensor, window: Ints, size: Ints, shifts: Tensor) -> Cost:
        out = x.like((*x.shape[:-axes], *per_axis(size, axes)))
        taps = out.numel() * math.prod(per_axis(window, axes))
        return _with_indices(moves((x.part(taps), shifts), (out,), flops=taps))

    @builtin("pooling", f"max_unpool{axes}d")
    def unpool(x: Tensor, indices: Tensor, size: Ints) -> Cost:
        return moves((x, indices), (x.like((*x.shape[:-axes], *per_axis(size, axes))),), dtype=x.dtype)


for axes in (1, 2, 3):
    _register_pools(axes)


@builtin(
    "pooling",
    "max_pool2d_with_indices_backward max_pool3d_with_indices_backward adaptive_max_pool2d_backward "
    "adaptive_max_pool3d_backward avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d_backward "
    "_adaptive_avg_pool3d_backward reflection_pad1d_backward reflection_pad2d_backward "
    "reflection_pad3d_backward replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward",
)
def spread_backward(grad: Tensor, x: Tensor, *, op: Op) -> Cost:
    """The input lends only its shape."""
    indices = [t for t in op.tensors() if not t.is_float]
    return moves((grad, *indices), (x.like(),), flops=grad.numel(), dtype=grad.dtype)


def _resample(taps: int) -> Callable[..., Cost]:
    def forward(x: Tensor, size: Ints | None, *, op: Op) -> Cost:
        # Given scale factors, the op works out the size and calls its other overload.
        inner = op.find(op.name)
        if not size and inner and inner.args:
            return forward(x, inner.args[1], op=inner)  # type: ignore[arg-type]
        out = x.like((*x.shape[:2], *per_axis(size or None, x.ndim - 2)))
        smooths = op.name.endswith("_aa")  # its window grows with the step, and skips nothing
        return moves((x if smooths else x.part(taps * out.numel()),), (out,), flops=2 * (taps - 1) * out.numel())

    return forward


def resample_backward(grad: Tensor, output_size: Arg, input_size: Ints) -> Cost:
    return moves((grad,), (grad.like(per_axis(input_size, grad.ndim)),), flops=grad.numel())


for taps, names in {
    1: "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
    "_upsample_nearest_exact2d _upsample_nearest_exact3d",
    2: "upsample_linear1d",
    4: "upsample_bilinear2d _upsample_bilinear2d_aa",
    8: "upsample_trilinear3d",
    16: "upsample_bicubic2d _upsample_bicubic2d_aa",
}.items():
    builtin("pooling", names)(_resample(taps))
    builtin("pooling", " ".join(f"{name}_backward" for name in names.split()))(resample_backward)


@builtin("pooling", "grid_sampler_2d grid_sampler_3d")
def grid_sample(x: Tensor, grid: Tensor) -> Cost:
    out = x.like((*x.shape[:2], *grid.shape[1:-1]))
    return moves((x.part(out.numel()), grid), (out,), flops=2 ** (x.ndim - 1) * out.numel())


@builtin("copy", "im2col")
def im2col(x: Tensor, window: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Cost:
    pooled = _pool(x, 2, window, stride, padding, dilation, ceil=False)
    return moves(pooled.reads, (x.like((pooled.flops,)),))  # one output element for each tap


@builtin("copy", "col2im")
def col2im(columns: Tensor, size: Ints, window: Ints) -> Cost:
    planes = leading(columns) // math.prod(per_axis(window, 2))
    return moves((columns,), (columns.like((planes, *per_axis(size, 2))),), flops=columns.numel())
