"""The elements that a GPU's kernel can't stream as they lie in memory."""

from ridgeline.cost.calls import Call
from ridgeline.records import Tensor

KEEPS_ITS_INPUTS_ORDER = ("aten::to", "aten::_to_copy")


def _order(tensor: Tensor) -> tuple[int, ...] | None:
    """Its axes from the innermost out, or None if it has gaps or overlaps."""
    axes = [axis for axis in reversed(range(tensor.ndim)) if tensor.shape[axis] > 1]
    if strides := tensor.strides:
        axes.sort(key=strides.__getitem__)
        expected = 1
        for axis in axes:
            if strides[axis] != expected:
                return None
            expected *= tensor.shape[axis]
    return tuple(axis - tensor.ndim for axis in axes)


def _is_contiguous(tensor: Tensor) -> bool:
    return _order(tensor) == _order(tensor.like())


def strided_elements(call: Call) -> int:
    """torch vectorises an elementwise op only over dense operands of one shape and order. Otherwise it works out each
    element's address by division. cuDNN's tensor cores take channels last, and it transposes any other image.
    """
    if not (cost := call.cost) or not cost.writes:
        return 0
    inputs, written = [t for t in cost.reads if t.numel() > 1], sum(t.numel() for t in cost.writes)
    if call.family == "convolution":
        images = [t for t in call.op.tensors() if t.ndim > 2 and t.strides]
        is_last = any(t.strides and t.strides[1] == 1 and not _is_contiguous(t) for t in images)
        return 0 if is_last else written + sum(t.numel() for t in inputs)
    if call.family == "pointwise" or call.name in KEEPS_ITS_INPUTS_ORDER:
        orders = {_order(t) for t in inputs}
        return written if len(orders) > 1 or None in orders else 0
    if call.family == "copy" and call.name != "aten::clone":
        return 0 if all(map(_is_contiguous, inputs)) else written
    return written if call.family == "copy" and None in map(_order, inputs) else 0
