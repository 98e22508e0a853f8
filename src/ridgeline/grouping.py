"""`itertools.groupby`, for items that aren't sorted."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The groups, and the items within each, are in the order in which they came."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def numbered(keys: Iterable[K]) -> Iterator[tuple[K, int]]:
    """Each key, with how often it came before."""
    counters: dict[K, Iterator[int]] = defaultdict(count)
    return ((key, next(counters[key])) for key in keys)
