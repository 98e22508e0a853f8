"""Dynamo and TorchScript. Nothing here imports Dynamo until it is called, since that takes seconds."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial, wraps
from types import ModuleType
from typing import Any, TypeVar
from unittest.mock import patch

from torch import nn
from torch.compiler import is_compiling, is_dynamo_compiling

from ridgeline.capture.internals import exists, find
from ridgeline.capture.internals.module_tables import COMPILED_CALL

F = TypeVar("F", bound=Callable[..., Any])

GENERATED = "torch._inductor.runtime.compile_tasks."
ScriptMethod = find("torch._C:ScriptMethod")
rewrite_graph = find("torch._C:_jit_pass_custom_pattern_based_rewrite_graph")
function_from_graph = find("torch._C:_create_function_from_graph")
outside_graphs = find("torch:_disable_dynamo")  # torch.compiler.disable, which waits for a call to import Dynamo
_frames = find("torch._C._dynamo:eval_frame")
IS_OLD_DYNAMO = hasattr(_frames, "skip_code") and not hasattr(_frames, "set_code_exec_strategy")  # that of torch 2.6


def _skip(function: Callable[..., Any], *, and_below: bool) -> None:
    if IS_OLD_DYNAMO:
        _frames.skip_code(function.__code__)
    elif hasattr(_frames, "set_code_exec_strategy"):
        skip, usual = _frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT
        _frames.set_code_exec_strategy(
            function.__code__, _frames._FrameExecStrategy(skip, skip if and_below else usual)
        )


def transparent(function: F) -> F:
    """For a wrapper: Dynamo leaves its frame alone, and still compiles what it calls."""
    _skip(function, and_below=False)
    return function


def never_compiled(function: F) -> F:
    """Nor what it calls. After a graph break it may run inside a compiled region, where Dynamo would compile it too."""
    if not IS_OLD_DYNAMO:
        _skip(function, and_below=True)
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

    _skip(unhooked, and_below=False)
    return unhooked  # type: ignore[return-value]


# In torch 2.6, only an export sets the flag that says that it is compiling.
_export_flag = found if exists(found := find("torch.compiler:is_exporting")) else is_compiling


def _traces_for_export() -> bool:
    return bool(_export_flag() or find("torch._dynamo.symbolic_convert:InstructionTranslator").current_tx().export)


_traces_for_export._dynamo_marked_constant = True  # type: ignore[attr-defined]  # Dynamo calls it as it traces


def is_exporting() -> bool:
    """Traced by the Dynamo of torch 2.9, torch's own says so of torch.compile too."""
    return _traces_for_export() if is_dynamo_compiling() else _export_flag()


def around_forwards(before: Callable[..., None], after: Callable[..., None]) -> Callable[[], None]:
    """Hooks for every module. Returns what removes them.

    With torch's global hooks, versions 2.6 and 2.14 compile a graph again.
    """
    original: Any = nn.Module._call_impl
    outer_original, compile_in_place, undo = nn.Module.__call__, nn.Module.compile, ExitStack()

    def marked(module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        before(module)
        try:
            return forward(*args, **kwargs)
        finally:
            after()

    def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return marked(module, original, module, *args, **kwargs)

    def outer_call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """One that was compiled in place doesn't come through `call`."""
        if own := vars(module).get(COMPILED_CALL):
            return marked(module, own, *args, **kwargs)
        return outer_original(module, *args, **kwargs)

    def compile_(module: nn.Module, *args: Any, **kwargs: Any) -> None:
        """It would keep `call` for ever."""
        with patch.object(nn.Module, "_call_impl", original):
            compile_in_place(module, *args, **kwargs)

    for function in (marked, call, outer_call):
        transparent(function)
    undo.enter_context(patch.multiple(nn.Module, _call_impl=call, __call__=outer_call, compile=compile_))
    return undo.close


def around_backends(decorate: Callable[[Any, Callable[[], Any]], Any]) -> None:
    """`decorate` gets each graph that Dynamo makes and what compiles it, and returns what runs in its place."""
    output = find("torch._dynamo.output_graph:OutputGraph")
    original = output.call_user_compiler

    def call_user_compiler(self: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        compile_ = cache(partial(original, self, graph, *args, **kwargs))
        if self.export or getattr(self, "package", None) is not None:  # it is to be saved
            return compile_()
        if (wrapper := decorate(graph, compile_)) is not compile_():
            vars(wrapper).pop("_torchdynamo_orig_callable", None)  # or torch 2.6 would call that in its place
        return wrapper

    output.call_user_compiler = call_user_compiler


def generated_modules() -> list[ModuleType]:
    """The Python that Inductor has written so far, each of which calls a graph's kernels."""
    cache = getattr(sys.modules.get("torch._inductor.codecache"), "PyCodeCache", None)
    named = [module for name, module in [*sys.modules.items()] if name.startswith(GENERATED)] if cache else []
    return list(dict.fromkeys([*getattr(cache, "modules", ()), *named]))


_listeners: list[tuple[Callable[[], None], Callable[[], None]]] = []


@never_compiled
def _compile_began(*_: object) -> None:
    """A backward graph is compiled as it first runs, which can be within a compiled function."""
    for before, _after in reversed(_listeners):
        before()


@never_compiled
def _compile_ended(*_: object) -> None:
    """Dynamo holds a lock meanwhile, and would wait for it for ever if it met a frame here to compile."""
    for _before, after in _listeners:
        after()


@contextmanager
def _listening() -> Iterator[None]:
    callbacks = find("torch._dynamo:callback_handler")
    clear = callbacks.clear

    def register() -> None:
        callbacks.register_start_callback(_compile_began)
        callbacks.register_end_callback(_compile_ended)

    def clear_others() -> None:
        """As torch.compiler.reset and torch.export ask."""
        clear()
        register()

    register()
    try:
        with patch.object(callbacks, "clear", clear_others):
            yield
    finally:
        callbacks.remove_end_callback(_compile_ended)
        callbacks.remove_start_callback(_compile_began)


@contextmanager
def around_compiles(before: Callable[[], None], after: Callable[[], None]) -> Iterator[None]:
    """They nest: the latest `before` runs first, so patches that lie on one another come off in order."""
    with nullcontext() if _listeners else _listening():
        _listeners.append((before, after))
        try:
            yield
        finally:
            _listeners.remove((before, after))
