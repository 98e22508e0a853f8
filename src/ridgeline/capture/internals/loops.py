"""The places in torch that every training or inference loop passes. Each `around` takes a function's decorator."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from torch.autograd import profiler

from ridgeline.capture.internals import find
from ridgeline.capture.internals.compiler import never_compiled

Decorator = Callable[[Any], Any]

_workers = find("torch.utils.data._utils.worker:")
worker_loop = _workers._worker_loop
_compiled_autograd = find("torch._dynamo.compiled_autograd:")


def around_modules(decorate: Decorator) -> AbstractContextManager[object]:
    return patch.object(nn.Module, "__call__", decorate(nn.Module.__call__))


def around_backward(decorate: Decorator) -> AbstractContextManager[object]:
    """Both `backward` and `grad` come through here, and Dynamo knows those two by their identity."""
    return patch.object(torch.autograd, "_engine_run_backward", decorate(torch.autograd._engine_run_backward))


@contextmanager
def before_callbacks(outputs: Any, action: Callable[[], None]) -> Iterator[None]:
    """Goes around the backward pass of these outputs. Its callbacks run after its nodes, in the order they came."""

    @never_compiled
    def first(_: object) -> None:
        torch.autograd.Variable._execution_engine.queue_callback(never_compiled(action))

    with ExitStack() as undo:
        if not getattr(_compiled_autograd, "compiled_autograd_enabled", False):  # which would trace the hook
            for node in filter(None, (getattr(output, "grad_fn", None) for output in outputs[:1])):
                undo.callback(node.register_prehook(first).remove)
        yield


def around_optimizers(decorate: Decorator) -> None:
    """Applied as a class makes its first optimizer. Unlike torch's step hooks, it is outside the step's event."""
    original = torch.optim.Optimizer.profile_hook_step
    torch.optim.Optimizer.profile_hook_step = staticmethod(lambda step: decorate(original(step)))  # type: ignore[method-assign, assignment]


def in_workers(choose: Callable[[], Callable[..., None]]) -> None:
    """Each time that a DataLoader starts its workers, they run what is chosen in place of `worker_loop`."""
    loader = find("torch.utils.data.dataloader:_MultiProcessingDataLoaderIter")
    start = loader.__init__

    def started(*args: Any, **kwargs: Any) -> None:
        with patch.object(_workers, "_worker_loop", choose()):
            start(*args, **kwargs)

    loader.__init__ = started


def around_profilers(before: Callable[[], None], after: Callable[[], None]) -> None:
    """Every session of torch's profilers, from before it is prepared."""

    def opening(original: Any) -> Any:
        def opened(*args: Any, **kwargs: Any) -> Any:
            before()
            return original(*args, **kwargs)

        return opened

    def closing(original: Any) -> Any:
        def closed(*args: Any, **kwargs: Any) -> Any:
            with ExitStack() as then:
                then.callback(after)
                return original(*args, **kwargs)

        return closed

    kinds: Any = (profiler.profile, profiler.emit_nvtx, profiler.emit_itt)
    for kind in kinds:
        kind.__init__, kind.__exit__ = opening(kind.__init__), closing(kind.__exit__)
