"""A real GPU, through CUDA's driver API. Kernels run in torch's context, on its current stream."""

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ridgeline.emulator import arguments, kernel, ptx
from ridgeline.emulator.cuda import compiling, sources, toolkit
from ridgeline.emulator.kernel import Parameter
from ridgeline.errors import InputError
from ridgeline.hardware import nvidia_driver
from ridgeline.kernels.gpu.launchers import Launcher
from ridgeline.kernels.gpu.recipes import Call, Recipe
from ridgeline.kernels.rungs import INCLUDE

OLDEST = (7, 5)  # that CUDA 13 compiles for
SHARED_LIMIT = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
NEEDS_LESS = " If it asks for too much, use a smaller block or less shared memory."
_by_value = lru_cache(maxsize=4096, typed=True)(arguments.by_value)  # it takes longer than a launch


class _Function(NamedTuple):
    handle: ctypes.c_void_p
    parameters: list[Parameter]


class Gpu(Launcher):
    def __init__(self, device: str) -> None:
        super().__init__()
        if not torch.version.cuda:  # ROCm's devices are called cuda too
            raise InputError("The CUDA kernels need an NVIDIA GPU, and this torch was built for another kind.")
        major, minor = nvidia_driver.cuda_version() or (0, 0)
        if major < min(toolkit.NVRTC):
            raise InputError(f"The NVIDIA driver is too old: it runs CUDA {major}.{minor}, and these kernels need 12.")
        self._driver, self._cuda = nvidia_driver.library(), min(major, toolkit.NEWEST)
        toolkit.versions(self._cuda)
        self.device = str(torch.zeros(1, device=device).device)
        torch.cuda.set_device(self.device)
        torch.cuda.synchronize()  # which leaves the device's context current on this thread
        if (capability := torch.cuda.get_device_capability()) < OLDEST:
            raise InputError(f"The CUDA kernels need a Turing GPU or later, not the {torch.cuda.get_device_name()}.")
        self.arch = "sm_{}{}".format(*capability)

    def _call(self, name: str, *args: object, advice: str = "") -> None:
        """ctypes passes a Python int as a C int, so every handle and address must be wrapped."""
        if status := getattr(self._driver, name)(*args):
            self._driver.cuGetErrorName(status, ctypes.byref(text := ctypes.c_char_p()))
            raise InputError(f"CUDA's {name} failed with {text.value.decode() if text.value else status}.{advice}")

    def _free_bytes(self) -> int:
        torch.cuda.empty_cache()  # what torch's allocator holds in reserve doesn't show as free
        return torch.cuda.mem_get_info()[0]

    def _load(self, recipe: Recipe, name: str) -> _Function:
        files = sources.Sources(recipe.text, recipe.path, [INCLUDE])
        compiled = compiling.compile_kernel(files, name, self.arch, (), self._cuda)
        module, handle = ctypes.c_void_p(), ctypes.c_void_p()
        self._call("cuModuleLoadData", ctypes.byref(module), compiled.built.cubin)
        self._call("cuModuleGetFunction", ctypes.byref(handle), module, compiled.built.entry.encode())
        return _Function(handle, kernel.parameters_of(compiled, ptx.parse(compiled.built.ptx, recipe.path.name)))

    def launch(self, loaded: _Function, call: Call, args: Sequence[object]) -> None:
        if call.shared_bytes:  # over 48 KiB must be asked for
            self._call("cuFuncSetAttribute", loaded.handle, SHARED_LIMIT, call.shared_bytes, advice=NEEDS_LESS)
        packed = map(_packed, loaded.parameters, args)
        buffers = [ctypes.create_string_buffer(each) for each in packed]
        pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        sizes = *call.grid, *call.block, call.shared_bytes
        self._call("cuLaunchKernel", loaded.handle, *sizes, stream, pointers, None, advice=NEEDS_LESS)


def _packed(parameter: Parameter, value: Any) -> bytes:
    if isinstance(value, Tensor) and parameter.is_pointer:
        return value.data_ptr().to_bytes(8, "little")
    return _by_value(parameter, value)
