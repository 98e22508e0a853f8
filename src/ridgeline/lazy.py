"""Public names that are imported when they are first used."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def on_first_use(names: dict[str, Any], homes: dict[str, str]) -> Callable[[str], object]:
    """The `__getattr__` of the package whose globals are `names`."""

    def resolve(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {names['__name__']!r} has no attribute {name!r}")
        home = import_module(f"{names['__name__']}.{homes[name]}")
        if name not in names:  # a subpackage is there by now
            names[name] = getattr(home, name)
        return names[name]

    return resolve
