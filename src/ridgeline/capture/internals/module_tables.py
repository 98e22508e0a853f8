"""Where a module keeps its state. Unlike the public iterators, these hold the entries that are None."""

from typing import Any

from torch import nn

from ridgeline.capture.internals import find

PARAMETERS, BUFFERS = "_parameters", "_buffers"
ORIGINAL = "_orig_mod"  # of the wrapper that torch.compile returns
COMPILED_CALL = "_compiled_call_impl"  # which Module.compile sets
_MODULE = nn.modules.module
# A module's own tables, but for its tensors and children.
UNUSED_BY_FORWARD = {name for name, value in vars(nn.Module()).items() if isinstance(value, dict | set)}
UNUSED_BY_FORWARD -= {PARAMETERS, BUFFERS}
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


def forward_hooks_of(module: nn.Module) -> list[dict[int, Any]]:
    return [module._forward_pre_hooks, module._forward_hooks]


def has_global_hooks() -> bool:
    return bool(_MODULE._global_forward_hooks or _MODULE._global_forward_pre_hooks)
