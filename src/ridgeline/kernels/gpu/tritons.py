"""Runs a Triton rung. Without a GPU, Triton compiles it ahead of time and the emulator runs that PTX."""

import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ridgeline import store
from ridgeline.emulator import kernel
from ridgeline.kernels import folders
from ridgeline.kernels.gpu.launchers import Emulator, Launcher
from ridgeline.kernels.gpu.recipes import Call
from ridgeline.records.emulation import WARP

NOT_INSTALLED = "it needs Triton. In a clone of Ridgeline, run: pip install '.[triton]'"
ALIGNED = [["tt.divisibility", 16]]


class Plan(NamedTuple):
    """A rung's `kernel` takes the output, the inputs, `sizes` and `constants`."""

    programs: int
    warps: int
    sizes: dict[str, int]
    constants: Mapping[str, int]

    @property
    def options(self) -> dict[str, int]:
        return {"num_warps": self.warps, "enable_fp_fusion": True}  # whose default differs between versions


def is_installed() -> bool:
    return importlib.util.find_spec("triton") is not None


def _rung(file: str) -> Any:
    os.environ.setdefault("TRITON_CACHE_DIR", str(store.cache_dir("triton")))
    return folders.module(file.removesuffix(".py").replace("/", "."))


def compiled(file: str, shape: Sequence[int], arch: str) -> Any:
    """Told, as Triton's own launcher would tell it, which arguments are multiples of 16."""
    rung = _rung(file)
    from triton.backends import compiler as backend
    from triton.compiler import ASTSource, compile

    plan: Plan = rung.plan(*shape)
    kinds = dict.fromkeys(plan.sizes, "i64") | dict.fromkeys(plan.constants, "constexpr")
    signature = {name: kinds.get(name, "*fp32") for name in rung.kernel.arg_names}
    variables = [(at, name) for at, name in enumerate(signature) if name not in plan.constants]
    hints = {(at,): ALIGNED for at, name in variables if plan.sizes.get(name, 0) % 16 == 0}  # as every pointer is
    if hasattr(backend, "AttrsDescriptor"):  # Triton 3.2, which comes with torch 2.6
        signature = {name: signature[name] for _, name in variables}
        hints = backend.AttrsDescriptor.from_hints({at: 16 for (at,) in hints})
    source = ASTSource(rung.kernel, signature, dict(plan.constants), hints)
    return compile(source, backend.GPUTarget("cuda", int(arch.removeprefix("sm_")), WARP), plan.options)


def prepared(launcher: Launcher, file: str, shape: Sequence[int], arrays: Sequence[Tensor]) -> Callable[[], object]:
    rung = _rung(file)
    plan: Plan = rung.plan(*shape)
    if not isinstance(launcher, Emulator):
        return lambda: rung.kernel[plan.programs,](*arrays, **plan.sizes, **plan.constants, **plan.options)
    built = compiled(file, shape, launcher.arch)
    loaded = kernel.load(built.asm["ptx"], None, launcher.arch)
    args = [*arrays, *plan.sizes.values()]
    call = Call(loaded.name, (plan.programs, 1, 1), (WARP * plan.warps, 1, 1), built.metadata.shared)
    unused = [None] * (len(loaded.parameters) - len(args))  # Triton adds pointers to scratch of its own
    return lambda: launcher.launch(loaded, call, [*args, *unused])
