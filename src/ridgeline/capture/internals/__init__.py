"""Every private name of torch's that Ridgeline uses. They change between versions, so no other package may name one.

Each module here binds its names once, through `find`, and so imports on any version.
"""

import pkgutil
from typing import Any, NoReturn

import torch

from ridgeline.errors import InputError


class Missing:
    """Stands in for a class or function that this torch lacks. It can be subclassed, and raises when it is called."""

    def __new__(cls, *_: object, **__: object) -> NoReturn:
        name = next(each.__name__ for each in cls.__mro__ if Missing in each.__bases__)
        raise InputError(f"This needs {name}, which torch {torch.__version__} lacks. Use torch 2.6 to 2.14.")


def find(name: str) -> Any:
    """By "module:attribute"."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return type(name.replace(":", ".").rstrip("."), (Missing,), {})


def exists(found: object) -> bool:
    return not (isinstance(found, type) and issubclass(found, Missing))
