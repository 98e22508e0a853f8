"""A rule writes one of torch's functions in our ops. It has that function's parameters, with nodes for tensors.

torch has already accepted the arguments. A rule that can't take them, finds no such axis or raises NotImplementedError
leaves the call to torch. The tracer converts each result to the kind of number that torch gave.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
FACTORIES: set[str] = set()  # their rules take the graph first


def rule(names: str, *, factory: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        FACTORIES.update(names.split() if factory else ())
        return function

    return register


def only_if(condition: object) -> None:
    if not condition:
        raise NotImplementedError


def listed(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """torch takes sizes one by one, or as a sequence."""
    return tuple(values[0]) if len(values) == 1 and isinstance(values[0], tuple | list) else values
