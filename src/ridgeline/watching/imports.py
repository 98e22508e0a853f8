"""Acts as the script imports things. Importing torch before it does would ignore the variables that it sets first."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from ridgeline.watching.naming import NamedStep


class Imports:
    """A finder for `sys.meta_path` that leaves the finding to the others."""

    def __init__(self, named: NamedStep | None, is_library: Callable[[str], bool]) -> None:
        self._after: dict[str, Callable[[Any], None]] = {}
        self._named, self._is_library = named, is_library

    def after(self, name: str, action: Callable[[Any], None]) -> None:
        if name in sys.modules:
            action(sys.modules[name])
        else:
            self._after[name] = action

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._after and not self._named:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        loader: Any = spec and spec.loader
        if name in self._after and loader:
            run = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                run(module)
                if action := self._after.pop(name, None):
                    action(module)

            loader.exec_module = exec_module
        elif (named := self._named) and type(loader) is SourceFileLoader and not self._is_library(file := loader.path):
            loader.get_code = lambda _: named.compile(loader.get_data(file), file)  # type: ignore[method-assign, assignment]
        return spec
