"""Which device's ladder the options ask for. Free of torch, so that a mistyped command fails at once."""

import re
from pathlib import Path

from ridgeline.errors import InputError
from ridgeline.kernels.folders import Problem
from ridgeline.ladder import problems


def choose(problem: Problem, typed: str | None, emulate: bool, file: Path | None, threads: int | None) -> str:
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
        raise InputError(f"{problem.name} has no GPU ladder. With --device cuda, choose {problems.names(on_gpu=True)}.")
    if threads:
        raise InputError("--threads is for the CPU's ladders. Leave it out.")
    if suffix == ".c":
        raise InputError("A .c file is for the CPU's ladders. The GPU's take a .cu or a .py file.")
    return device
