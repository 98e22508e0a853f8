"""Turns the user's file into a call. On the CPU, only a worker process does this."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType

from torch import Tensor

from ridgeline import native
from ridgeline.errors import InputError
from ridgeline.kernels import rungs
from ridgeline.kernels.contenders import Run
from ridgeline.kernels.folders import Problem, Shape
from ridgeline.ladder import starter
from ridgeline.ladder.entries import c_call

ENTRY = "ridgeline_entry"
MISMATCHES = ("implicit-function-declaration", "incompatible-pointer-types", "int-conversion")


class Refusal(InputError):
    """The file can't be scored at all. Any other error, one from `ridgeline.kernels` too, is the kernel's own."""


def load(path: Path, folder: Path, problem: Problem, shape: Shape, given: Sequence[Tensor], out: Tensor) -> Run:
    if path.suffix.lower() == ".py":
        return from_python(path, problem, shape, given, out)
    return c_call(_from_c(path, folder, problem), problem, shape, given, out)


def from_python(path: Path, problem: Problem, shape: Shape, given: Sequence[Tensor], out: Tensor) -> Run:
    if not callable(function := getattr(imported(path), problem.symbol, None)):
        raise _lacking(path, problem)
    return partial(function, out, *given, *problem.scalars(shape))


def _lacking(path: Path, problem: Problem, parameters: str = "") -> Refusal:
    return Refusal(
        f"{path.name} has no function named {problem.symbol}{parameters}. "
        f"For a file that shows what is expected, run: ridgeline ladder {problem.name} --new start{path.suffix}"
    )


def imported(path: Path) -> ModuleType:
    module = sys.modules["mine"] = ModuleType("mine")
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    exec(compile(starter.read(path), path, "exec"), module.__dict__)
    return module


def _from_c(path: Path, folder: Path, problem: Problem) -> native.Function:
    """Behind a function of ours, so that the compiler checks the call and converts the sizes to the types taken."""
    try:
        native.compiler_name()
    except native.BuildError as error:
        raise Refusal(f"{path.name} can't be built: {error}. Install gcc or clang, or set CC.") from None
    types = dict.fromkeys(problem.output_first(), "float *")
    types |= dict.fromkeys(problem.axes, "int64_t ") | {"threads": "int "}
    parameters = ", ".join(kind + name for name, kind in types.items())
    entry = [*(f"#undef {name}" for name in [*types, "int64_t"]), "#define int64_t __INT64_TYPE__"]
    entry += [f'#pragma GCC diagnostic error "-W{warning}"' for warning in MISMATCHES]
    entry += [f"void {ENTRY}({parameters}) {{ {problem.symbol}({', '.join(types)}); }}"]
    with suppress(native.BuildError):
        return _compile(path, folder, entry).function(ENTRY)
    try:
        _compile(path, folder, [])
    except native.BuildError as error:
        refusal = Refusal(f"{path.name} doesn't build. Fix what the compiler reports above.")
        refusal.add_note("".join(getattr(error, "__notes__", ())) or str(error.__cause__ or error))
        raise refusal from None
    raise _lacking(path, problem, f" that takes ({parameters})")


def _compile(path: Path, folder: Path, more_lines: Sequence[str]) -> native.Library:
    """From a copy, which is UTF-8 whatever the original is. Never cached, since it may include anything."""
    copy = folder / "mine.c"
    name = b"".join(b"\\%03o" % byte for byte in os.fsencode(path))  # in octal, so that no name becomes code
    copy.write_bytes(b"\n".join([b'#line 1 "%s"' % name, starter.read(path), b"", *map(str.encode, more_lines)]))
    return native.load(copy, include=[rungs.INCLUDE, path.parent], folder=folder)
