"""Chooses between a GPU and the emulator."""

from pathlib import Path

import torch

from ridgeline.emulator.cuda import toolkit
from ridgeline.hardware import nvidia_driver
from ridgeline.hardware.gpu import check_device
from ridgeline.kernels.folders import Problem, Shape
from ridgeline.ladder.gpu import counted, timed
from ridgeline.records import Ladder
from ridgeline.records.ladder import EmulatedLadder


def climb(
    problem: Problem, shape: Shape | None, device: str, emulate: bool, mine: Path | None, timeout_s: float
) -> tuple[Ladder | EmulatedLadder, str]:
    """With what the user's kernel printed."""
    toolkit.versions()
    if reason := _why_emulated(device, emulate):
        return counted.climb(problem, shape or problem.emulator_shape, mine, timeout_s, reason)
    return timed.climb(problem, shape or problem.gpu_shape, check_device(device), mine, timeout_s)


def _why_emulated(device: str, emulate: bool) -> str | None:
    """A GPU that is named by its number must exist."""
    if emulate:
        return "--emulate was given"
    if device != "cuda" or (torch.version.cuda and torch.cuda.is_available()):
        return None
    if not torch.version.cuda:
        return "There is no GPU here (torch was built without CUDA)"
    return nvidia_driver.too_old() or "There is no GPU here"
