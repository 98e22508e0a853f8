"""A GPU, as far as Ridgeline can tell. Its memory is the host's, and its driver runs each cubin's PTX in the emulator.

The driver gets only what a real one would: a cubin, an entry's name, and the address of the arguments' addresses.
"""

import ctypes
import itertools
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p
from types import SimpleNamespace

import msgspec
import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from ridgeline.emulator import kernel, launching
from ridgeline.emulator.cuda import compiling
from ridgeline.hardware import catalogue, nvidia_driver
from ridgeline.kernels.gpu import tritons
from ridgeline.ladder import climb
from ridgeline.ladder.gpu import cold_timer, timed

ARCH = "sm_90"
GAP_MS = 0.25  # between any two events
FAULT = "CUDA error: an illegal memory access was encountered\nFor debugging consider CUDA_LAUNCH_BLOCKING=1"

# From cuda.h.
SUCCESS, INVALID_VALUE, ILLEGAL_ADDRESS, MAX_DYNAMIC_SHARED_SIZE_BYTES = 0, 1, 700, 8
ERRORS = {INVALID_VALUE: b"CUDA_ERROR_INVALID_VALUE", ILLEGAL_ADDRESS: b"CUDA_ERROR_ILLEGAL_ADDRESS"}
SIGNATURES = {
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuModuleLoadData": [POINTER(c_void_p), c_void_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuFuncSetAttribute": [c_void_p, c_int, c_int],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
}
STREAM = 2**40  # handles don't fit in an int


def through_c(method, types):
    """Called as a library's function is, with no declared types. The method gets what C would, and may raise."""

    def call(*args):
        received = []
        receiver = ctypes.CFUNCTYPE(None, *types)(lambda *values: received.extend(values))
        ctypes.cast(receiver, ctypes.CDLL(None)._FuncPtr)(*args)
        return method(*received)

    return call


class StandIn(TorchFunctionMode):
    def __init__(self, monkeypatch):
        super().__init__()
        self.launches, self.state = [], "running"  # or crashed, or hung
        self._built, self._modules, self._functions, self._storages = None, {}, {}, {}
        self._shared_bytes, self._ticks = {}, itertools.count()
        self._compile_kernel = compiling.compile_kernel
        monkeypatch.setattr(compiling, "compile_kernel", self._compile)
        self.version = 13000 if torch.version.cuda is None else 1000 * int(torch.version.cuda[:2]) + 40
        driver = {name: through_c(getattr(self, name), types) for name, types in SIGNATURES.items()}
        monkeypatch.setattr(nvidia_driver, "library", lambda: SimpleNamespace(**driver))
        facts = {"is_available": True, "device_count": 1, "get_device_capability": (9, 0), "get_device_name": "GTX"}
        facts |= {"mem_get_info": (2**33, 2**33), "current_stream": SimpleNamespace(cuda_stream=STREAM)}
        facts |= dict.fromkeys(("set_device", "synchronize", "_sleep"))
        for name, value in facts.items():
            monkeypatch.setattr(torch.cuda, name, lambda *args, value=value: value)
        monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing: Event(self))
        monkeypatch.setattr(torch.version, "cuda", f"{self.version // 1000}.0")
        hardware = msgspec.structs.replace(catalogue.matches("H100 SXM")[0], capacity_bytes={"L2": 1024})
        monkeypatch.setattr("ridgeline.hardware.gpu.measure_gpu", lambda device: hardware)
        monkeypatch.setattr(tritons, "is_installed", lambda: False)  # it has a driver of its own
        monkeypatch.setattr(cold_timer, "MIN_EVICTED_BYTES", 0)
        monkeypatch.setattr(climb, "ROUNDS", 1)
        monkeypatch.setattr(timed, "CALLS_A_ROUND", 1)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if str(kwargs.get("device")).startswith("cuda"):
            kwargs["device"] = "cpu"
        result = function(*args, **kwargs)
        if function is torch.Tensor.data_ptr:
            self._storages[result] = args[0].untyped_storage()
        return result

    def _compile(self, *args):
        compiled = self._compile_kernel(*args)
        self._built = compiled.built
        return compiled

    def _done(self):
        return ILLEGAL_ADDRESS if self.state == "crashed" else SUCCESS

    def cuDriverGetVersion(self, version):
        version[0] = self.version
        return SUCCESS

    def cuGetErrorName(self, status, name):
        name[0] = ERRORS[status]
        return SUCCESS

    def cuModuleLoadData(self, module, image):
        assert self.state != "hung", "loading would wait for ever"
        cubin, ptx = self._built.cubin, self._built.ptx
        assert ctypes.string_at(image, len(cubin)) == cubin and cubin.startswith(b"\x7fELF")
        assert f".target {ARCH}" in ptx and f"release {min(self.version // 1000, 13)}." in ptx
        module[0] = STREAM + len(self._modules) + 1
        self._modules[module[0]] = ptx
        return self._done()

    def cuModuleGetFunction(self, function, module, name):
        function[0] = 2 * STREAM + len(self._functions)
        self._functions[function[0]] = kernel.load(self._modules[module], name.decode())
        return self._done()

    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._shared_bytes[function] = value
        return self._done()

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared_bytes, stream, addresses, extra):
        assert stream == STREAM and extra is None
        if shared_bytes > min(227 * 1024, self._shared_bytes.get(function, 48 * 1024)):
            return INVALID_VALUE
        result, loaded = self._done(), self._functions[function]  # a launch's own fault shows only later
        pointers = (ctypes.c_void_p * len(loaded.parameters)).from_address(addresses)
        args = [self._decoded(*pair) for pair in zip(loaded.parameters, pointers, strict=True)]
        if self.state == "running":
            run = launching.launch(loaded, (gx, gy, gz), (bx, by, bz), args, shared_bytes, None, 20_000)
            kinds = {hazard.kind for hazard in run.tally.hazards}
            self.state = "hung" if "step-limit" in kinds else "crashed" if "out-of-bounds" in kinds else "running"
            self.launches.append(loaded.name)
        return result

    def _decoded(self, parameter, address):
        raw = ctypes.string_at(address, parameter.nbytes)
        number = int.from_bytes(raw, "little")
        if parameter.item == "f32":
            return float(np.frombuffer(raw, np.float32)[0])
        if parameter.nbytes == 8 and (storage := self._storages.get(number)) is not None:
            length = storage.data_ptr() + storage.nbytes() - number
            return np.frombuffer((ctypes.c_char * length).from_address(number), np.uint8)
        return number


class Event:
    def __init__(self, gpu):
        self._gpu = gpu

    def record(self):
        if self._gpu.state == "crashed":
            raise getattr(torch, "AcceleratorError", RuntimeError)(FAULT)  # from torch 2.8
        self._tick = next(self._gpu._ticks)

    def query(self):
        return self._gpu.state != "hung"

    def synchronize(self):
        assert self.query(), "this would wait for ever"

    def elapsed_time(self, end):
        return (end._tick - self._tick) * GAP_MS
