"""Points a twin's attributes and hooks at the twins.

Otherwise a hook would put a result aside on the original, and the twin's forward would read an old one.
"""

from collections.abc import Mapping
from functools import partial
from operator import is_
from types import CellType, FunctionType, MethodType
from typing import Any

from ridgeline.capture.internals.module_tables import WrappedHook
from ridgeline.inference.rotation import Rotated, function_like

MAX_DEPTH = 3  # a list may hold itself


def redirected(value: Any, twins: Mapping[int, object], depth: int = MAX_DEPTH) -> Any:
    """The value itself, unless it refers to one of the originals."""
    if id(value) in twins or not depth:
        return twins.get(id(value), value)
    before = _parts(value)
    after = [redirected(part, twins, depth - 1) for part in before]
    return value if all(map(is_, before, after)) else _with_parts(value, after)


def _parts(value: Any) -> list[Any]:
    match value:
        case MethodType():
            return [value.__self__]
        case partial():
            return [value.func, *value.args]
        case FunctionType(__closure__=tuple(cells)) if "self" in value.__code__.co_freevars:
            return [cells[value.__code__.co_freevars.index("self")].cell_contents]  # other names are the user's
        case WrappedHook():
            return [value.hook, value.module() if value.with_module else None]
        case Rotated():
            return [value.layer()]
    return list(value) if type(value) in (list, tuple) else list(value.values()) if type(value) is dict else []


def _with_parts(value: Any, parts: list[Any]) -> Any:
    match value:
        case MethodType():
            return MethodType(value.__func__, *parts)
        case partial():
            vars(twin := partial(parts[0], *parts[1:], **value.keywords)).update(vars(value))
            return twin
        case FunctionType(__closure__=tuple(cells)):
            named = zip(value.__code__.co_freevars, cells, strict=True)
            closure = tuple(CellType(*parts) if name == "self" else cell for name, cell in named)
            return function_like(value, value.__globals__, closure)
        case dict():
            return dict(zip(value, parts, strict=True))
    return type(value)(parts) if isinstance(value, list | tuple) else type(value)(*parts)
