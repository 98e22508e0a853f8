"""A call's arguments and results as tensors and numbers, and the containers and objects that hold them."""

import enum
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn, strided

from ridgeline.inference.graphs.sizes import Size

ATOMS = {type(None), bool, str, bytes, torch.dtype, torch.device, torch.layout, torch.memory_format, type(...)}
PLAIN = (Tensor, nn.Parameter)
MAX_DEPTH = 12
CACHE_DEPTH = 4  # of a KV cache's tensors, whose strides change as it grows
HEAP_TYPE = 1 << 9  # among a type's flags


class Uncapturable(BaseException):
    """Its text finishes "it can't be replayed, because". No model's own handler should catch it."""


def _is_record(kind: type) -> bool:
    """Whether its items and attributes are all of its state."""
    own = [base for base in kind.__mro__ if base not in (object, dict, OrderedDict, list)]
    is_python = all(base.__flags__ & HEAP_TYPE and not vars(base).get("__slots__") for base in own)
    has_room = kind in (dict, list) or "__dict__" in dir(kind)
    return is_python and has_room and not issubclass(kind, nn.Module | Tensor) and "__call__" not in dir(kind)


is_record: Callable[[Any], bool] = cache(_is_record)


def tables_of(record: Any) -> list[Any]:
    """The list or dict that it is, if any, and its attributes."""
    kind = type(record)
    if kind is dict or kind is list:
        return [record]
    return [record, record.__dict__] if isinstance(record, dict | list) else [record.__dict__]


def _values(table: Any) -> Any:
    return table if isinstance(table, list) else dict.values(table)


class Flat:
    """Calls with the same `form` differ only in their tensors' elements and in `numbers`: the sizes and the ints."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.tensors: list[Tensor] = []
        self.numbers: list[int] = []
        self.records: list[Any] = []
        self._form: list[Any] = []
        self._seen: dict[int, int] = {}
        self._visit(arguments, 0)
        self.form = tuple(self._form)

    def _visit(self, values: Any, depth: int) -> None:
        form, seen = self._form, self._seen
        if depth > MAX_DEPTH:
            raise Uncapturable("its arguments are nested too deeply")
        for value in values:
            if (kind := type(value)) in ATOMS:
                form.append(value)
            elif kind is int:
                form.append(int)
                self.numbers.append(value)
            elif id(value) in seen:
                form += id, seen[id(value)]
            elif kind in PLAIN:
                if not value.is_cpu or value.layout is not strided or value.is_nested or value.is_neg():
                    raise Uncapturable("an argument isn't a plain, dense tensor on the CPU")
                seen[id(value)], shape = len(seen), value.shape
                form += value.dtype, len(shape)
                if (
                    depth < CACHE_DEPTH and not value.is_contiguous()
                ):  # that decides what is a view, and results' layout
                    form += tuple, *sorted(range(len(shape)), key=value.stride().__getitem__)
                self.numbers += shape
                self.tensors.append(value)
            elif is_record(kind):
                seen[id(value)] = len(seen)
                self.records.append(value)
                for table in tables_of(value):
                    form += (kind, len(table)) if isinstance(table, list) else (kind, tuple(dict.keys(table)))
                    self._visit(_values(table), depth + 1)
            elif isinstance(value, tuple):
                form += kind, len(value)
                self._visit(value, depth + 1)
            elif kind is float or isinstance(value, type | enum.Enum):
                form += kind, value.hex() if kind is float else value
            else:
                raise Uncapturable(f"it is given a {kind.__name__}, whose state can't be followed")


def _tuple_like(kind: Any, items: list[Any]) -> Any:
    return tuple.__new__(kind, items) if hasattr(kind, "_fields") and hasattr(kind, "_make") else kind(items)


def _blank(kind: Any) -> Any:
    return next(base for base in kind.__mro__ if base in (OrderedDict, dict, list, object)).__new__(kind)


def _fill(table: Any, names: Any, values: list[Any]) -> None:
    """Past any method of the class, which has already had its say."""
    if isinstance(table, list):
        list.__setitem__(table, slice(None), values)
        return
    base: Any = OrderedDict if isinstance(table, OrderedDict) else dict
    for name, value in zip(names, values, strict=True):
        base.__setitem__(table, name, value)


def _names(table: Any) -> tuple[Any, ...]:
    return (
        () if isinstance(table, list) else tuple(OrderedDict.keys(table) if isinstance(table, OrderedDict) else table)
    )


def _contents(table: Any) -> list[Any]:
    return list(table) if isinstance(table, list) else [dict.__getitem__(table, name) for name in _names(table)]


def stand_in(arguments: Any, tensor: Callable[[Tensor], Tensor], number: Callable[[int], Any]) -> tuple[Any, list[Any]]:
    """A copy for the model to work on, and its records. It goes through them in the order that Flat does."""
    copies: dict[int, Any] = {}
    records = []

    def copy(value: Any) -> Any:
        if (kind := type(value)) is int:
            return number(value)
        if id(value) in copies:
            return copies[id(value)]
        if kind in PLAIN:
            return copies.setdefault(id(value), tensor(value))
        if kind not in ATOMS and is_record(kind):
            records.append(new := copies.setdefault(id(value), _blank(kind)))
            for table, source in zip(tables_of(new), tables_of(value), strict=True):
                _fill(
                    table,
                    () if isinstance(source, list) else list(dict.keys(source)),
                    [copy(each) for each in _values(source)],
                )
            return new
        return _tuple_like(kind, [copy(each) for each in value]) if isinstance(value, tuple) else value

    return copy(arguments), records


Maker = Callable[[list[Any], list[Any]], Any]  # from the leaves, and the records: those given and then those made


class Outcome:
    """What a call returned and what it did to its arguments, as a way to do the same with other leaves."""

    def __init__(self, records: list[Any]) -> None:
        self.leaves: list[Any] = []  # tensors and sizes
        self.cached: set[int] = set()  # the ids of those that it left in one of transformers' caches
        self._kinds = list(map(type, records))
        self._places = {id(record): at for at, record in enumerate(records)}
        self._leaf_places: dict[int, int] = {}
        self._before = [[(table, _names(table), _contents(table)) for table in tables_of(each)] for each in records]
        self._changes: list[tuple[int, int, tuple[Any, ...], list[Maker]]] = []
        self._result: Maker = lambda leaves, records: None

    def _changed(self) -> Iterator[tuple[int, int, tuple[Any, ...], list[Any]]]:
        for at, tables in enumerate(self._before):
            for which, (table, names, values) in enumerate(tables):
                if not set(names) <= set(_names(table)):
                    raise Uncapturable("it removes something from one of its arguments")
                if isinstance(table, list):
                    if list(map(id, table)) != list(map(id, values)):
                        yield at, which, (), list(table)
                    continue
                old = dict(zip(names, values, strict=True))
                pairs = zip(_names(table), _contents(table), strict=True)
                if new := {name: value for name, value in pairs if name not in old or old[name] is not value}:
                    yield at, which, tuple(new), list(new.values())

    def record(self, result: Any) -> None:
        for at, which, names, values in self._changed():
            if self._kinds[at].__module__ == "transformers.cache_utils":
                self.cached.update(map(id, values))
            self._changes.append((at, which, names, [self._maker(value, 0) for value in values]))
        self._result = self._maker(result, 0)
        del self._before, self._places, self._leaf_places

    def _maker(self, value: Any, depth: int) -> Maker:
        kind = type(value)
        if depth > MAX_DEPTH:
            raise Uncapturable("its result is nested too deeply")
        if kind is Size or isinstance(value, Tensor):
            if (at := self._leaf_places.setdefault(id(value), len(self.leaves))) == len(self.leaves):
                self.leaves.append(value)
            return lambda leaves, records: leaves[at]
        if kind in ATOMS or kind in (int, float) or isinstance(value, type | enum.Enum):
            return lambda leaves, records: value
        if (place := self._places.get(id(value))) is not None:
            return lambda leaves, records: records[place]
        if isinstance(value, tuple):
            items = [self._maker(each, depth + 1) for each in value]
            return lambda leaves, records: _tuple_like(kind, [make(leaves, records) for make in items])
        if not is_record(kind):
            raise Uncapturable(f"it returns a {kind.__name__}, which can't be made again")
        self._places[id(value)] = len(self._places)
        tables = [(_names(t), [self._maker(each, depth + 1) for each in _contents(t)]) for t in tables_of(value)]

        def make_record(leaves: list[Any], records: list[Any]) -> Any:
            records.append(new := _blank(kind))
            for table, (names, makers) in zip(tables_of(new), tables, strict=True):
                _fill(table, names, [make(leaves, records) for make in makers])
            return new

        return make_record

    def repeat(self, leaves: list[Any], records: list[Any]) -> Any:
        for at, which, names, makers in self._changes:
            _fill(tables_of(records[at])[which], names, [make(leaves, records) for make in makers])
        return self._result(leaves, records)
