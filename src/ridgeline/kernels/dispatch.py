"""Makes a C kernel a torch operator, so that the profiler, autograd and torch.compile see it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from ridgeline.capture.internals import observers
from ridgeline.capture.internals.compiler import IS_OLD_DYNAMO
from ridgeline.capture.internals.tensors import increment_versions
from ridgeline.errors import InputError
from ridgeline.kernels import checks, shortcut

_LIBRARY = torch.library.Library("ridgeline", "FRAGMENT")
Inputs = Sequence[Tensor | None]


class Kernel:
    """Its parameters are tensors, then scalars.

    `run(*parameters, out)` fills a dense `out` that has elements. `reference(*parameters)` is the same in torch.
    """

    def __init__(self, name: str, parameters: str, run: Callable[..., None], reference: Callable[..., Tensor]) -> None:
        self.name, self.reference, self._run = name, reference, run
        count = parameters.count("Tensor")
        _LIBRARY.define(f"{name}({parameters}, Tensor(a!) out) -> ()")
        _LIBRARY.impl(name, lambda *given: self._fill(given[-1], given[:count], given[count:-1]), "CPU")
        _LIBRARY.impl(name, lambda *given: None, "Meta")
        _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
        op, _, overload = name.partition(".")
        self.operator = getattr(getattr(torch.ops.ridgeline, op), overload or "default")

    def __call__(self, shape: Sequence[int], out: Tensor | None, inputs: Any, *scalars: object) -> Tensor:
        """The inputs have been checked, and the first isn't None."""
        if out is not None:
            checks.shaped(self.name, "out", out, shape)
        transformed = observers.transformed()
        if transformed or (torch.is_grad_enabled() and _wants_gradient((out, *inputs))):
            if out is not None:
                way_out = " under torch.func" if transformed else ", or use torch.no_grad()"
                raise InputError(f"{self.name}: out= can't record gradients. Leave it out{way_out}.")
            if transformed:  # C knows neither vmap's batches nor forward mode's tangents
                return self.reference(*inputs, *scalars)
            if IS_OLD_DYNAMO and is_compiling():  # it can't trace our backward pass
                return self.reference(*inputs, *scalars)
            # Views, because torch.compile can't trace a function that is given one tensor twice.
            views = [None if t is None else t.view_as(t) for t in inputs]
            return _Recorded.apply(self, shape, scalars, *views)  # type: ignore[no-any-return, no-untyped-call]
        compiling = is_compiling()
        if out is None:
            out = inputs[0].new_empty(shape)
        elif not compiling:
            increment_versions((out,))  # autograd may have saved it
        # torch's dispatcher costs as much as a small kernel. It is needed only when something is watching.
        if compiling or _watched((out, *inputs)):
            self.operator(*inputs, *scalars, out)
        else:
            self._fill(out, inputs, scalars)
        return out

    def _fill(self, out: Tensor, inputs: Inputs, scalars: Sequence[object]) -> None:
        if not out.nbytes:
            return
        checks.apart(self.name, out, inputs)
        if checks.is_dense(out):
            self._run(*inputs, *scalars, out)
        else:
            self._run(*inputs, *scalars, result := out.new_empty(out.shape))
            out.detach().copy_(result)


def _wants_gradient(tensors: Inputs) -> bool:
    for t in tensors:  # noqa: SIM110  # twice as fast as a generator
        if t is not None and t.requires_grad:
            return True
    return False


def _watched(tensors: Inputs) -> bool:
    """By a profiler or a tracer, or through a tensor that isn't just the floats at its address."""
    if observers.watched():
        return True
    for t in tensors:  # noqa: SIM110
        if t is not None and (type(t) not in shortcut.PLAIN or t.is_neg()):
            return True
    return False


class _Recorded(torch.autograd.Function):
    """The forward pass is ours. The backward pass is torch's, through the reference."""

    @staticmethod
    def forward(ctx: Any, kernel: Kernel, shape: Sequence[int], scalars: Sequence[object], *inputs: Any) -> Tensor:
        ctx.kernel, ctx.scalars = kernel, scalars
        ctx.places = [at for at, t in enumerate(inputs) if t is not None and t.requires_grad]
        ctx.save_for_backward(*inputs)
        out: Tensor = inputs[0].new_empty(shape)
        kernel.operator(*inputs, *scalars, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors

        def of_variables(*variables: Tensor) -> Any:
            given = dict(zip(ctx.places, variables, strict=True))
            return ctx.kernel.reference(*(given.get(at, t) for at, t in enumerate(inputs)), *ctx.scalars)

        with torch.autocast("cpu", enabled=False):  # the forward pass was float32
            pull_back = torch.func.vjp(of_variables, *(inputs[at] for at in ctx.places))[1]
            grads = dict(zip(ctx.places, pull_back(grad), strict=True))
        return None, None, None, *(grads.get(at) for at in range(len(inputs)))
