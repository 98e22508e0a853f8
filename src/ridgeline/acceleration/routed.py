"""The forward of one accelerated layer."""

import itertools
import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import torch
from torch import Tensor, is_autocast_enabled, is_grad_enabled, nn
from torch.compiler import is_compiling

from ridgeline.acceleration.backends import BACKENDS, TORCH, Backend, Operands, Plan
from ridgeline.acceleration.freshness import Snapshot
from ridgeline.acceleration.recognition import Kind
from ridgeline.errors import InputError, warn
from ridgeline.kernels import checks, shortcut
from ridgeline.kernels.shortcut import address, alone
from ridgeline.records.policy import Policy

MOST_PLANS = 64  # input shapes that a layer remembers
GRADIENTS = "gradients are being recorded. Call it under torch.no_grad() or torch.inference_mode()"
AUTOCAST = "autocast is on, and our kernels compute in float32"
_LAYERS: "weakref.WeakValueDictionary[int, Routed]" = weakref.WeakValueDictionary()  # for compiled graphs to find
_HANDLES = itertools.count()
_PREPARING = threading.RLock()


@dataclass
class Settings:
    """What the layers of one model share."""

    policies: Mapping[str, Policy]
    stored: torch.dtype = torch.float32
    said: set[str] = field(default_factory=set)

    def say(self, reason: str) -> None:
        if reason not in self.said:
            self.said.add(reason)
            warn(f"The accelerated model falls back to torch, because {reason}.")


def unsuited(t: object) -> str | None:
    """Why our kernels can't read it, even from a copy."""
    if type(t) not in shortcut.PLAIN or not isinstance(t, Tensor) or t.layout != torch.strided or t.is_nested:
        return "a tensor isn't a plain, dense one"
    if not t.is_cpu:
        return f"a tensor is on {t.device.type}, and our kernels run on the CPU"
    if t.dtype != torch.float32:
        return f"a tensor is {t.dtype}, and our kernels take float32"
    return None


class _Prepared:
    """All that was derived from one state of the layer's tensors. It is replaced whole, so threads need no lock."""

    def __init__(self, parameters: Mapping[str, Tensor | None]) -> None:
        self.snapshot = Snapshot(parameters)
        self.backends: dict[str, Backend | None] = {TORCH: None}
        self.plans: dict[torch.Size, Plan] = {}


class Routed:
    """`layer` shares its parameters, and has the forward to fall back on."""

    def __init__(self, layer: nn.Module, kind: Kind, settings: Settings) -> None:
        self.layer, self.kind, self.settings = layer, kind, settings
        self._parameters: Any = layer._parameters
        self._prepared: _Prepared | None = None
        self._handle = next(_HANDLES)
        _LAYERS[self._handle] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle packs its weights again."""
        return Routed, (self.layer, self.kind, self.settings)

    @property
    def __code__(self) -> CodeType:
        """torch.export reads it from the outermost forward."""
        return type(self.layer).forward.__code__

    def __call__(self, *args: Any, **named: Any) -> Any:
        if named or len(args) != 1:
            return self.layer.forward(*args, **named)
        x = args[0]
        if alone() and (prepared := self._prepared) and (at := address(x)) and (plan := prepared.plans.get(x.shape)):
            fresh = prepared.snapshot
            if fresh.holds(self._parameters) and not (
                is_autocast_enabled("cpu") or (is_grad_enabled() and fresh.wants_gradient())
            ):
                return plan(x, at)
        return self._traced(x) if is_compiling() else self.carefully(x)

    def forget(self) -> None:
        self._prepared = None

    def choose(self, shape: tuple[int, ...]) -> str:
        ours, policy = next(iter(BACKENDS[self.kind.op])), self.settings.policies[self.kind.op]
        elements = torch.Size(shape).numel()
        if self.kind.op != "linear":
            return ours if self.kind.written_out else policy.choose(elements=elements)
        N = self._parameters["weight"].shape[self.kind.transposed]
        # Narrow weights are used at every size, or the output would depend on the batch.
        return (
            ours if self.settings.stored != torch.float32 else policy.choose(M=elements // shape[-1], K=shape[-1], N=N)
        )

    def _tensors(self) -> list[Tensor]:
        return [t for t in self._parameters.values() if t is not None]

    def _obstacle(self, x: Any) -> str | None:
        tensors = [x, *self._tensors()]
        for t in tensors:
            if reason := unsuited(t):
                return reason
        if is_grad_enabled() and any(t.requires_grad for t in tensors):
            return GRADIENTS
        return AUTOCAST if is_autocast_enabled("cpu") else None

    def _fits(self, x: Tensor) -> bool:
        """If not, torch broadcasts it, or raises the error that the user would expect."""
        weight, bias = self._parameters.get("weight"), self._parameters.get("bias")
        if not x.ndim or not x.numel():
            return False
        if weight is None:
            return self.kind.op.startswith("gelu") and not self._tensors()
        sizes = weight.shape[::-1] if self.kind.transposed else weight.shape
        if len(sizes) != 1 + (self.kind.op == "linear") or sizes[-1] != x.shape[-1] or not sizes[0]:
            return False
        return ("bias" not in vars(self.layer)) if bias is None else bias.shape == sizes[:1]

    def carefully(self, x: Any) -> Any:
        """A shape's first call, and whatever else is out of the ordinary."""
        if (prepared := self._prepared) and not prepared.snapshot.holds(self._parameters):
            self.forget()
        if shortcut.transformed() or shortcut.traced():  # what comes of a trace should run without us
            return self.layer.forward(x)
        if reason := self._obstacle(x):
            self.settings.say(reason)
        if reason or not self._fits(x) or not all(t.data_ptr() for t in (x, *self._tensors())):
            return self.layer.forward(x)
        backend, plan = self.prepare(x.shape)
        # Row-wise ops keep their input's layout in torch, and copying it would cost what they gain.
        if not backend or not (self.kind.op == "linear" or x.is_contiguous()):
            return self.layer.forward(x)
        x = checks.dense(x.resolve_neg())
        return backend.run(x) if shortcut.watched() else plan(x, x.data_ptr())

    def prepare(self, shape: torch.Size) -> tuple[Backend | None, Plan]:
        with _PREPARING:
            prepared = self._prepared = self._prepared or _Prepared(self._parameters)
            if (name := self.choose(shape)) not in prepared.backends:
                prepared.backends[name] = self._make(name, prepared.snapshot)
            backend, forward = prepared.backends[name], self.layer.forward
            if shape not in prepared.plans:
                if len(prepared.plans) >= MOST_PLANS:
                    prepared.plans.clear()
                prepared.plans[shape] = backend.plan(shape) if backend else lambda x, at: forward(x)
            return backend, prepared.plans[shape]

    def _make(self, name: str, snapshot: Snapshot) -> Backend | None:
        weight = snapshot.weight.T if self.kind.transposed and snapshot.weight is not None else snapshot.weight
        try:
            return BACKENDS[self.kind.op][name](Operands(weight, snapshot.bias, self.kind.eps, self.settings.stored))
        except InputError as error:  # such as a NaN, which int8 can't hold
            self.settings.say(f"of this: {str(error).removesuffix('.')}")
            return None

    def _traced(self, x: Any) -> Any:
        """torch.compile fuses norms and activations by itself. A linear layer stays ours, as one opaque op."""
        if self.kind.op != "linear" or torch.compiler.is_exporting() or self._obstacle(x) or not self._fits(x):
            return self.layer.forward(x)
        weight, bias = self._parameters["weight"], self._parameters.get("bias")
        return torch.ops.ridgeline.routed(x, weight, bias, self.kind.transposed, self._handle)


def _same(a: Tensor | None, b: Tensor | None) -> bool:
    if a is b or a is None or b is None:
        return a is b
    return (a.data_ptr(), a.shape, a.stride()) == (b.data_ptr(), b.shape, b.stride())


def _in_graph(x: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool, handle: int) -> Tensor:
    routed = _LAYERS.get(handle)
    with torch.no_grad():
        if routed and _same(weight, routed._parameters.get("weight")) and _same(bias, routed._parameters.get("bias")):
            # Another thread may be compiling, and then a plain call would come back here.
            return (routed.carefully if is_compiling() else routed)(x).contiguous()  # type: ignore[no-any-return]
        return nn.functional.linear(x, weight.T if transposed else weight, bias).contiguous()


_LIBRARY = torch.library.Library("ridgeline", "FRAGMENT")
_LIBRARY.define("routed(Tensor x, Tensor weight, Tensor? bias, bool transposed, SymInt handle) -> Tensor")
_LIBRARY.impl("routed", _in_graph, "CPU")
_LIBRARY.impl("routed", lambda x, w, _, transposed, __: x.new_empty((*x.shape[:-1], w.shape[transposed])), "Meta")
_LIBRARY.impl("routed", torch.library.fallthrough_kernel, "Autograd")
