"""Compiles our C for this CPU on first use, caches it and loads it."""

from ridgeline.native.build import BuildError, Library, compiler_name, load

__all__ = ["BuildError", "Library", "compiler_name", "load"]
