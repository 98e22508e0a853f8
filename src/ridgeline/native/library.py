"""A built library's functions, with the types that their definitions in C give them. Python states no signature."""

import ctypes
import re
from dataclasses import dataclass
from typing import Any, Protocol

NUMBERS: dict[str, Any] = {"int": ctypes.c_int, "int64_t": ctypes.c_int64, "float": ctypes.c_float}
RESULTS = NUMBERS | {"void": None}
PARAMETER = re.compile(r"\s*(?:const )?(?P<type>[\w\s*]*[\s*])(?P<name>\w+)(?P<array>\[\w*\])?\s*")
INPUT = 1  # ctypes' flag. Given flags, it refuses a surplus argument, which it otherwise passes on


class BuildError(Exception):
    """There is no compiler, or it can't build our C."""


class Function(Protocol):
    parameters: dict[str, Any]  # each one's ctypes type, by its name in the C

    def __call__(self, *arguments: Any) -> Any: ...


@dataclass(frozen=True)
class Library:
    _loaded: ctypes.CDLL
    _text: str  # of its source, with the headers that it includes from its own folder
    threaded: bool  # False if it was built without OpenMP, and so runs one thread

    def address(self, name: str) -> int:
        return ctypes.cast(getattr(self._loaded, name), ctypes.c_void_p).value or 0

    def function(self, name: str) -> Function:
        """Its definition starts a line. It takes pointers and NUMBERS, and returns one of RESULTS."""
        found = re.findall(rf"^(\w+) {name}\(([^()]*)\)\s*\{{", self._text, re.MULTILINE)
        if len(found) != 1 or found[0][0] not in RESULTS:
            raise BuildError(f"{name} must be defined once, at the start of a line, and return {' or '.join(RESULTS)}")
        [(result, listed)] = found
        parameters = dict(_parameter(name, each) for each in listed.split(",") if each != "void")
        prototype = ctypes.CFUNCTYPE(RESULTS[result], *parameters.values())
        function: Any = prototype((name, self._loaded), tuple((INPUT, each) for each in parameters))
        function.parameters = parameters
        return function  # type: ignore[no-any-return]


def _parameter(function: str, declared: str) -> tuple[str, Any]:
    if match := PARAMETER.fullmatch(declared):
        if "*" in match["type"] or match["array"]:
            return match["name"], ctypes.c_void_p
        if number := NUMBERS.get(match["type"].strip()):
            return match["name"], number
    raise BuildError(f"{function}'s parameter {declared.strip()!r} must be a pointer or {' or '.join(NUMBERS)}")
