"""Runs a CUDA file's launches on tensors. The emulator and a real GPU take the same files and the same calls."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, Protocol

import torch
from torch import Tensor

from ridgeline import sysinfo, units
from ridgeline.emulator import kernel, launching
from ridgeline.emulator.batch import Launch
from ridgeline.emulator.kernel import Kernel, Parameter
from ridgeline.emulator.occupancy import DEFAULT_ARCH
from ridgeline.errors import InputError
from ridgeline.kernels import folders
from ridgeline.kernels.checks import spanned_elements
from ridgeline.kernels.gpu.recipes import Call, Plan, Recipe
from ridgeline.kernels.rungs import INCLUDE
from ridgeline.records.emulation import MAX_STEPS, Emulation


class Loaded(Protocol):
    @property
    def parameters(self) -> Sequence[Parameter]: ...


@cache
def rung(source: str) -> Recipe:
    return Recipe.read(folders.path(source))


@lru_cache(maxsize=1024)
def _plan(recipe: Recipe, numbers: tuple[tuple[str, Any], ...]) -> Plan:
    return recipe.plan(dict(numbers))


class Launcher(ABC):
    device: str  # where its tensors live

    def __init__(self) -> None:
        self._scratch: dict[tuple[Recipe, str], Tensor] = {}
        self._kernels: dict[tuple[Recipe, str], Loaded] = {}

    def run(self, recipe: Recipe, **given: Tensor | float | None) -> None:
        """Tensors are passed as pointers to their first elements."""
        tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}
        plan = _plan(recipe, tuple(pair for pair in given.items() if pair[0] not in tensors))
        values = plan.values | {name: self._array(recipe, name, size) for name, size in plan.scratch.items()} | tensors
        # All before the first launch: loading can wait for the GPU, and would hang behind an endless kernel.
        kernels = [self._kernel(recipe, call.kernel) for call in plan.calls]
        for loaded, call in zip(kernels, plan.calls, strict=True):
            self.launch(loaded, call, _arguments(recipe, call, loaded.parameters, values))

    def _kernel(self, recipe: Recipe, name: str) -> Loaded:
        if (recipe, name) not in self._kernels:
            self._kernels[recipe, name] = self._load(recipe, name)
        return self._kernels[recipe, name]

    def _array(self, recipe: Recipe, name: str, size: int) -> Tensor:
        """It starts as NaN, so that a kernel that counts on zeros is found out."""
        if (recipe, name) not in self._scratch or len(self._scratch[recipe, name]) < size:
            if 4 * size > self._free_bytes():
                raise InputError(f"{recipe.path.name} asks for {units.size(4 * size)} of scratch: more than is free.")
            self._scratch[recipe, name] = torch.full((size,), torch.nan, device=self.device)
        return self._scratch[recipe, name][:size]

    @abstractmethod
    def _free_bytes(self) -> int: ...

    @abstractmethod
    def _load(self, recipe: Recipe, name: str) -> Loaded: ...

    @abstractmethod
    def launch(self, loaded: Any, call: Call, args: Sequence[object]) -> None:
        """`loaded` is what this launcher's `_load` returns."""


def _arguments(recipe: Recipe, call: Call, parameters: Sequence[Parameter], values: Mapping[str, Any]) -> list[Any]:
    if unknown := [each.name for each in parameters if each.name not in values]:
        raise InputError(
            f"{call.kernel} in {recipe.path.name} has a parameter that nothing fills: {unknown[0]}. "
            f"Arguments go by name, and these are {units.listing(list(values), most=30)}."
        )
    return [values[each.name] for each in parameters]


class Emulator(Launcher):
    device = "cpu"

    def __init__(self, arch: str = DEFAULT_ARCH, max_steps: int = MAX_STEPS) -> None:
        super().__init__()
        self.arch, self._max_steps = arch, max_steps
        self._runs: list[tuple[Kernel, Launch]] = []

    def _free_bytes(self) -> int:
        return sysinfo.available_memory_bytes() // 2

    def _load(self, recipe: Recipe, name: str) -> Kernel:
        return kernel.load(recipe.path, name, self.arch, (), [INCLUDE])

    def launch(self, loaded: Kernel, call: Call, args: Sequence[object]) -> None:
        args = [t.as_strided((spanned_elements(t),), (1,)) if isinstance(t, Tensor) else t for t in args]
        run = launching.launch(loaded, call.grid, call.block, args, call.shared_bytes, None, self._max_steps)
        self._runs.append((loaded, run))

    def finished(self) -> list[Emulation]:
        """The launches since it was last asked."""
        runs, self._runs = self._runs, []
        return [launching.describe(*pair) for pair in runs]
