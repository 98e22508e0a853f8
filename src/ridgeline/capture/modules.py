"""Marks each module's forward in a capture, and works out the modules' names afterwards.

The marks are for all modules at once, because per-module hooks switch off torch's fused transformer paths.
"""

import inspect
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import nn

from ridgeline.capture.internals.compiler import around_compiles, around_forwards, never_compiled
from ridgeline.capture.internals.module_tables import ORIGINAL
from ridgeline.capture.internals.profiling import Mark
from ridgeline.capture.internals.tensors import identity

MARKER = "ridgeline.module#"


class ModuleMarks:
    """With `frees_models`, it keeps none alive that has parameters. One that has gone by the end has no name."""

    def __init__(self, known: Iterable[nn.Module] = (), *, frees_models: bool = False) -> None:
        self._frees_models = frees_models
        self._kept: list[nn.Module] = []
        self._known = list(known)
        self._seen = WeakValueDictionary[int, nn.Module]()
        self._open: dict[int, list[Mark]] = {}  # by thread
        self.outermost: dict[int, tuple[nn.Module, bool]] = {}  # and whether gradients were being recorded
        self._removals: list[Callable[[], None]] = []

    @never_compiled
    def _enter(self, module: nn.Module) -> None:
        if id(module) not in self._seen:
            self._seen[id(module)] = module
            if not self._frees_models or next(module.parameters(), None) is None:
                self._kept.append(module)
        mark = Mark(f"{MARKER}{id(module)}")
        if not (marks := self._open.setdefault(threading.get_ident(), [])) and not self._frees_models:
            self.outermost[id(module)] = module, torch.is_grad_enabled()
        marks.append(mark)
        mark.__enter__()

    @never_compiled
    def _exit(self) -> None:
        if marks := self._open.get(threading.get_ident()):
            marks.pop().__exit__(None, None, None)

    def _install(self, *_: object) -> None:
        self._remove()
        self._removals.append(around_forwards(self._enter, self._exit))

    def _remove(self, *_: object) -> None:
        while self._removals:
            self._removals.pop()()

    @contextmanager
    def marking(self) -> Iterator[None]:
        with ExitStack() as undo:
            # A graph compiled with the hooks in place would depend on them, and be compiled again later.
            undo.enter_context(around_compiles(self._remove, self._install))
            undo.callback(self._remove)
            self._install()
            try:
                yield
            finally:
                undo.close()
                for marks in list(self._open.values()):  # Ctrl-C skips the closing hooks, and other threads run on
                    while marks:
                        marks.pop().__exit__(None, None, None)

    def names(self) -> dict[str, str]:
        """Marker -> the module's path, as `named_modules` of the outermost model gives it."""
        return {f"{MARKER}{id(module)}": name for module, name in self.named() if id(module) in self._seen}

    def parameters(self) -> set[int]:
        """The identities of the parameters of every module that ran."""
        return {identity(each) for module in self._seen.values() for each in module.parameters(recurse=False)}

    def owners(self) -> dict[int, str]:
        """Storage -> the module whose parameter it holds."""
        owners = {}
        for module, name in self.named():
            for parameter in module.parameters(recurse=False):
                if type(parameter) is nn.Parameter:  # a fake or subclassed tensor has no address
                    with suppress(RuntimeError):
                        owners[parameter.untyped_storage().data_ptr()] = name
        return owners

    def named(self) -> list[tuple[nn.Module, str]]:
        candidates = {id(module): module for module in (*self._known, *self._seen.values())}
        inner = {id(sub) for module in candidates.values() for sub in module.modules() if sub is not module}
        roots = [
            module
            for key, module in candidates.items()
            if key not in inner and any(id(sub) in self._seen for sub in module.modules())
        ]
        # Helpers made on the spot, such as a loss, shouldn't put a prefix on every name in the model.
        models = [root for root in roots if next(root.children(), None) is not None]
        kinds, numbered = Counter(_kind(root) for root in roots), Counter[str]()
        named: dict[int, tuple[nn.Module, str]] = {}
        for root in roots:
            kind = title = _kind(root)
            if kinds[kind] > 1:
                title = f"{kind}.{numbered[kind]}"
                numbered[kind] += 1
            for path, module in root.named_modules():
                parts = [part for part in path.split(".") if part not in ("", ORIGINAL)]
                name = ".".join(parts if parts and len(models) == 1 else [title, *parts])
                named.setdefault(id(module), (module, name))
        return list(named.values())


def _kind(module: nn.Module) -> str:
    return type(getattr(module, ORIGINAL, module)).__name__


def reachable_modules(fn: Any) -> list[nn.Module]:
    """Modules that `fn` refers to. `model.generate` runs a model's parts without calling the model."""
    fn = inspect.unwrap(fn)
    values = [fn, getattr(fn, "__self__", None)]
    if isinstance(fn, partial):
        values += [*reachable_modules(fn.func), *fn.args]
    elif inspect.isfunction(fn):
        with suppress(ValueError):  # a cell that is still empty
            scope = inspect.getclosurevars(fn)
            values += [*scope.nonlocals.values(), *scope.globals.values()]
    return [value for value in values if isinstance(value, nn.Module)]
