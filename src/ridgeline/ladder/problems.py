"""Reads an op, a shape and a device as the user types them. Free of torch, so that a mistyped command fails at once."""

import re
from pathlib import Path

from ridgeline import units
from ridgeline.errors import InputError
from ridgeline.kernels import ops
from ridgeline.kernels.folders import Problem, Shape

MAX_AXIS_LENGTH = 2**31 - 1


def names(*, on_gpu: bool = False) -> str:
    return units.listing([name for name, each in ops.PROBLEMS.items() if each.gpu_rungs or not on_gpu], "or", most=99)


def find(name: str) -> Problem:
    if problem := ops.find(name):
        return problem
    raise InputError(f"There is no ladder for {name!r:.40}. Choose {names()}.")


def parse_shape(problem: Problem, text: str | None) -> Shape:
    """Sizes joined by x or commas. One size makes a cube or a square, and scalars may be left off."""
    if text is None:
        return problem.default
    parts = re.split(r"\s*[x\u00d7*,;]\s*|\s+", text.strip().strip("[]()").strip().lower())
    shape = tuple(int(part) for part in parts if re.fullmatch(r"[0-9]{1,10}", part))
    readable = len(shape) == len(parts) and all(1 <= size <= MAX_AXIS_LENGTH for size in shape)
    required = len(problem.axes) - len(problem.scalar_axes)
    if len(shape) == 1 and required <= 3:
        shape *= required
    if len(shape) == required:
        shape += problem.scalars(problem.default)
    if not readable or len(shape) != len(problem.axes):
        raise InputError(
            f"--shape for {problem.name} takes {'x'.join(problem.axes)}, each at least 1, as in "
            f"{'x'.join(map(str, problem.default))}, not {text!r:.40}."
        )
    if min(problem.output(shape)) < 1:
        raise InputError(problem.too_small.format_map(dict(zip(problem.axes, shape, strict=True))))
    return shape


def choose_device(problem: Problem, typed: str | None, emulate: bool, file: Path | None, threads: int | None) -> str:
    """Left out, it is cuda for whatever only the GPU ladders have."""
    suffix = file.suffix.lower() if file else ""
    asked = {"--emulate": emulate, "A .cu file": suffix == ".cu", problem.name: problem.gpu_only}
    for_gpu = [what for what, is_asked in asked.items() if is_asked]
    usual = "cuda" if for_gpu else "cpu"
    device = usual if typed is None else typed.strip().lower()
    if not re.fullmatch(r"cpu|cuda(:\d{1,3})?", device):
        raise InputError(f"A ladder runs on cpu, cuda or cuda:N, not {typed!r:.40}.")
    if device == "cpu":
        if for_gpu:
            raise InputError(f"{for_gpu[0]} is for the GPU ladders. Use --device cuda, which works without a GPU too.")
        return device
    if not problem.gpu_rungs:
        raise InputError(f"{problem.name} has no GPU ladder. With --device cuda, choose {names(on_gpu=True)}.")
    if threads:
        raise InputError("--threads is for the CPU's ladders. Leave it out.")
    if suffix == ".c":
        raise InputError("A .c file is for the CPU's ladders. The GPU's take a .cu or a .py file.")
    return device
