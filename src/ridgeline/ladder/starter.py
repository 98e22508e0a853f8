"""The user's own kernel file: writing a first one, and reading it back."""

import re
import textwrap
from pathlib import Path

from ridgeline import store
from ridgeline.errors import InputError
from ridgeline.kernels import folders
from ridgeline.kernels.folders import Problem

LIMIT_BYTES = 16 * 2**20
# A Triton rung's docstring, and what ties it to this package.
PACKAGE_ONLY_TEXT = re.compile(r'\A""".*"""\n\n|\nfrom ridgeline.*\n|  # type: ignore.*| -> Plan')


def _check_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".c", ".cu", ".py"):
        raise InputError(f"Can't tell what language {path} is in. End its name in .c or .py, or in .cu for a GPU.")


def write(problem: Problem, path: Path, *, for_gpu: bool = False) -> None:
    """A kernel that is right and slow."""
    _check_suffix(path)
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} exists already. Choose another name, or score it with --mine.")
    if path.suffix.lower() == ".py":
        text = _triton(problem) if for_gpu and problem.has_triton else _python(problem, for_gpu)
    else:
        text = _cuda(problem) if path.suffix.lower() == ".cu" else _c(problem)
    store.write(path, text.encode())


def _c(problem: Problem) -> str:
    lowest = next(iter(problem.rungs), "starter.c")
    lines = folders.path(f"{problem.folder}/{lowest}").read_text().splitlines(keepends=True)
    code = next(at for at, line in enumerate(lines) if not line.startswith("//"))
    return (
        f"// {problem.formula}\n"
        f"// Score it with: ridgeline ladder {problem.name} --mine FILE\n"
        "//\n"
        "// The arrays are dense and row-major. Write all of the first, and leave the others as they are.\n"
        "// It is built with -O3 for this CPU, and may include the rungs' own headers: simd.h, exp.h, tile.h and\n"
        "// team.h, whose team_run(threads, function, argument) runs a function on each of `threads` threads.\n"
    ) + "".join(lines[code:])


def _python(problem: Problem, for_gpu: bool) -> str:
    options = " --device cuda" if for_gpu else ""
    where = "on the GPU if there is one" if for_gpu else "and .numpy() views one for NumPy"
    parameters, body = [*problem.output_first(), *problem.scalar_axes], textwrap.indent(problem.starter, "    ")
    return (
        f'"""{problem.formula}\n\n'
        f"Score it with: ridgeline ladder {problem.name}{options} --mine FILE\n\n"
        f"The arrays are dense float32 tensors, {where}. Fill `{parameters[0]}`, or return the\n"
        'result. Leave the inputs as they are.\n"""\n\n'
        f"import torch\n\n\ndef {problem.symbol}({', '.join(parameters)}):\n{body}\n"
    )


def _cuda(problem: Problem) -> str:
    """The lowest rung, with its folder's headers written in."""
    path = folders.path(problem.lessons(on_gpu=True)[0].source)
    code = path.read_text().partition("//\n")[2]
    for header in path.parent.glob("*.cuh"):
        code = code.replace(f'#include "{header.name}"\n', header.read_text().replace("#pragma once\n", ""))
    names = ", ".join([*problem.arrays(*problem.default), *problem.axes, *problem.gpu_given])
    return (
        f"// {problem.formula}\n"
        f"// Score it with: ridgeline ladder {problem.name} --device cuda --mine FILE\n"
        "//\n"
        f"// Parameters are filled by name, from {names}. The arrays are dense, row-major floats.\n"
        '// Each "launch" comment below runs a kernel, with its grid, its block and any dynamic shared bytes.\n'
        '// For products in a narrower type, add the comment "precision: f16", or bf16 or tf32.\n'
        "// It may include the rungs' own headers: reduce.cuh and elementwise.cuh.\n"
        "//\n"
    ) + code


def _triton(problem: Problem) -> str:
    """The op's Triton rung, behind a function that launches it."""
    path = folders.path(problem.lessons(on_gpu=True)[-1].source)
    code = PACKAGE_ONLY_TEXT.sub("", path.read_text()).replace("Plan(", "dict(")
    output, arrays = problem.output_first()[0], ", ".join(problem.output_first())
    return (
        f'"""{problem.formula}\n\nScore it with: ridgeline ladder {problem.name} --device cuda --mine FILE\n"""\n\n'
        f"{code}\n\ndef {problem.symbol}({arrays}):\n    how = plan(*{output}.shape)\n"
        f'    kernel[how["programs"],]({arrays}, **how["sizes"], **how["constants"], num_warps=how["warps"])\n'
    )


def read(path: Path) -> bytes:
    """As UTF-8, with no byte-order mark."""
    _check_suffix(path)
    if not path.exists():
        raise InputError(f"There is no file {path}. For a file to start from, use --new.")
    return store.read_text_bytes(path, LIMIT_BYTES, legacy=True)
