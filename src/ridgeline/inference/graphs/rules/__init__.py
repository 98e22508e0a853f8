"""Importing this registers every rule."""

from ridgeline.inference.graphs.rules import elements, indexing, layers, reductions, shapes  # noqa: F401
