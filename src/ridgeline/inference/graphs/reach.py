"""Finds all that a model's forward could read besides its arguments' values.

It goes through the modules' attributes, and through the user's own code: its globals, closures and defaults, and any
attribute or method whose name that code mentions. Libraries' code is trusted to read only what it is given.
"""

import dis
import inspect
import logging
import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from ridgeline.capture.internals import module_tables
from ridgeline.inference.graphs.structures import ATOMS, Uncapturable, is_record
from ridgeline.inference.packed_weight import PackedWeight

MAX_DEPTH, MAX_ITEMS = 6, 1000  # from a module or a function. Of a larger container, only the length is watched
INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
KNOWN = ("torch", "transformers", "ridgeline", "numpy")
# What these give or do isn't a matter of tensors, and would be lost in a replay.
OUTSIDE = {"random", "_random", "time", "datetime", "os", "posix", "secrets", "uuid", "itertools.count", "numpy.random"}
SPEAKS = {"print", "open", "input", "breakpoint", "stdout", "stderr"}
UNREAD = {"generation_config", *module_tables.UNUSED_BY_FORWARD}
CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
UNCALLED = {*CONSTRUCTORS, "__repr__", "__str__", "__del__", "__setstate__", "__getstate__", "__init_subclass__"}
MISSING = object()


class Probe(NamedTuple):
    """A value that isn't kept in a container."""

    read: Callable[[], Any]
    value: Any
    write: Callable[[Any], Any] | None


@cache
def is_library(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    package = module.partition(".")[0]
    return package in KNOWN or package in sys.stdlib_module_names or file.startswith(INSTALLED) or "-packages" in file


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _home(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    if inspect.isroutine(value) and (owner := getattr(value, "__self__", None)) is not None:
        return _home(owner)
    kind = value if isinstance(value, type) or inspect.isroutine(value) else type(value)
    return f"{getattr(kind, '__module__', None)}.{getattr(kind, '__name__', None)}"


def _is_outside(value: Any) -> bool:
    return any(f"{_home(value)}.".startswith(f"{name}.") for name in OUTSIDE) or inspect.isgenerator(value)


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


class Reach:
    def __init__(self) -> None:
        self.tables: list[Any] = []
        self.large: list[Any] = []
        self.classes: list[type] = []  # the user's
        self.probes: list[Probe] = []
        self.arrays: list[tuple[Any, bytes]] = []
        # A tensor is known by where it is kept, so that one which the model drops is freed at once.
        self.slots: dict[int, tuple[Any, Any]] = {}
        self.asks_for_types = False  # with `type`, which would tell a symbolic size from an int
        self._loose: list[Any] = []  # kept in several places, or in a list: it must stay itself
        self._seen: dict[Any, Any] = {}
        self._names: set[str] = set()
        self._holders: list[Any] = []  # of which only the named attributes matter

    def explore(self, root: nn.Module, argument_classes: Iterable[type]) -> None:
        try:
            self._module(root, "")
            for kind in argument_classes:
                self._class(kind)
            while asked := [
                (h, name) for h in self._holders for name in self._names if (id(h), name) not in self._seen
            ]:
                for holder, name in asked:
                    self._seen[id(holder), name] = None
                    self._attribute(holder, name)
        finally:
            self._seen, self._holders = {}, []

    def _is_new(self, value: Any) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value
        return is_new

    def _probe(self, read: Callable[[], Any], write: Callable[[Any], Any] | None = None) -> None:
        self.probes.append(Probe(read, value := read(), write))
        self._visit(value, 1)

    def _table(self, table: Any) -> None:
        self.tables.append(table)
        if not isinstance(table, dict):
            self._loose += table
            return
        for key, value in table.items():
            if isinstance(value, Tensor) and self.slots.setdefault(id(value), slot := (table, key)) is not slot:
                self._loose.append(value)

    def _module(self, module: nn.Module, path: str) -> None:
        if not self._is_new(module):
            return
        hooks = module_tables.forward_hooks_of(module) if path else []  # the root's run outside its forward
        children = module_tables.children_of(module)
        for table in vars(module), children, *hooks:
            self._table(table)
        homes = (_home(getattr(hook, "func", hook)) for each in hooks for hook in each.values())
        if not all(home.startswith("transformers.") for home in homes):
            raise Uncapturable(f"{path} has a hook, which must see each call")
        for name, value in vars(module).items():
            if name not in UNREAD and value is not children:
                self._visit(value, 1)
        self._class(type(module))
        for name, child in children.items():
            if child is not None:
                self._module(child, f"{path}.{name}".lstrip("."))

    def _class(self, kind: type) -> None:
        for base in filter(self._is_new, kind.__mro__):
            if is_library(base.__module__):
                if "forward" in vars(base):
                    self.probes.append(Probe(partial(vars(base).get, "forward"), vars(base)["forward"], None))
                continue
            self.classes.append(base)
            self._holders.append(base)
            # Python calls the special methods, and a library those that override its own.
            others = [each for each in kind.__mro__ if is_library(each.__module__) and each not in nn.Module.__mro__]
            for name, value in list(vars(base).items()):
                is_called = name == "forward" or _is_special(name) or any(name in vars(each) for each in others)
                if is_called and name not in UNCALLED and (callable(value) or isinstance(value, property)):
                    self._member(value)

    def _member(self, value: Any) -> None:
        self._visit(value.fget if isinstance(value, property) else getattr(value, "__func__", value), 1)

    def _attribute(self, holder: Any, name: str) -> None:
        if _is_special(name):
            return
        if isinstance(holder, type):
            self._member(vars(holder).get(name))
        elif isinstance(holder, dict):  # a tensor's attributes, or a Python module's
            if name in holder:
                self._probe(partial(holder.get, name, MISSING), partial(holder.__setitem__, name))
        elif isinstance(holder, threading.local) or inspect.ismemberdescriptor(getattr(type(holder), name, None)):
            self._probe(partial(getattr, holder, name, MISSING), partial(object.__setattr__, holder, name))

    def _visit(self, value: Any, depth: int) -> None:
        kind = type(value)
        if kind in ATOMS or kind in (int, float) or value is MISSING or depth > MAX_DEPTH:
            return
        if isinstance(value, nn.Module):
            self._module(value, kind.__name__)
        elif isinstance(value, type):
            self._class(value)
        elif self._is_new(value):
            for part in self._parts(value):
                self._visit(part, depth + 1)

    def _parts(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if isinstance(value, Tensor):
            self.slots.setdefault(id(value), ([value], 0))
            if isinstance(value, PackedWeight):
                yield vars(value)
            elif vars(value):
                self._holders.append(vars(value))
        elif kind is FunctionType:
            self._function(value)
        elif _is_outside(value):
            raise Uncapturable(f"it uses {_home(value)}, which may give something else each time")
        elif kind is MethodType:
            yield from (value.__func__, value.__self__)
        elif kind is partial:
            yield from (value.func, *value.args, *value.keywords.values())
        elif kind is ContextVar:
            self._probe(partial(value.get, MISSING))
        elif kind is np.ndarray:
            self.arrays += [(value, value.tobytes())] if value.size <= MAX_ITEMS else []
        elif isinstance(value, ModuleType):
            self._holders += [] if is_library(value.__name__) else [vars(value)]
        elif not kind.__module__.startswith("ridgeline.") or isinstance(value, dict):  # our forwards keep only caches
            yield from self._contents(value)

    def _contents(self, value: Any) -> Iterator[Any]:
        kind, is_users = type(value), not is_library(type(value).__module__)
        if isinstance(value, dict | list | deque | set | tuple):
            if len(value) > MAX_ITEMS:
                self.large.append(value)
            else:
                if not isinstance(value, tuple):
                    self._table(value)
                yield from list(dict.values(value) if isinstance(value, dict) else value)
        if is_users:
            self._class(kind)
        if isinstance(value, threading.local) or (is_users and hasattr(kind, "__slots__")):
            self._holders.append(value)
        is_plain = is_users or kind is SimpleNamespace or (is_record(kind) and not isinstance(value, dict))
        if is_plain and hasattr(value, "__dict__") and not isinstance(value, threading.local | logging.Logger):
            yield vars(value)

    def _function(self, function: FunctionType) -> None:
        self._visit(vars(function).get("__wrapped__"), 1)
        if is_library((scope := function.__globals__).get("__name__") or ""):
            return
        steps = list(_instructions(function.__code__))
        names = {step.argval for step in steps if step.opcode in dis.hasname}
        globals_ = {step.argval for step in steps if step.opname.endswith("_GLOBAL")}
        imports = {step.argval for step in steps if step.opname == "IMPORT_NAME"}
        if spoken := SPEAKS & (globals_ | (names & {"stdout", "stderr"})):
            raise Uncapturable(f"{function.__qualname__} uses {min(spoken)}")
        self._names |= names | {
            step.argval for step in steps if step.opname == "LOAD_CONST" and type(step.argval) is str
        }
        self.asks_for_types |= "type" in globals_
        first = len(self.probes)
        for name in globals_ & scope.keys():
            self._probe(partial(scope.get, name, MISSING), partial(scope.__setitem__, name))
        for cell in function.__closure__ or ():
            self._probe(partial(_contents_of, cell), partial(setattr, cell, "cell_contents"))
        for value in function.__defaults__, function.__kwdefaults__, *map(sys.modules.get, imports):
            self._visit(value, 1)
        for _, value, _ in self.probes[first:]:
            if isinstance(value, logging.Logger) and names & {"info", "debug"}:
                raise Uncapturable(f"{function.__qualname__} writes to a log")
            if value is np and "random" in names:
                self._visit(np.random, 1)
            if isinstance(value, type) and not issubclass(value, nn.Module):  # it may be made here
                for name in CONSTRUCTORS:
                    self._member(getattr(value, name, None))


def _contents_of(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING
