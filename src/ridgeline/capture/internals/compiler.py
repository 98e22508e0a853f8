"""Dynamo and TorchScript. Nothing here imports Dynamo until it is called, since that takes seconds."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, TypeVar
from unittest.mock import patch

import torch
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from ridgeline.capture.internals import exists, find

F = TypeVar("F", bound=Callable[..., Any])

ScriptMethod = find("torch._C:ScriptMethod")
rewrite_graph = find("torch._C:_jit_pass_custom_pattern_based_rewrite_graph")
function_from_graph = find("torch._C:_create_function_from_graph")
outside_graphs = find("torch:_disable_dynamo")  # torch.compiler.disable, which waits for a call to import Dynamo
_frames = find("torch._C._dynamo:eval_frame")
IS_OLD_DYNAMO = hasattr(_frames, "skip_code") and not hasattr(_frames, "set_code_exec_strategy")  # that of torch 2.6


def never_compiled(function: F) -> F:
    """Nor what it calls. After a graph break it may run inside a compiled region, where Dynamo would compile it too."""
    if hasattr(_frames, "set_code_exec_strategy"):
        skip = _frames._FrameAction.SKIP
        _frames.set_code_exec_strategy(function.__code__, _frames._FrameExecStrategy(skip, skip))
    if not IS_OLD_DYNAMO:
        return function

    @wraps(function)
    def unhooked(*args: Any, **kwargs: Any) -> Any:
        """torch 2.6 can skip a frame, but not those below it."""
        if is_dynamo_compiling():
            return function(*args, **kwargs)
        hook = _frames.set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            _frames.set_eval_frame(hook)

    _frames.skip_code(unhooked.__code__)
    return unhooked  # type: ignore[return-value]


def _traces_for_export() -> bool:
    return bool(find("torch._dynamo.symbolic_convert:InstructionTranslator").current_tx().export)


_traces_for_export._dynamo_marked_constant = True  # type: ignore[attr-defined]  # Dynamo calls it as it traces


def _is_exporting() -> bool:
    """In torch 2.6, only an export compiles without Dynamo."""
    return _traces_for_export() if is_dynamo_compiling() else is_compiling()


is_exporting = found if exists(found := find("torch.compiler:is_exporting")) else _is_exporting


def around_forwards(before: Callable[..., None], after: Callable[..., None]) -> Callable[[], None]:
    """Hooks for every module, which leave the graphs that are compiled already valid. Returns what removes them."""
    undo = ExitStack()
    if not IS_OLD_DYNAMO:
        undo.enter_context(register_module_forward_pre_hook(before))
        undo.enter_context(register_module_forward_hook(after, always_call=True))
        return undo.close
    original = torch.nn.Module._call_impl

    def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """torch 2.6 compiles a graph again if it finds a global hook."""
        before(module, args)
        try:
            return original(module, *args, **kwargs)
        finally:
            after(module)

    _frames.skip_code(call.__code__)
    undo.enter_context(patch.object(torch.nn.Module, "_call_impl", call))
    return undo.close


@contextmanager
def around_compiles(before: Callable[..., None], after: Callable[..., None]) -> Iterator[None]:
    callbacks = find("torch._dynamo:callback_handler")
    callbacks.register_start_callback(before)
    callbacks.register_end_callback(after)
    try:
        yield
    finally:
        callbacks.remove_end_callback(after)
        callbacks.remove_start_callback(before)
