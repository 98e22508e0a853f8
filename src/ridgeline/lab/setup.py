"""The machine, the models and the GPU that a module has to work with."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import torch

from ridgeline import store, sysinfo, units
from ridgeline.hardware import choice, nvidia_driver
from ridgeline.hardware.gpu import measure_gpu
from ridgeline.hardware.machine import measure_cpu
from ridgeline.lab.syllabus import USUAL_GPU, Module
from ridgeline.ladder import problems
from ridgeline.ladder.climb import climb
from ridgeline.records import Hardware, Ladder


def no_gpu_note(forecast_gpu: str) -> str:
    return (
        f"{nvidia_driver.too_old() or 'PyTorch finds no CUDA GPU here'}, so the figures for the {forecast_gpu} are "
        "forecasts. To measure a GPU, run this module's notebook (in the repository's notebooks folder) on Colab, and "
        "bring its results back with --merge."
    )


@dataclass
class Setup:
    gguf: str | None = None
    model: str | None = None
    hardware: str | None = None  # the GPU to forecast, where there is none
    threads: int = field(default_factory=sysinfo.usable_cores)
    _ladders: dict[str, Ladder] = field(default_factory=dict)

    @property
    def has_gpu(self) -> bool:
        return bool(torch.version.cuda) and torch.cuda.is_available()

    @property
    def machine(self) -> str:
        """It holds no host name, since results get shared."""
        gpu = f", {torch.cuda.get_device_name()}" if self.has_gpu else ""
        return f"{sysinfo.describe().cpu}, {units.plural(self.threads, 'core')}{gpu}"

    def inputs(self, module: Module, unused: Collection[str] = ()) -> list[str]:
        """The options that were given and that bear on it. As digests, since a value may be a path."""
        given = {name: getattr(self, name) for name in module.options if name not in unused}
        return [store.digest(name, value) for name, value in given.items() if value]

    @cached_property
    def cpu(self) -> Hardware:
        return measure_cpu(self.threads)

    @cached_property
    def gpu(self) -> Hardware:
        return measure_gpu("cuda") if self.has_gpu else choice.resolve(self.hardware or USUAL_GPU)

    def ladder(self, op: str) -> Ladder:
        """On the CPU. Two modules share the matmul's."""
        if op not in self._ladders:
            problem = problems.find(op)
            self._ladders[op] = climb(problem, problem.default, self.threads).ladder
        return self._ladders[op]
