"""Makes a C kernel a torch operator, so that the profiler and torch.compile see it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ridgeline.errors import InputError
from ridgeline.kernels import checks

_LIBRARY = torch.library.Library("ridgeline", "FRAGMENT")


class Kernel:
    """`run(*arguments, out)` fills a dense `out` that has elements. `reference(*arguments)` is the same in torch."""

    def __init__(self, name: str, parameters: str, run: Callable[..., None], reference: Callable[..., Tensor]) -> None:
        self.name, self.reference, self._run = name, reference, run
        _LIBRARY.define(f"{name}({parameters}, Tensor(a!) out) -> ()")
        _LIBRARY.impl(name, self._fill, "CPU")
        _LIBRARY.impl(name, lambda *arguments: None, "Meta")
        _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
        self.operator = getattr(torch.ops.ridgeline, name).default

    def __call__(self, shape: Sequence[int], out: Tensor | None, *arguments: Any) -> Tensor:
        """The first argument is a tensor. All have been checked."""
        if out is not None:
            checks.shaped(self.name, "out", out, shape)
        if torch.is_grad_enabled() and _wants_gradient(out, *arguments):
            if out is not None:
                raise InputError(f"{self.name}: out= can't record gradients. Leave it out, or use torch.no_grad().")
            # Views, because torch.compile can't trace a function that is given one tensor twice.
            views = [value.view_as(value) if isinstance(value, Tensor) else value for value in arguments]
            return _Recorded.apply(self, shape, *views)  # type: ignore[no-any-return, no-untyped-call]
        if out is None:
            out = arguments[0].new_empty(shape)
        elif not torch.compiler.is_compiling():
            torch.autograd.graph.increment_version(out)  # autograd may have saved it
        self.operator(*arguments, out)
        return out

    def _fill(self, *arguments: Any) -> None:
        out, inputs = arguments[-1], arguments[:-1]
        if out.numel() == 0:
            return
        checks.apart(self.name, out, inputs)
        if checks.is_dense(out):
            self._run(*arguments)
        else:
            self._run(*inputs, result := out.new_empty(out.shape))
            out.detach().copy_(result)


def _wants_gradient(*values: object) -> bool:
    for value in values:  # noqa: SIM110  # a generator would cost as much as a small kernel
        if isinstance(value, Tensor) and value.requires_grad:
            return True
    return False


class _Recorded(torch.autograd.Function):
    """The forward pass is ours. The backward pass is torch's, through the reference."""

    @staticmethod
    def forward(ctx: Any, kernel: Kernel, shape: Sequence[int], *arguments: Any) -> Tensor:
        ctx.kernel = kernel
        ctx.constants = [None if _wants_gradient(value) else value for value in arguments]
        ctx.places = [at for at, value in enumerate(arguments) if _wants_gradient(value)]
        ctx.save_for_backward(*(arguments[at] for at in ctx.places))
        out: Tensor = arguments[0].new_empty(shape)
        kernel.operator(*arguments, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        def of_variables(*variables: Tensor) -> Any:
            given = dict(zip(ctx.places, variables, strict=True))
            return ctx.kernel.reference(*(given.get(at, value) for at, value in enumerate(ctx.constants)))

        grads = dict(zip(ctx.places, torch.func.vjp(of_variables, *ctx.saved_tensors)[1](grad), strict=True))
        return None, None, *(grads.get(at) for at in range(len(ctx.constants)))
