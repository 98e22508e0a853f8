"""Runs a weightless model, and records which tensors each of its ops reads and writes.

The weights stay fake. Whatever is computed from them gets made-up values, if it is small, so that routers, indexers and
masks run as they really do.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ridgeline.capture.internals.dispatcher import TorchDispatchMode, schema_of
from ridgeline.capture.internals.tensors import FakeTensor, fake_mode_of
from ridgeline.workloads import weightless

SMALL_ELEMENTS = 2**18
MASKED = -6e4  # a score this low is masked, even in fp16
PRODUCTS = {"mm": 0, "bmm": 0, "_grouped_mm": 0, "addmm": 1, "baddbmm": 1}  # and where their two factors start
FUSED_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
LOOKUPS = ("embedding", "index", "index_select", "gather")
RANKINGS = ("topk", "sort")
# By name, since torch 2.9 and earlier have no tag for them.
REDUCTIONS = {"sum", "nansum", "prod", "mean", "std", "var", "std_mean", "var_mean", "logsumexp", "count_nonzero"}
REDUCTIONS |= {"all", "any", "max", "min", "amax", "amin", "aminmax", "argmax", "argmin", "norm", "linalg_vector_norm"}


@dataclass(eq=False)
class Value:
    """What one storage holds. A tensor's views share it."""

    weights: tuple[str, ...] = ()  # the parameters that it is, or is made from with no help from the tokens
    from_tokens: bool = False


class Operand(NamedTuple):
    value: Value
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    is_fake: bool

    @property
    def elements(self) -> int:
        return self.shape.numel()


class Scope(NamedTuple):
    """One call of a module."""

    module: str
    call: int


class Event(NamedTuple):
    op: str
    scope: Scope
    inputs: list[Operand]
    outputs: list[Operand]
    is_pointwise: bool
    unmasked: int | None  # of the last axis, if it applies a mask whose values are known
    live: int | None  # the matrices of a batched product with a weight whose input isn't all zeros

    @property
    def is_reduction(self) -> bool:
        return self.op in REDUCTIONS

    @property
    def is_arithmetic(self) -> bool:
        return self.is_pointwise or self.is_reduction

    @property
    def product_flops(self) -> int:
        return 2 * self.outputs[0].elements * self.factors[0].shape[-1]

    @property
    def factors(self) -> list[Operand]:
        """Of a product."""
        return self.inputs[PRODUCTS[self.op] :][:2]


def _tensors(items: Any) -> list[torch.Tensor]:
    if isinstance(items, torch.Tensor):
        return [items]
    return [tensor for item in items for tensor in _tensors(item)] if isinstance(items, list | tuple) else []


def _layouts(item: Any) -> tuple[Any, ...]:
    if isinstance(item, torch.Tensor):
        return type(item), item.shape, item.stride(), item.dtype
    return tuple(map(_layouts, item)) if isinstance(item, list | tuple) else (type(item), item)


def _made_up(like: torch.Tensor) -> torch.Tensor:
    """Positive and falling along the last axis, so that a router picks its first experts."""
    made = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype)
    if not like.is_floating_point():
        return made.zero_()
    return made.copy_(torch.linspace(1, 0.5, like.shape[-1]) if like.ndim else torch.ones(()))


def _unmasked(op: str, args: Any, kwargs: dict[str, Any]) -> int | None:
    def is_floor(fill: Any) -> bool:
        is_number = not isinstance(fill, torch.Tensor) or (not isinstance(fill, FakeTensor) and fill.numel() == 1)
        return is_number and bool(fill <= MASKED)

    def is_known(mask: Any) -> bool:
        return isinstance(mask, torch.Tensor) and not isinstance(mask, FakeTensor) and mask.ndim > 1

    shown: Any = None
    if op in ("add", "add_", "baddbmm", FUSED_ATTENTION):
        biases: Any = [kwargs.get("attn_mask")] if op == FUSED_ATTENTION else args[: 1 if op == "baddbmm" else 2]
        found: list[Any] = [~(bias <= MASKED) for bias in biases if is_known(bias) and bias.is_floating_point()]
        shown = next((each for each in found if not each.all()), None)
    elif op in ("masked_fill", "masked_fill_") and is_known(args[1]) and is_floor(args[2]):
        shown = ~args[1]
    elif op == "where" and len(args) == 3 and is_known(args[0]):
        shown = args[0] if is_floor(args[2]) else ~args[0] if is_floor(args[1]) else None
    return None if shown is None or shown.all() else int(shown.sum(-1).max())


class Dataflow(TorchDispatchMode):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        fake = fake_mode_of(next(model.parameters()))
        assert fake
        self._model, self._faking = model, weightless.SmallTensorsReal(fake)
        self._values = WeakIdKeyDictionary()
        self._events: list[Event] = []
        self._stand_ins: dict[Hashable, torch.Tensor] = {}
        self._scopes, self._calls = [Scope("", 0)], 0
        for name, parameter in model.named_parameters():
            self.value_of(parameter).weights = (name,)

    def value_of(self, tensor: torch.Tensor) -> Value:
        value: Value = self._values.setdefault(tensor.untyped_storage(), Value())
        return value

    def operand(self, tensor: torch.Tensor) -> Operand:
        layout = tensor.shape, tensor.stride(), int(tensor.storage_offset())
        return Operand(self.value_of(tensor), *layout, tensor.dtype, isinstance(tensor, FakeTensor))

    @contextmanager
    def recording(self) -> Iterator[list[Event]]:
        names = {module: name for name, module in self._model.named_modules()}

        def enter(module: torch.nn.Module, _: object) -> None:
            self._calls += 1
            # A function that is wrapped as a module is part of its caller.
            self._scopes.append(Scope(names[module], self._calls) if module in names else self._scopes[-1])

        def leave(*_: object) -> None:
            self._scopes.pop()

        self._events = []
        hooks = torch.nn.modules.module
        entering = hooks.register_module_forward_pre_hook(enter)
        with entering, hooks.register_module_forward_hook(leave, always_call=True), torch.no_grad(), self:
            yield self._events

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.prim.device.default:  # a fake tensor answers even this by dispatch
            return args[0].fake_device
        if func.is_view:
            return func(*args, **kwargs)
        op = func.overloadpacket.__name__ if func.namespace == "aten" else func.name()
        op = "_grouped_mm" if op == "transformers::grouped_mm_fallback" else op  # where torch lacks its own
        inputs = [self.operand(tensor) for tensor in _tensors([args, list(kwargs.values())])]
        from_tokens = any(each.value.from_tokens for each in inputs)
        weights = tuple(dict.fromkeys(name for each in inputs for name in each.value.weights))
        if from_tokens or op in LOOKUPS or op in PRODUCTS:
            weights = ()
        unmasked, live = _unmasked(op, args, kwargs), None

        if not any(each.is_fake for each in inputs):
            result = func(*args, **kwargs)
        elif schema_of(func).is_mutable:
            result = func(*args, **kwargs) if inputs[0].is_fake else args[0]
        elif op in RANKINGS and from_tokens:
            result = func(_made_up(args[0]), *args[1:], **kwargs)
        else:
            result = self._faking.run(func, True, args, kwargs) if weights else self._stand_in(func, args, kwargs)
            if op == "bmm" and inputs[1].value.weights and not inputs[0].is_fake:
                # Llama 4 runs every expert, and zeroes the inputs of those that aren't chosen.
                rows = args[0].ne(0).any(-1, keepdim=True)
                result, live = _made_up(result) * rows, int(rows.any(1).sum())

        outputs = [self.operand(tensor) for tensor in _tensors(result)]
        for each in outputs:
            each.value.from_tokens |= from_tokens
            each.value.weights = each.value.weights or (weights if each.is_fake else ())
        is_pointwise = op != "clone" and torch.Tag.pointwise in func.tags
        if op not in PRODUCTS or outputs[0].elements:  # some models run every expert, most of them on no tokens
            self._events.append(Event(op, self._scopes[-1], inputs, outputs, is_pointwise, unmasked, live))
        return result

    def _stand_in(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Masks and indices are never made up, except for the rows of a table."""
        # Faking an op takes many times as long as copying a small tensor, and layers repeat the same few.
        if (key := _layouts([func, args, list(kwargs.items())])) in self._stand_ins:
            return self._stand_ins[key].clone()
        real = (tensor for tensor in _tensors([args, list(kwargs.values())]) if not isinstance(tensor, FakeTensor))
        most, op = max([SMALL_ELEMENTS, *(8 * tensor.numel() for tensor in real)]), func.overloadpacket.__name__

        def filled(tensor: Any) -> Any:
            if not isinstance(tensor, FakeTensor) or tensor.numel() > most:
                return tensor
            return _made_up(tensor) if tensor.is_floating_point() or op in LOOKUPS else tensor

        result = self._faking.run(func, True, args, kwargs)
        result = type(result)(map(filled, result)) if type(result) in (tuple, list) else filled(result)
        if type(result) is torch.Tensor and result.numel() <= SMALL_ELEMENTS:
            self._stand_ins[key] = result.clone()
        return result
