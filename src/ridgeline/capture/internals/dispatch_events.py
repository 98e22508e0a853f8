"""Marks what a dispatch mode or a tensor subclass does within an op, as torch's profiler does itself from 2.10 on.

Without those events, a fake tensor's bookkeeping looks like the op's own work.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FunctionType
from typing import Any
from unittest.mock import patch

import torch

from ridgeline.capture.internals.compiler import never_compiled
from ridgeline.capture.internals.dispatcher import TorchDispatchMode
from ridgeline.capture.internals.profiling import Mark
from ridgeline.cost.forwarding import MODE, SUBCLASS
from ridgeline.records import Op

ARE_RECORDED = torch.__version__ >= "2.10.0a0"  # only a profiler session could tell, and the user may have one running
HANDLER = "__torch_dispatch__"
WITHOUT_EVENTS = ("prim", "profiler")  # namespaces
SEPARATOR = "#for "


def _suffix(op_name: str) -> str:
    return SEPARATOR + op_name.replace("::", ".")


def _descendants(cls: type) -> set[type]:
    children: list[type] = type.__subclasses__(cls)
    return {each for child in children for each in (child, *_descendants(child))}


def _handling_class(cls: type) -> type:
    return next(each for each in cls.__mro__ if HANDLER in vars(each))


def _mark_handler(undo: ExitStack, cls: type) -> None:
    original = vars(cls).get(HANDLER)
    if not isinstance(original, FunctionType | classmethod | staticmethod):
        return

    @never_compiled
    def handler(owner: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        instance, kind = (None, owner) if isinstance(owner, type) else (owner, type(owner))
        bound = original.__get__(instance, kind)
        through_super = _handling_class(kind) is not cls
        if through_super or not hasattr(func, "_schema") or func.namespace in WITHOUT_EVENTS:
            return bound(func, *args, **kwargs)
        event = MODE if isinstance(owner, TorchDispatchMode) or torch._C._len_torch_dispatch_stack() else SUBCLASS
        with Mark(f"{event}{_suffix(func._schema.name)}"):
            return bound(func, *args, **kwargs)

    replacement = handler if isinstance(original, FunctionType) else classmethod(handler)
    undo.enter_context(patch.object(cls, HANDLER, replacement))


def _mark_family(undo: ExitStack, base: type) -> None:
    """With the classes that the step itself defines or imports."""
    mark, own = partial(_mark_handler, undo), vars(base).get("__init_subclass__")

    def defined(cls: Any, /, **options: Any) -> None:
        (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(**options)  # type: ignore[arg-type]
        mark(cls)

    undo.enter_context(patch.object(base, "__init_subclass__", classmethod(defined)))
    for cls in _descendants(base):
        mark(cls)


@contextmanager
def recorded() -> Iterator[None]:
    with ExitStack() as undo:
        if not ARE_RECORDED:
            _mark_family(undo, TorchDispatchMode)
            _mark_family(undo, torch.Tensor)
        yield


def fold(op: Op) -> None:
    """Leaves one event below an op, as torch does, however many handlers had a turn at it.

    A handler that is asked for a size or a shallow copy is below some other op, and leaves none.
    """
    if not any(SEPARATOR in child.name for child in op.children):
        return
    children: list[Op] = []
    turns: list[Op] = []
    for child in op.children:
        if child.name.endswith(_suffix(op.name)):
            children += [] if turns else [child]
            turns.append(child)
        else:
            children += child.children if SEPARATOR in child.name else [child]
    if turns:
        first = turns[0]
        first.name, first.args, first.end_s = first.name.partition(SEPARATOR)[0], op.args, turns[-1].end_s
        first.children = [below for turn in turns for below in turn.children]
        first.allocations = [block for turn in turns for block in turn.allocations]
    op.children = children
