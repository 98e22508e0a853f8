"""Carries the times of a lightly profiled step over to the same step captured in detail."""

from dataclasses import replace

import numpy as np

from ridgeline.records import Op


def _without_modules(op: Op) -> list[Op]:
    return [below for child in op.children for below in ([child] if child.module is None else _without_modules(child))]


def retime(detailed: Op, light: Op) -> dict[Op, Op] | None:
    """Each detailed event -> a copy with the light run's times, or None if the two ran different ops.

    The light run marks no modules. Their edges fall between its events in the same proportions.
    """
    matched, pending = {}, [(detailed, light)]
    while pending:
        op, twin = pending.pop()
        children = _without_modules(op)
        if op.name != twin.name or len(children) != len(twin.children):
            return None
        matched[op] = twin
        pending += zip(children, twin.children, strict=True)
    before = np.sort([edge for op in matched for edge in (op.start_s, op.end_s)])
    after = np.sort([edge for twin in matched.values() for edge in (twin.start_s, twin.end_s)])

    copies: dict[Op, Op] = {}
    for op in reversed(list(detailed.walk())):  # children first
        children = [copies[child] for child in op.children]
        if op in matched:
            copies[op] = replace(matched[op], children=children)
        else:
            start_s, end_s = np.interp((op.start_s, op.end_s), before, after).tolist()
            copies[op] = Op(op.name, start_s, end_s, children=children, module=op.module)
    return copies
