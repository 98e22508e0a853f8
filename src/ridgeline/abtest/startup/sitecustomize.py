"""Keeps a side's imports to its own tree of code, in its process and in every Python that it starts.

PYTHONPATH, an editable install or the code itself may point into the other side's tree. What is found there is
imported from the same place in this side's. Any Python may run this, so it needs only an old standard library.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

VARIABLE = "RIDGELINE_TREES"
FOLDER = os.path.dirname(os.path.realpath(__file__))
RIDGELINE = os.path.dirname(os.path.dirname(FOLDER))
STANDARD_LIBRARY = os.path.dirname(os.path.realpath(os.__file__))

sources: set[str] = set()  # every file that was run, even if it never entered sys.modules


def is_inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def is_installed(path: str) -> bool:
    """An environment may lie in a work tree, and is no part of it."""
    return is_inside(path, STANDARD_LIBRARY) or not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


class Redirect:
    """A finder that comes before all others. With `ref`, a module that only the other tree has can't be imported."""

    def __init__(self, own: str, other: str, ref: str | None) -> None:
        self._own, self._other, self._ref = own, other, ref
        self._folders: dict[str, str] = {}

    def _twin(self, path: str) -> str | None:
        """Its place in our tree, if it is in the other."""
        real = os.path.realpath(path)
        if not is_inside(real, self._other) or is_installed(real):
            return None
        if is_inside(real, self._own) and len(self._own) > len(self._other):  # ours lies within it
            return None
        return os.path.normpath(os.path.join(self._own, os.path.relpath(real, self._other)))

    def _folder(self, entry: str) -> str:
        if not (isinstance(entry, str) and os.path.isabs(entry)):
            return entry
        if entry not in self._folders:
            self._folders[entry] = self._twin(entry) or entry
        return self._folders[entry]

    def _ask_others(self, name: str, path: Sequence[str] | None, folders: list[str], target: Any) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            find = getattr(finder, "find_spec", None)
            spec: ModuleSpec | None = find and find(name, folders if finder is PathFinder else path, target)
            if spec:
                return spec
        return None

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] == "ridgeline":  # this process must speak the command's own protocol
            return None
        given = list(sys.path if path is None else path)
        ours = [self._folder(entry) for entry in given]
        spec = self._ask_others(name, path, ours, target)
        if not spec and ours != given:
            spec = self._ask_others(name, path, given, target)
        if not (spec and spec.has_location and spec.origin and (twin := self._twin(spec.origin))):
            return spec
        place = os.path.dirname(twin)
        if os.path.basename(twin).startswith("__init__."):
            place, stem = os.path.split(place)
        else:
            stem = os.path.basename(twin).partition(".")[0]
        if found := self._in_folder(name, stem, place):
            return found
        if self._ref is None:
            return spec
        raise ModuleNotFoundError(f"No module named {name!r} at {self._ref}. Only the work tree has it.", name=name)

    def _in_folder(self, name: str, stem: str, place: str) -> ModuleSpec | None:
        """It may be a module there and a package here, and an editable install may have given it another name."""
        found = PathFinder.find_spec(stem, [place])
        if found and found.origin:
            return spec_from_file_location(name, found.origin)
        if found:  # a namespace package
            found = ModuleSpec(name, None, is_package=True)
            found.submodule_search_locations = [os.path.join(place, stem)]
        return found


def _watch_sources() -> None:
    """Libraries still get their bytecode cached, or every fresh process would compile them again."""
    get_code, set_data = SourceFileLoader.get_code, SourceFileLoader.set_data

    def noting(loader: SourceFileLoader, name: str) -> Any:
        sources.add(os.path.abspath(loader.path))
        return get_code(loader, name)

    def caching(loader: SourceFileLoader, path: str, *data: Any, **more: Any) -> None:
        if is_installed(real := os.path.realpath(path)) or is_inside(real, RIDGELINE):
            set_data(loader, path, *data, **more)

    for method, replacement in (("get_code", noting), ("set_data", caching)):
        setattr(SourceFileLoader, method, replacement)


def redirect() -> None:
    if trees := json.loads(os.environ.get(VARIABLE) or "null"):
        sys.meta_path.insert(0, Redirect(**trees))


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != FOLDER]
    _watch_sources()
    redirect()
    hidden = PathFinder.find_spec("sitecustomize")  # the one that this file stands in front of
    if hidden and hidden.loader:
        hidden.loader.exec_module(module_from_spec(hidden))


if __name__ == "sitecustomize":
    _start()
