"""Compiles our C for this CPU on first use, caches it and loads it."""

from ridgeline.native.build import compiler_name, load, prebuild
from ridgeline.native.library import BuildError, Function, Library

__all__ = ["BuildError", "Function", "Library", "compiler_name", "load", "prebuild"]
