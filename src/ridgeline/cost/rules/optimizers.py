"""Fused optimizer steps and their helpers. Unfused steps are made of elementwise ops."""

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules import movement
from ridgeline.cost.rules.pointwise import each
from ridgeline.cost.traffic import Cost, moves, total
from ridgeline.records import Arg, Tensor

Tensors = list[Tensor]


def _step(parameters: Tensors, gradients: Tensors, *states: Tensors | None, flops: int) -> Cost:
    """Reads each parameter, its gradient and its state, and writes all but the gradient back."""
    groups = zip(parameters, gradients, *(state for state in states if state), strict=True)
    return total([moves((p, g, *kept), (p, *kept), flops=flops * p.numel()) for p, g, *kept in groups])


@builtin("optimizer", "_fused_adam_ _fused_adamw_")
def adam(parameters: Tensors, gradients: Tensors, mean: Tensors, variance: Tensors, peak: Tensors) -> Cost:
    return _step(parameters, gradients, mean, variance, peak, flops=14)


@builtin("optimizer", "_fused_sgd_")
def sgd(parameters: Tensors, gradients: Tensors, momentum: Tensors) -> Cost:
    return _step(parameters, gradients, momentum, flops=4 if momentum else 2)


@builtin("optimizer", "_fused_adagrad_")
def adagrad(parameters: Tensors, gradients: Tensors, sums: Tensors) -> Cost:
    return _step(parameters, gradients, sums, flops=7)


@builtin("optimizer", "_amp_foreach_non_finite_check_and_unscale_")
def unscale(gradients: Tensors) -> Cost:
    return total([moves((g,), (g,), flops=2 * g.numel()) for g in gradients])


@builtin("optimizer", "_amp_update_scale_")
def update_scale(scale: Tensor, tracker: Tensor, found_inf: Tensor) -> Cost:
    return moves((scale, tracker, found_inf), (scale, tracker), flops=1)


@builtin("reduction", "_foreach_norm _foreach_max _foreach_powsum")
@each
def foreach_norm(x: Tensor, *_: Arg) -> Cost:
    return moves((x,), (x.like(()),), flops=2 * x.numel())


builtin("fill", "_foreach_zero_")(each(movement.fill))
builtin("copy", "_foreach_copy_")(each(movement.copy))
