"""Kinds of note. One of neither kind qualifies a report's headline, and stands beside it."""

from collections.abc import Iterable


class Hint(str):
    """Says what more could be known. The figures that are given hold without it."""

    __slots__ = ()


class Noise(str):
    """One sign that the machine was busy. A report says them all in one note."""

    __slots__ = ()


def folded(notes: Iterable[str]) -> list[str]:
    """As plain strings, each once."""
    listed = list(dict.fromkeys(notes))
    noise = " ".join(note for note in listed if isinstance(note, Noise))
    return [str(note) for note in listed if not isinstance(note, Noise)] + [noise] * bool(noise)
