"""Sizes that may differ at the next call.

One acts as the int that it is now. Arithmetic keeps its formula, and anything that looks at its value adds a
condition, under which the same branches would be taken again. torch's own symbolic sizes do that through SymPy and
fake tensors, which takes many seconds for a language model.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

Terms = dict[tuple[str, ...], int]  # a polynomial: each product of names, with its coefficient
Conditions = dict[str, None]  # as Python, in the order in which they arose


class Size(torch.SymInt):
    """A SymInt, because torch's argument parser lets those through to a tracer without asking for their value."""

    def __init__(self, terms: Terms, now: int, conditions: Conditions) -> None:
        self.terms, self.now, self.conditions = terms, now, conditions
        products = (
            "*".join([*([str(times)] if times != 1 or not names else []), *names]) for names, times in terms.items()
        )
        self.formula = "+".join(sorted(products))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A model that asks whether it is an int must get the usual answer."""
        return int

    def _with(self, terms: Terms, now: int) -> "Dim":
        terms = {names: times for names, times in terms.items() if times}
        return Size(terms, now, self.conditions) if any(terms) else now

    def named(self, formula: str, now: int) -> "Size":
        """For what is no polynomial."""
        return Size({(formula,): 1}, now, self.conditions)

    def plus(self, other: "Dim") -> "Dim":
        terms = dict(self.terms)
        for names, times in _terms(other).items():
            terms[names] = terms.get(names, 0) + times
        return self._with(terms, self.now + now(other))

    def times(self, other: "Dim") -> "Dim":
        if type(other) is int and other == 1:
            return self
        terms: Terms = {}
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                names = tuple(sorted(left + right))
                terms[names] = terms.get(names, 0) + a * b
        return self._with(terms, self.now * now(other))

    def quotient(self, a: "Dim", b: "Dim") -> "Dim":
        if type(b) is Size and b == 0:
            raise ZeroDivisionError("integer division or modulo by zero")
        value = now(a) // now(b)
        if len(divisor := _terms(b)) == 1:
            [(factors, by)], terms = divisor.items(), _terms(a).items()
            if all(times % by == 0 and Counter(factors) <= Counter(names) for names, times in terms):
                divided = {tuple((Counter(names) - Counter(factors)).elements()): times // by for names, times in terms}
                return self._with(divided, value)
        return 1 if is_same(a, b) else self.named(f"(({formula(a)})//({formula(b)}))", value)

    def compare(self, sign: str, opposite: str, holds: bool, other: "Dim") -> bool:
        if not is_same(self, other):
            self.conditions[f"{self.formula} {sign if holds else opposite} {formula(other)}"] = None
        return holds

    def __index__(self) -> int:
        self.compare("==", "!=", True, self.now)
        return self.now

    __int__ = __index__

    def __array__(self, *_: Any, **__: Any) -> Any:
        return np.array(int(self))

    def __getattr__(self, name: str) -> Any:
        if name == "node":  # which torch's C++ asks for, where it passes no tracer
            raise TypeError("a size is used out of torch's sight, as in torch.LongTensor([n]). Use torch.tensor")
        return getattr(int(self), name) if hasattr(int, name) else object.__getattribute__(self, name)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self.times(-1)

    def __abs__(self) -> Any:
        return self if self >= 0 else -self


Dim = Any  # an int or a Size, which mypy can't take for an int
Shape = tuple[Dim, ...]


# Each takes a size that is one of the operands, and then both in order. Other operators fix the size's value.
EXACT: dict[str, Callable[[Size, Dim, Dim], Any]] = {
    "add": lambda size, a, b: size.plus(b if a is size else a),
    "mul": lambda size, a, b: size.times(b if a is size else a),
    "sub": lambda size, a, b: a + -b,
    "floordiv": Size.quotient,
    "mod": lambda size, a, b: a - size.quotient(a, b) * b,
    "eq": lambda size, a, b: size.compare("==", "!=", size.now == now(b), b),
    "ne": lambda size, a, b: size.compare("!=", "==", size.now != now(b), b),
    "lt": lambda size, a, b: size.compare("<", ">=", size.now < now(b), b),
    "le": lambda size, a, b: size.compare("<=", ">", size.now <= now(b), b),
    "gt": lambda size, a, b: size.compare(">", "<=", size.now > now(b), b),
    "ge": lambda size, a, b: size.compare(">=", "<", size.now >= now(b), b),
}
REFLECTED = ("add", "mul", "sub", "floordiv", "mod", "truediv", "pow", "and", "or", "xor", "lshift", "rshift")


def _binary(name: str, *, is_reflected: bool) -> Callable[[Size, Any], Any]:
    exact, plain = EXACT.get(name), getattr(operator, f"__{name}__")

    def method(size: Size, other: Any) -> Any:
        if exact and type(other) in (int, bool, Size):
            return exact(size, +other, size) if is_reflected else exact(size, size, +other)
        if isinstance(other, torch.Tensor) or not hasattr(other, "__float__"):
            return NotImplemented
        other = int(other) if type(other) is Size else other
        return plain(other, int(size)) if is_reflected else plain(int(size), other)

    return method


def _of_its_value(name: str) -> Callable[..., Any]:
    return lambda size, *more: getattr(int(size), f"__{name}__")(*more)


_METHODS: dict[str, Callable[..., Any]] = {
    **{name: _binary(name, is_reflected=False) for name in (*EXACT, *REFLECTED)},
    **{f"r{name}": _binary(name, is_reflected=True) for name in REFLECTED},
    **{name: _of_its_value(name) for name in ("float", "hash", "repr", "str", "format", "divmod", "round", "invert")},
    **dict.fromkeys(("pos", "trunc", "floor", "ceil", "sym_int", "copy", "deepcopy"), lambda size, *_: size),
    "sym_max": lambda a, b: max(a, b),
    "sym_min": lambda a, b: min(a, b),
    "sym_float": _of_its_value("float"),
}
for _name, _method in _METHODS.items():
    setattr(Size, f"__{_name}__", _method)


def _terms(size: Dim) -> Terms:
    return size.terms if type(size) is Size else {(): size}


def now(size: Dim) -> Any:
    """Without a condition, so only for choices that are right at any size."""
    return size.now if type(size) is Size else size


def formula(size: Dim) -> str:
    return size.formula if type(size) is Size else str(size)


def is_same(a: Dim, b: Dim) -> bool:
    """At every call, and not just at this one."""
    return (a.formula if type(a) is Size else a) == (b.formula if type(b) is Size else b)


def same_shape(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    return len(a) == len(b) and all(map(is_same, a, b))


def equal(a: Dim, b: Dim) -> Dim:
    """The simpler of two that have to be equal."""
    if a != b:
        raise NotImplementedError("sizes differ")
    return b if (len(formula(b)) < len(formula(a)) and type(a) is Size) or type(b) is int else a


def product(sizes: Iterable[Dim]) -> Dim:
    return reduce(operator.mul, sizes, 1)


def settled(shape: Iterable[Dim]) -> Shape:
    """With 0 and 1 as ints, since they broadcast and lay out differently."""
    return tuple(size if type(size) is not Size or size > 1 else int(size) for size in shape)
