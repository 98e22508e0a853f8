"""Operators, their schemas, and the modes that intercept them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch

from ridgeline.capture.internals import find
from ridgeline.capture.internals.compiler import never_compiled

if TYPE_CHECKING:
    from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
else:
    TorchDispatchMode = find("torch.utils._python_dispatch:TorchDispatchMode")

tree_leaves = find("torch.utils._pytree:tree_leaves")
tree_map_only = find("torch.utils._pytree:tree_map_only")
without_modes = find("torch.utils._python_dispatch:_disable_current_modes")
without_python_dispatch = find("torch._C:_DisableTorchDispatch")
without_functorch = find("torch._C:_DisableFuncTorch")
record_ops = find("torch.autograd:_enable_record_function")  # switches the profiler's events on or off, in this thread


def schema_of(op: Any) -> Any:
    return op._schema


@contextmanager
def unrecorded() -> Iterator[None]:
    record_ops(False)
    try:
        yield
    finally:
        record_ops(True)


@contextmanager
def intercepted(op: Any, before: Callable[..., None]) -> Iterator[None]:
    """Every call passes the BackendSelect key, on every thread. `op` must have no kernel there."""
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    @never_compiled
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        before(*args, *kwargs.values())
        return op.redispatch(keys & below, *args, **kwargs)

    library = torch.library.Library(op.namespace, "IMPL")
    try:
        library.impl(op, kernel, "BackendSelect", with_keyset=True)
        yield
    finally:
        library._destroy()
