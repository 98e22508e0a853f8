"""Where a module keeps its state. Unlike the public iterators, these hold the entries that are None."""

from typing import Any

from torch import nn

from ridgeline.capture.internals import find

PARAMETERS, BUFFERS = "_parameters", "_buffers"
ORIGINAL = "_orig_mod"  # of the wrapper that torch.compile returns
COMPILED_CALL = "_compiled_call_impl"  # which Module.compile sets
WrappedHook = find("torch.nn.modules.module:_WrappedHook")


def parameters_of(module: nn.Module) -> dict[str, Any]:
    return module._parameters


def buffers_of(module: nn.Module) -> dict[str, Any]:
    return module._buffers


def children_of(module: nn.Module) -> dict[str, Any]:
    return module._modules


def saves_buffers(module: nn.Module) -> bool:
    return not module._buffers.keys() <= module._non_persistent_buffers_set


def has_state_dict_hook(module: nn.Module, hook: object) -> bool:
    return hook in module._state_dict_hooks.values()


def is_lazy(module: nn.Module) -> bool:
    """And yet to be given its shape."""
    return "_initialize_hook" in vars(module)
