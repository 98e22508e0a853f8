"""Walks a graph: of basic blocks, of calls, or of the names in a source."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def reachable(starts: Iterable[T], leads_to: Callable[[T], Iterable[T]]) -> set[T]:
    """The starts too."""
    found, stack = set(), list(starts)
    while stack:
        if (each := stack.pop()) not in found:
            found.add(each)
            stack += leads_to(each)
    return found
