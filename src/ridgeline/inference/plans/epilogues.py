"""Finds the ops after a product that its kernel can apply while the result is in registers: include/epilogue.h."""

import math
from dataclasses import dataclass, field
from typing import Any

from ridgeline.inference.graphs.nodes import Node
from ridgeline.inference.graphs.sizes import is_same, same_shape
from ridgeline.inference.plans.lowering import Lowering
from ridgeline.inference.plans.views import View, fresh
from ridgeline.kernels import steps

STAGES = ("scales", "bias", "plus", "low", "high", "activation", "times")  # in the order in which they apply
ACTIVATIONS = ("GELU", "GELU_TANH", "SILU")
CHANNELS_LAST = (0, 2, 3, 1)


@dataclass
class Epilogue:
    last: Node  # whose value the step gives
    order: tuple[int, ...] | None  # of the output's axes
    stages: dict[str, Any] = field(default_factory=dict)

    def output(self) -> View:
        return fresh(self.last.shape, order=self.order)

    def arguments(self, lowering: Lowering) -> dict[str, Any]:
        found: dict[str, Any] = {"low": -math.inf, "high": math.inf}
        for stage, value in self.stages.items():
            is_whole = stage in ("plus", "times")
            found[stage] = lowering.dense(value, self.order if is_whole else None) if type(value) is Node else value
        activation = found.get("activation") or ("CLAMP" if self.stages.keys() & {"low", "high"} else "IDENTITY")
        found["activation"] = steps.names("conv/depthwise.c", "activation")[activation]
        return {f"epilogue__{name}": value for name, value in found.items()}


def _options(node: Node, user: Node, is_by_column: Any) -> dict[str, Any]:
    """The stages that `user` could be, with their operands."""
    instruction, others = user.facts[0], [each for each in user.inputs if each is not node]
    if instruction in ACTIVATIONS:
        return {"activation": instruction}
    if len(others) != 1 or len(user.inputs) != 2:
        return {}
    [other] = others
    if instruction in ("MAXIMUM", "MINIMUM") and other.op == "constant":
        return {"low" if instruction == "MAXIMUM" else "high": other.number}
    by_column, whole = {"MUL": ("scales", "times"), "ADD": ("bias", "plus")}.get(instruction, ("", ""))
    fits = {by_column: is_by_column(other), whole: same_shape(other.shape, node.shape)}
    return {stage: other for stage, does in fits.items() if stage and does}


def following(lowering: Lowering, product: Node, *, may_scale: bool = True) -> Epilogue:
    """It takes those nodes for its own."""
    is_image = product.op in ("conv", "windows")
    found, node = Epilogue(product, CHANNELS_LAST if is_image else None), product
    axis, passed = -3 if is_image else -1, list[Node]()

    def is_by_column(other: Node) -> bool:
        wanted = (*[1] * (other.ndim + axis), product.shape[axis], *[1] * (-1 - axis))
        return same_shape(other.shape, wanted) and is_same(node.shape[axis], product.shape[axis])

    while (user := lowering.only_user(node)) and user not in lowering.instead:
        passed.append(node)
        if user.op == "reshape" and user.ndim and not is_image:
            node = user
            continue
        if user.op != "map" or not same_shape(user.shape, node.shape):
            break
        reached = max(map(STAGES.index, found.stages), default=-1 if may_scale else 0)
        options = {s: value for s, value in _options(node, user, is_by_column).items() if STAGES.index(s) > reached}
        if not options or ("activation" in options and found.stages.keys() & {"low", "high"}):
            break
        stage = min(options, key=STAGES.index)
        found.stages[stage], found.last, node = options[stage], user, user
        lowering.instead.update(dict.fromkeys(passed))
    return found
