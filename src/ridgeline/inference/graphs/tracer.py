"""Runs a forward for real, and writes down what it computes."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ridgeline.inference import backends
from ridgeline.inference.graphs import rules  # noqa: F401
from ridgeline.inference.graphs.aliases import Alias
from ridgeline.inference.graphs.calls import Call, Layout, leaves, mapped
from ridgeline.inference.graphs.functions import (
    FACTS,
    IN_PLACE,
    MAY_WRAP,
    QUESTIONS,
    READS_DATA,
    RESHAPES_IN_PLACE,
    SIZES,
    check_repeatable,
    opened_copy,
)
from ridgeline.inference.graphs.nodes import BOOL, FLOAT, HALVES, NATIVE_DTYPES, Graph, Node, apply
from ridgeline.inference.graphs.rules.elements import CASTS
from ridgeline.inference.graphs.rules.layers import TAKE_PACKED
from ridgeline.inference.graphs.rules.registry import FACTORIES, RULES
from ridgeline.inference.graphs.sizes import Dim, Size, now
from ridgeline.inference.graphs.structures import ATOMS, PLAIN, Uncapturable
from ridgeline.inference.packed_weight import PackedWeight


class _Current(threading.local):
    tracer: "Tracer | None" = None


CURRENT = _Current()


def _memory(t: Tensor) -> int:
    return 0 if isinstance(t, PackedWeight) else t.untyped_storage().data_ptr()


class Tracer(TorchFunctionMode):
    """If `rigid`, an op without a rule fixes the sizes that it is given. Otherwise its result's are guessed."""

    def __init__(self, known: dict[int, Tensor], *, rigid: bool) -> None:
        super().__init__()
        self.graph, self.inputs = Graph(), list[Tensor]()
        self.halves = {t.dtype for t in known.values()}.intersection(HALVES)
        self.has_raised = False
        self._known, self._rigid = known, rigid
        self._made: dict[int, tuple[weakref.ref[Tensor], Alias]] = {}
        self._outside: dict[int, Alias] = {}

    def given(self, t: Tensor, shape: list[Dim]) -> Tensor:
        if id(t) in self._known:
            raise Uncapturable("one of its own tensors is an argument")
        self._outside[id(t)] = Alias.fresh(
            self.graph.add("input", (), shape, t.dtype, len(self.inputs)), is_outside=True
        )
        self.inputs.append(t)
        return t

    def forget(self) -> None:
        """The nodes are in circles, which would hold the model's tensors until the next collection."""
        for each in *vars(self.graph).values(), self._made, self._outside, self._known, self.inputs:
            each.clear()

    def is_outside(self, t: Tensor) -> bool:
        return id(t) in self._outside or id(t) in self._known

    def _alias(self, t: Tensor) -> Alias:
        if id(t) in self._made:
            return self._made[id(t)][1]
        if id(t) not in self._outside:
            if id(t) not in self._known:
                raise Uncapturable("it uses a tensor that was made out of torch's sight, as from NumPy or an extension")
            if not isinstance(t, PackedWeight):
                _check_plain(t)
            self._outside[id(t)] = Alias.fresh(self.graph.hold(t), is_outside=True)
        return self._outside[id(t)]

    def node_of(self, t: Any) -> Any:
        return self._alias(t).node if isinstance(t, Tensor) else t.item() if isinstance(t, np.generic) else t

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._answer(func, args, kwargs or {})
        except Exception:
            self.has_raised = True  # if the model catches that, nothing says at which sizes it would come again
            raise

    def _answer(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        full_name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        name = full_name.partition(".")[0].strip("_")
        if (name in FACTS or name.startswith("is_")) and name not in READS_DATA:
            return func(*args, **kwargs)
        if name in SIZES:
            return SIZES[name](self.node_of(args[0]).shape, *args[1:], **kwargs)
        if opened := opened_copy(func):
            with self:
                return opened(*args, **kwargs)
        if name in QUESTIONS:
            with self:
                return bool(QUESTIONS[name](*args, **kwargs))
        if name in ("bool", "item") and full_name != "bool":
            return self._branch(args[0], func(*args), name)
        writes = name in IN_PLACE or name == "setitem" or (full_name.endswith("_") and not full_name.endswith("__"))
        return self._record(func, "and" if full_name == "__rand__" else IN_PLACE.get(name, name), args, kwargs, writes)

    def _record(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], writes: bool) -> Any:
        check_repeatable(func, name, args, kwargs)
        nodes = mapped(self.node_of, (args, kwargs))
        tensors = [each for each in leaves((args, kwargs)) if isinstance(each, Tensor)]
        layouts, changes_values = [Layout.of(t) for t in tensors], writes and name not in RESHAPES_IN_PLACE
        if writes and (self._alias(args[0]).memory.is_outside if changes_values else self.is_outside(args[0])):
            raise Uncapturable("it writes to an argument, a parameter or a buffer")
        result = self._compute(func, *mapped(now, (args, kwargs)))
        results = leaves(args[0] if writes else result)
        if not tensors and all(each is None for each in results):  # a switch, as no_grad's
            return result
        if not all(isinstance(each, Tensor) for each in results):
            raise Uncapturable(f"its Python reads a tensor, through {name}")
        if len(results) == 1 and self.is_outside(results[0]):
            return result
        for each in results:
            if not self.is_outside(each):
                _check_plain(each)
        rule, made = self._by_rule(func, name, nodes, tensors, results)
        made = made or self._in_torch(func, name, nodes, layouts, results, writes)
        for at, (t, node) in enumerate(zip(results, made, strict=True)):
            if changes_values:
                self._alias(t).write(node)
            elif not self.is_outside(t):
                source = next((each for each in tensors if _memory(t) and _memory(each) == _memory(t)), None)
                further = partial(_again, rule, nodes, at) if rule and args and source is args[0] else None
                alias = Alias.fresh(node) if source is None else self._alias(source).view(node, further)
                self._made[id(t)] = weakref.ref(t, partial(self._made.pop, id(t))), alias
        return result

    @staticmethod
    def _compute(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """torch would unpack a packed weight, and is slow with 16-bit ones."""
        found = None
        if func is F.linear and len(args) == 3:
            found = backends.narrow_linear(*args, transposed=False)
        elif func is torch.addmm and len(args) == 3 and not kwargs:
            found = backends.narrow_linear(args[1], args[2], args[0], transposed=True)
        return func(*args, **kwargs) if found is None else found

    def _branch(self, t: Tensor, value: Any, name: str) -> bool:
        if (node := self.node_of(t)).dtype not in NATIVE_DTYPES or type(value) is not bool:
            raise Uncapturable(f"its Python reads a tensor, through {name}")
        self.graph.effects.append(node.to(BOOL).then("branch", (), value))
        return value

    def _by_rule(
        self, func: Any, name: str, nodes: Any, tensors: list[Tensor], results: list[Tensor]
    ) -> tuple[Any, list[Node]]:
        """The rule and its nodes, if there is one that takes this call."""
        args, kwargs = nodes
        is_literal = all(type(each) in (*ATOMS, int, float) for each in leaves(nodes)) if not tensors else False
        if is_literal and name in ("tensor", "as_tensor") and results[0].ndim:
            return None, [self.graph.hold(results[0].clone())]
        rule = ("Tensor" in getattr(func, "__qualname__", "") and RULES.get(f"Tensor.{name}")) or RULES.get(name)
        packed = [self.node_of(t) for t in tensors if isinstance(t, PackedWeight)]
        takes_them = not packed or (name in TAKE_PACKED and packed == list(args[TAKE_PACKED[name] :][:1]))
        are_native = (t.dtype in NATIVE_DTYPES and (t.numel() or name in ("cat", "getitem")) for t in tensors + results)
        if rule and takes_them and all(are_native):
            with suppress(NotImplementedError, TypeError, IndexError):
                made = leaves(rule(*([self.graph] if name in FACTORIES else []), *args, **kwargs))
                if [tuple(map(now, node.shape)) for node in made] == [t.shape for t in results]:
                    return rule, [self._as(node, t.dtype, name) for node, t in zip(made, results, strict=True)]
        return None, []

    def _as(self, node: Node, dtype: torch.dtype, name: str) -> Node:
        """A 16-bit model's activations stay float32. Anywhere else, rounding to 16 bits is what the author wanted."""
        if dtype is torch.int32 and name in MAY_WRAP and node.dtype is not BOOL:
            return apply("AND", node.to(dtype) + 2**31, 2**32 - 1) - 2**31
        node = node.to(dtype)
        if dtype in HALVES and dtype not in self.halves and name in CASTS.split():
            return node.then("map", node.shape, "ROUND_BF16" if dtype is torch.bfloat16 else "ROUND_FP16", dtype=FLOAT)
        return node

    def _in_torch(
        self, func: Any, name: str, nodes: Any, layouts: list[Layout], results: list[Tensor], writes: bool
    ) -> list[Node]:
        given = leaves(nodes)
        if odd := [each for each in given if type(each) not in (*ATOMS, int, float, complex, Size, Node)]:
            raise Uncapturable(f"it gives {name} a {type(odd[0]).__name__}")
        inputs = [each for each in given if type(each) is Node]
        sizes = [size for node in inputs for size in node.shape] + [each for each in given if type(each) is Size]
        if self._rigid:
            sizes = [int(size) for size in sizes]
        call = Call(name, func, nodes, layouts, writes)
        node = self.graph.add("torch", inputs, (), FLOAT, call)
        for at, t in enumerate(results):
            like = next((each.shape for each in inputs if each.ndim == t.ndim and not self._rigid), ())
            call.results.append(
                node.then("result", list(_guessed(t.shape, like, sizes)), at, Layout.of(t).order, dtype=t.dtype)
            )
        self.graph.effects.append(node)
        return call.results


def _again(rule: Any, nodes: Any, at: int, source: Node) -> Node:
    """The same view, of another value."""
    (_, *args), kwargs = nodes
    view: Node = leaves(rule(source, *args, **kwargs))[at]
    return view


def _guessed(shape: torch.Size, like: tuple[Dim, ...], sizes: list[Dim]) -> Iterator[Dim]:
    """Each replay checks the guess."""
    for axis, size in enumerate(shape):
        yield next((each for each in (*like[axis : axis + 1], *sizes) if now(each) == size), size)


def _check_plain(t: Tensor) -> None:
    if type(t) not in PLAIN or not t.is_cpu or t.layout is not torch.strided or t.is_nested or t.is_quantized:
        raise Uncapturable("it uses a tensor that isn't a plain, dense one on the CPU")
    if t.is_neg() or t.is_conj() or t.grad_fn is not None:
        raise Uncapturable("it records gradients" if t.grad_fn else "it uses a lazily negated tensor")
