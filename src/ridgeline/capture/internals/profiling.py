"""The profiler's sessions and events, and the places in torch where a capture listens in."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch.autograd import profiler

from ridgeline.capture.internals import exists, find
from ridgeline.capture.internals.dispatcher import unrecorded
from ridgeline.errors import InputError

Mark = find("torch._C._profiler:_RecordFunctionFast")  # a context that leaves an event with its name
TensorMetadata = find("torch._C._profiler:_TensorMetadata")
TORCH_OP, ALLOCATION = (find(f"torch._C._profiler:_EventType.{tag}") for tag in ("TorchOp", "Allocation"))
FUNCTION, USER_SCOPE = (find(f"torch._C._profiler:RecordScope.{scope}") for scope in ("FUNCTION", "USER_SCOPE"))
_Config = find("torch._C._profiler:_ExperimentalConfig")

# Now, or their import would be part of the first capture.
find("torch._dynamo:")
find("torch.nn.attention.varlen:")  # registers its ops


class Site(NamedTuple):
    owner: Any
    name: str

    def exists(self) -> bool:
        return exists(self.owner) and hasattr(self.owner, self.name)

    def __str__(self) -> str:
        return f"{self.owner.__name__}.{self.name}"


CAUSAL_BIAS = Site(find("torch.nn.attention.bias:CausalBias"), "_dispatch")
FLEX_ATTENTION = Site(find("torch._higher_order_ops.flex_attention:FlexAttentionHOP"), "__call__")
JAGGED_ATTENTION = Site(find("torch.nested._internal.ops:"), "jagged_scaled_dot_product_attention")
RECOMPUTATION_STOPS = Site(find("torch.utils.checkpoint:_StopRecomputationError"), "__init__")
RESULT_IS_REUSED = Site(find("torch.utils.checkpoint:_VersionWrapper"), "get_val")


def _takes(option: str) -> bool:
    try:
        _Config(**{option: True})
    except (TypeError, InputError):
        return False
    return True


FOLLOWS_THREADS = _takes("profile_all_threads")  # torch 2.6 sees only the thread that started it, and torch's own


def config(*, all_threads: bool, overloads: bool) -> Any:
    options = {"profile_all_threads": all_threads, "capture_overload_names": overloads}
    return _Config(**{option: True for option, wanted in options.items() if wanted and _takes(option)})


def is_on() -> bool:
    """In this thread, or in a session that Python started."""
    return torch.autograd._profiler_enabled() or is_started()


def is_started() -> bool:
    return profiler._is_profiler_enabled


def note_stopped() -> None:
    profiler._run_on_profiler_stop()


def refusing_sessions(error: Exception) -> AbstractContextManager[object]:
    return patch.object(profiler.profile, "_prepare_trace", side_effect=error)


def stop_recording_ops() -> None:
    torch._C._autograd._toggle_collection_dynamic(False, {torch.profiler.ProfilerActivity.CPU})


def end_scope(scope: profiler.record_function) -> None:
    torch.ops.profiler._record_function_exit._RecordFunction(scope.record)


@cache
def log_level() -> ctypes.c_int:
    """torch's C++ log level, which Python has no call to set."""
    for library in (Path(torch.__file__).parent / "lib").glob("*c10.*"):
        with suppress(OSError, ValueError):
            return ctypes.c_int.in_dll(ctypes.CDLL(str(library)), "FLAGS_caffe2_log_level")
    return ctypes.c_int()


def address(found: int | None) -> int | None:
    """Of a recorded tensor. For a null pointer, torch hands over a reference to None that it never took.

    Python 3.11 aborts after enough of those. From 3.12 on, None has no count to run out.
    """
    if found is None and sys.version_info < (3, 12):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(None))
    return found


@contextmanager
def custom_ops_dispatched() -> Iterator[None]:
    """torch 2.14 gives a `custom_op` a shortcut past the dispatcher, where it leaves no event."""
    overload, name = find("torch._ops:OpOverload"), "_enable_pyobj_dispatch"
    with ExitStack() as undo:
        if switch := getattr(overload, name, None):
            for definition in list(find("torch._library.custom_ops:OPDEFS").values()):
                undo.callback(switch, op := definition._opoverload, op._is_pyobj_dispatcher_enabled())
                switch(op, False)
            # One that the step itself defines gets its shortcut afterwards.
            undo.enter_context(patch.object(overload, name, lambda *args: undo.callback(switch, *args)))
        yield


@contextmanager
def without_sharding_rehearsals() -> Iterator[None]:
    """The first time that DTensor meets an op, it runs it on fake tensors of the global shape."""
    module, name = sys.modules.get("torch.distributed.tensor._sharding_prop"), "_propagate_tensor_meta_non_cached"
    with ExitStack() as undo:
        if module:
            rehearse = getattr(module.ShardingPropagator, name)
            undo.enter_context(patch.object(module.ShardingPropagator, name, unrecorded()(rehearse)))
        yield
