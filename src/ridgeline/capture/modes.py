"""Watches a captured step's ops from a dispatch mode, and takes that mode's own events out of the step again."""

from typing import Any

import torch

from ridgeline.capture.internals.dispatcher import TorchDispatchMode, tree_map_only, unrecorded
from ridgeline.cost.forwarding import MODE, lacks_data
from ridgeline.records import Op


class StandIn(torch.Tensor):
    """Keeps a plain tensor's values in another form, as a packed weight does. A watched step runs on the plain one."""

    def as_plain(self) -> torch.Tensor:
        """A plain tensor whose writes reach this one."""
        raise NotImplementedError


class Watcher(TorchDispatchMode):
    """Hands each op to `run`, with no stand-in among its arguments unless it only makes a view."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._plain: list[torch.Tensor] = []  # held, so that a stand-in gives the same memory each time

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError

    def _as_plain(self, stand_in: StandIn) -> torch.Tensor:
        with unrecorded():  # it is no work of the step's
            self._plain.append(stand_in.as_plain())
        return self._plain[-1]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.prim.device.default:  # a fake tensor answers even this by dispatch
            return args[0].fake_device
        if types and not getattr(func, "is_view", True):
            args, kwargs = tree_map_only(StandIn, self._as_plain, (args, kwargs))
        return self.run(func, args, kwargs or {})


def look_through(step: Op) -> None:
    """A mode calls each op a second time, within the first. The op's own parts lie below that."""
    stack = [step]
    while stack:
        op = stack.pop()
        mode = next((child for child in op.children if child.name == MODE), None)
        if mode and (again := next((child for child in mode.children if child.name == op.name), None)):
            op.children = again.children
            if lacks_data(op) and not lacks_data(again):  # a stand-in gave way to its plain tensor
                op.args = again.args
        else:
            op.children = _rescoped(op.children) if mode else op.children
            stack += op.children


def _rescoped(ops: list[Op]) -> list[Op]:
    """A scope such as an optimizer's step opens inside the mode's event, and so loses the ops that it holds."""
    outermost: list[Op] = []
    scopes: list[Op] = []
    for op in ops:
        while scopes and scopes[-1].end_s <= op.start_s:
            scopes.pop()
        scope = next((inner for inner in op.walk() if inner.end_s > op.end_s), None) if op.name == MODE else None
        (scopes[-1].children if scopes else outermost).append(scope or op)
        if scope:
            scopes.append(scope)
    return outermost
