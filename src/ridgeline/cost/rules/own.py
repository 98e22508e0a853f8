"""What the rules of Ridgeline's own kernels share. Each is in its op's folder, under `kernels/ops`.

A kernel takes its output last, and counts as the torch op that it stands in for.
"""

from collections.abc import Callable

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules.matmul import contraction
from ridgeline.cost.traffic import Cost, moves
from ridgeline.records import Arg, Op, Tensor

PREFIX = "ridgeline::"
GELU_FLOPS = 5
# For a kernel whose operands aren't all its tensors but the last.
OPERANDS: dict[str, Callable[[Op], list[Tensor]]] = dict.fromkeys(("ridgeline::routed", "ridgeline::clear"), Op.tensors)


def operands(op: Op) -> list[Tensor]:
    """As the caller passed them: without the output."""
    return OPERANDS[op.name](op) if op.name in OPERANDS else op.tensors()[:-1]


def per_element(family: str, name: str, *, flops: int) -> None:
    """Registers the rule of a kernel that reads its inputs once, and spends `flops` on each output."""
    builtin(family, name)(lambda *args: moves(args[:-1], args[-1:], flops=flops * args[-1].numel()))


@builtin("matmul", "ridgeline::routed", last_resort=True)
def routed(x: Tensor, weight: Tensor, bias: Arg, transposed: Arg) -> Cost:
    """An accelerated linear layer in a compiled graph. The backend's op shows inside it."""
    return contraction(x, weight, x.like((*x.shape[:-1], weight.shape[bool(transposed)])), x.shape[-1], bias)
