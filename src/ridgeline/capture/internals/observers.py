"""Whether anything is following the ops that run. Kernels ask at each call, so these take the fewest steps."""

from typing import ClassVar

from torch.autograd import forward_ad, profiler
from torch.compiler import is_compiling

from ridgeline.capture.internals import find

_in_functorch = find("torch._C:_are_functorch_transforms_active")
_in_jit_trace = find("torch._C:_is_tracing")
_function_modes = find("torch.overrides:_get_current_function_mode_stack")
_dispatch_modes = find("torch._C:_len_torch_dispatch_stack")


class LayerByLayer:
    """While one is entered, a twin's calls run as they would under a profiler, so that both can be compared."""

    entered: ClassVar[list["LayerByLayer"]] = []
    was_needed = False

    def __enter__(self) -> "LayerByLayer":
        self.entered.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.entered.remove(self)


def transformed() -> bool:
    return _in_functorch() or forward_ad._current_level >= 0


def traced() -> bool:
    return bool(_dispatch_modes() or _in_jit_trace())


def watched() -> bool:
    """By a profiler or a tracer, which sees only what goes through torch's dispatcher."""
    return profiler._is_profiler_enabled or traced()  # unlike `_profiler_enabled()`, true if it covers all threads


def unobserved() -> bool:
    """None of those, and not being compiled."""
    if is_compiling() or profiler._is_profiler_enabled or _dispatch_modes() or _in_jit_trace():
        return False
    return not _in_functorch() and forward_ad._current_level < 0


def functions_watched() -> bool:
    """By a torch function mode, other than the one that sets the default device."""
    return any(type(mode).__name__ != "DeviceContext" or mode.device.type != "cpu" for mode in _function_modes())
