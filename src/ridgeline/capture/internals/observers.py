"""Whether anything is following the ops that run. Kernels ask at each call, so these take the fewest steps."""

from torch.autograd import forward_ad, profiler
from torch.compiler import is_compiling

from ridgeline.capture.internals import find

_in_functorch = find("torch._C:_are_functorch_transforms_active")
_in_jit_trace = find("torch._C:_is_tracing")
_dispatch_modes = find("torch._C:_len_torch_dispatch_stack")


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
