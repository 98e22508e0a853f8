"""Takes a dispatch mode's own events out of a captured step."""

from ridgeline.cost.forwarding import MODE, lacks_data
from ridgeline.records import Op


def look_through(step: Op) -> None:
    """A mode calls each op a second time, within the first. The op's own parts lie below that."""
    stack = [step]
    while stack:
        op = stack.pop()
        mode = next((child for child in op.children if child.name == MODE), None)
        if mode and (again := next((child for child in mode.children if child.name == op.name), None)):
            op.children = again.children
            if lacks_data(op) and not lacks_data(again):  # the mode gave it plain tensors for a wrapper's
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
