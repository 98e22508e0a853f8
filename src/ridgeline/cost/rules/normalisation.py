"""Softmax, normalisation layers and losses."""

import math
from collections.abc import Callable, Sequence

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules.attention import SOFTMAX_FLOPS
from ridgeline.cost.traffic import Cost, broadcast, moves
from ridgeline.records import Arg, Op, Tensor

NORM_FLOPS = 7  # an element: mean 1, variance 2, normalise 2, scale and shift 2
RMS_FLOPS = 4
UNREDUCED = 0  # how a loss's `reduction="none"` is recorded
# Ops whose output is shaped like one of their operands.
# (family, leading arguments that it reads, which of them that is, FLOPs an element) -> ops.
ONE_PASS = {
    ("softmax", 2, 0, SOFTMAX_FLOPS): "_softmax _log_softmax _safe_softmax _masked_softmax",
    ("softmax", 2, 1, 4): "_softmax_backward_data _log_softmax_backward_data _masked_softmax_backward",
    ("norm", 3, 0, RMS_FLOPS): "rms_norm _fused_rms_norm",
    ("norm", 2, 0, 3): "_weight_norm_interface renorm renorm_",
    ("norm", 2, 1, 6): "_weight_norm_interface_backward",
    ("pointwise", 3, 1, 3): "mse_loss_backward smooth_l1_loss_backward huber_loss_backward soft_margin_loss_backward "
    "binary_cross_entropy_backward",
    ("pointwise", 2, 1, 4): "glu_backward",
}


def _one_pass(operands: int, like: int, flops: int) -> Callable[..., Cost]:
    return lambda *args: moves(args[:operands], (args[like].like(),), flops=flops * args[like].numel())


for (family, *counts), names in ONE_PASS.items():
    builtin(family, names)(_one_pass(*counts))


@builtin("norm", "layer_norm native_layer_norm group_norm native_group_norm instance_norm")
def norm(x: Tensor, *, op: Op) -> Cost:
    return moves((x, *op.tensors()[1:]), (x.like(),), flops=NORM_FLOPS * x.numel())


@builtin(
    "norm",
    "batch_norm _batch_norm_impl_index native_batch_norm cudnn_batch_norm miopen_batch_norm "
    "_native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training "
    "_batch_norm_with_update _batch_norm_no_update",
)
def batch_norm(x: Tensor, *rest: Arg) -> Cost:
    training = next((arg for arg in rest if isinstance(arg, bool)), False)
    vectors = [t for t in rest if isinstance(t, Tensor) and t.ndim == 1]
    # With running statistics it is one scale and one shift.
    return moves((x, *vectors), (x.like(),), flops=(NORM_FLOPS if training else 2) * x.numel())


@builtin(
    "norm",
    "native_layer_norm_backward native_group_norm_backward native_batch_norm_backward batch_norm_backward "
    "cudnn_batch_norm_backward miopen_batch_norm_backward _fused_rms_norm_backward",
)
def norm_backward(grad: Tensor, x: Tensor, *rest: Arg) -> Cost:
    wanted: Sequence[Arg] = next((a for a in reversed(rest) if isinstance(a, list) and a), [True])
    statistics = [t for t in rest if isinstance(t, Tensor) and t.is_float]
    for_input = wanted[0] is not False
    return moves((grad, x, *statistics), (x.like(),) if for_input else (), flops=2 * NORM_FLOPS * x.numel())


@builtin("pointwise", "_transform_bias_rescale_qkv")
def split_heads(qkv: Tensor, bias: Tensor) -> Cost:
    return moves((qkv, bias), (qkv.like(),), flops=qkv.numel() * 4 // 3)


@builtin("reduction", "nll_loss_forward nll_loss2d_forward")
def nll_loss(log_probabilities: Tensor, target: Tensor, weight: Arg, reduction: Arg) -> Cost:
    """Looks at one class for each target."""
    picked = log_probabilities.part(target.numel())
    return moves(
        (picked, target),
        (picked.like(target.shape if reduction == UNREDUCED else ()),),
        flops=target.numel(),
        dtype=picked.dtype,
    )


@builtin("fill", "nll_loss_backward nll_loss2d_backward")
def nll_loss_backward(grad: Tensor, log_probabilities: Tensor, target: Tensor) -> Cost:
    return moves((grad, target), (log_probabilities.like(),), flops=target.numel())


@builtin(
    "reduction",
    "mse_loss smooth_l1_loss huber_loss soft_margin_loss binary_cross_entropy binary_cross_entropy_with_logits",
)
def elementwise_loss(x: Tensor, target: Tensor, *rest: Arg) -> Cost:
    shape = broadcast(x.shape, target.shape)
    reduction = next((arg for arg in rest if type(arg) is int), None)
    return moves((x, target, *rest), (x.like(shape if reduction == UNREDUCED else ()),), flops=3 * math.prod(shape))


@builtin("reduction", "multi_margin_loss multilabel_margin_loss_forward")
def margin_loss(scores: Tensor, target: Tensor, *rest: Arg) -> Cost:
    out = scores.like(scores.shape[:-1] if rest[-1] == UNREDUCED else ())
    return moves((scores, target, *rest), (out,), flops=3 * scores.numel(), dtype=scores.dtype)
