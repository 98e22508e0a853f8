"""Reads the user's source for the statement that keeps a tensor, given the line that made it.

Any op on the way would have made another tensor, so only names, views and containers have to be followed.
"""

import ast
import linecache
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ridgeline.records import Frame

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
ADDS = ("append", "appendleft", "extend", "add", "insert", "put", "put_nowait", "setdefault")
COPIES_OUT = ("item", "tolist", "size", "numel", "dim", "shape", "dtype", "device")
DROPS_GRAPH = ("detach", "numpy", "data")
NUMBERS = ("float", "int", "bool", "str", "len", "round", "print", "format")
MAX_DEPTH = 3  # of calls that a tensor is followed into


class Keeper(NamedTuple):
    frame: Frame
    name: str  # of the container or the variable
    is_bounded: bool = False  # a queue, which may only be filling up


class _Scope(NamedTuple):
    file: str
    node: ast.AST

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>" if isinstance(self.node, ast.Lambda) else "<module>")

    def nodes(self) -> list[ast.AST]:
        """Its own, in the order of their lines."""
        found, stack = [], list(ast.iter_child_nodes(self.node))
        while stack:
            if hasattr(node := stack.pop(), "lineno"):
                found.append(node)
            if not isinstance(node, Function):
                stack += ast.iter_child_nodes(node)
        return sorted(found, key=lambda node: (_first(node), not isinstance(node, ast.stmt)))

    def parameters(self) -> list[str]:
        arguments = self.node.args if isinstance(self.node, Function) else None
        names = [each.arg for each in (*arguments.posonlyargs, *arguments.args)] if arguments else []
        return [name for name in names if name not in ("self", "cls")]

    def frame(self, node: ast.AST) -> Frame:
        return Frame(self.file, _first(node), self.name)


def _first(node: ast.AST) -> int:
    return getattr(node, "lineno", 0)


def _covers(node: ast.AST, line: int) -> bool:
    return _first(node) <= line <= (getattr(node, "end_lineno", None) or 0)


def _targets(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Assign):
        return [each for target in node.targets for each in _unpacked(target)]
    return [node.target] if isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr) else []


def _unpacked(target: ast.expr) -> Iterator[ast.expr]:
    if isinstance(target, ast.Tuple | ast.List):
        yield from (each for part in target.elts for each in _unpacked(part))
    else:
        yield target


def _stores(node: ast.AST) -> tuple[ast.expr, list[ast.expr]] | None:
    """The container that it adds to, and what it adds."""
    match node:
        case ast.Call(func=ast.Attribute(value=container, attr=method), args=values) if method in ADDS:
            return container, values
        case ast.AugAssign(target=container, op=ast.Add(), value=ast.List() | ast.Tuple() | ast.ListComp() as value):
            return container, [value]
        case ast.Assign(targets=[container], value=ast.BinOp(right=ast.List() | ast.Tuple() as value)):
            return container, [value]
        case ast.Assign(targets=[ast.Subscript(value=container, slice=key)], value=value):
            return None if isinstance(key, ast.Constant | ast.Slice | ast.Tuple) else (container, [value])
    return None


def _root(container: ast.expr) -> str:
    """history["loss"] -> history"""
    return re.split(r"\[|\.setdefault\(", ast.unparse(container))[0]


class _Flow:
    """The names in one function that lead to the tensor. A call on `line` gives the tensor itself."""

    def __init__(self, names: Sequence[str], line: int | None, needs_graph: bool) -> None:
        self.names, self._line = set(names), line
        self._ends = COPIES_OUT + DROPS_GRAPH if needs_graph else COPIES_OUT

    def holds(self, node: ast.AST | None) -> bool:
        if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in self.names:
            return True
        is_source = self._line is not None and node is not None and _covers(node, self._line)
        match node:
            case ast.Attribute(attr=name) | ast.Call(func=ast.Attribute(attr=name)) if name in self._ends:
                return False
            case ast.Call(func=ast.Name(id=name)) if name in NUMBERS:
                return False
            case ast.Call() | ast.BinOp() | ast.UnaryOp() | ast.Compare() if is_source:
                return True
            case ast.Call(func=ast.Attribute(value=value, attr=name)):
                return self.holds(value) and name not in ("argmax", "max", "sum", "mean", "clone", "norm", "topk")
            case ast.Call(func=ast.Name(id=name), args=values, keywords=named) if (
                name in ("dict", "list", "tuple") or name.istitle()
            ):
                return any(map(self.holds, (*values, *(each.value for each in named))))
            case ast.Attribute(value=value) | ast.Subscript(value=value) | ast.Starred(value=value):
                return self.holds(value)
            case ast.Tuple() | ast.List() | ast.Set() | ast.Dict() | ast.IfExp() | ast.NamedExpr():
                return any(map(self.holds, ast.iter_child_nodes(node)))
            case ast.ListComp() | ast.DictComp() | ast.GeneratorExp():
                return is_source or any(self.holds(each.iter) for each in node.generators)
        return False


class Sources:
    def __init__(self, paths: Mapping[str, str]) -> None:
        self._texts = {name: "".join(linecache.getlines(path)) for name, path in paths.items()}
        self._scopes: list[_Scope] = []
        for name, text in self._texts.items():
            with suppress(SyntaxError, ValueError, RecursionError):  # it was edited as it ran
                nodes = ast.walk(ast.parse(text))
                self._scopes += [_Scope(name, node) for node in nodes if isinstance(node, Function | ast.Module)]

    def _around(self, frame: Frame) -> _Scope | None:
        """The innermost."""
        scopes = [each for each in self._scopes if each.file == frame.file]
        inside = [each for each in scopes if _covers(each.node, frame.line)]
        named = [each for each in (*scopes[:1], *inside) if each.name == frame.function]
        return next(reversed(named or inside or scopes[:1]), None)

    def container(self, frames: Sequence[Frame], *, needs_graph: bool) -> Keeper | None:
        """From the line that made it, outwards for as long as it is returned."""
        for frame in reversed(frames):
            if scope := self._around(frame):
                flow = _Flow((), frame.line, needs_graph)
                if found := next(self._follow(scope, flow, frame.loop, needs_graph), None):
                    return found
        # A library hands it to a hook or a callback. That is a guess only if there are several.
        functions = (scope for scope in self._scopes if scope.parameters())
        flows = (
            self._follow(each, _Flow(each.parameters(), None, needs_graph), None, needs_graph) for each in functions
        )
        candidates = {keeper for flow in flows for keeper in flow}
        return candidates.pop() if len(candidates) == 1 else None

    def _follow(
        self, scope: _Scope, flow: _Flow, loop: int | None, needs_graph: bool, depth: int = 0
    ) -> Iterator[Keeper]:
        nodes = scope.nodes()
        # A container that is made afresh in each turn of the loop, or in each call, only passes it on.
        turn = next((n for n in nodes if isinstance(n, ast.For | ast.While) and n.lineno == loop), None)
        passing = nodes if loop is None and isinstance(scope.node, Function) else list(ast.walk(turn)) if turn else []
        made = (n for n in passing if isinstance(n, ast.Assign) and isinstance(n.value, ast.List | ast.Dict))
        fresh = {target.id for node in made for target in _targets(node) if isinstance(target, ast.Name)}
        doubtful = []
        for node in nodes:
            if (stored := _stores(node)) and any(map(flow.holds, stored[1])):
                keeper = Keeper(scope.frame(node), ast.unparse(stored[0]), self._is_bounded(scope, stored[0]))
                flow.names.add(_root(stored[0]))
                if _root(stored[0]) in fresh:
                    doubtful += [keeper] if turn else []  # it may be emptied only now and then
                else:
                    yield keeper
            elif (targets := _targets(node)) and flow.holds(getattr(node, "value", None)):
                flow.names.update(map(_root, targets))
            elif isinstance(node, ast.For) and flow.holds(node.iter):
                flow.names.update(map(_root, _unpacked(node.target)))
            elif isinstance(node, ast.Call) and depth < MAX_DEPTH:
                for callee, names in self._callees(node, flow):
                    yield from self._follow(callee, _Flow(names, None, needs_graph), None, needs_graph, depth + 1)
        yield from doubtful

    def _callees(self, call: ast.Call, flow: _Flow) -> Iterator[tuple[_Scope, list[str]]]:
        name = getattr(call.func, "attr", getattr(call.func, "id", None))
        for callee in (scope for scope in self._scopes if scope.name == name):
            given = [*zip(callee.parameters(), call.args, strict=False), *((k.arg, k.value) for k in call.keywords)]
            if names := [parameter for parameter, value in given if parameter and flow.holds(value)]:
                extra = getattr(getattr(callee.node, "args", None), "kwarg", None)
                yield callee, [*names, extra.arg] if extra else names

    def _is_bounded(self, scope: _Scope, container: ast.expr) -> bool:
        name = re.escape(_root(container))
        signs = rf"(?<![\w.]){name}(\s*(:[^=\n]*)?=.*\bmaxlen\b|\.popleft\(|\.pop\(0\)|\s*=\s*{name}\[-)|del {name}\["
        return bool(re.search(signs, self._texts[scope.file]))

    def variable(self, frames: Sequence[Frame]) -> Keeper | None:
        """The statement among these that feeds a variable back into itself, as `total += loss` does."""
        assigned = []
        for frame in reversed(frames):
            scope = self._around(frame)
            for node in (each for each in (scope.nodes() if scope else ()) if _covers(each, frame.line)):
                value = getattr(node, "value", None)
                read = {ast.unparse(each) for each in ast.walk(value)} if isinstance(value, ast.AST) else set()
                for name in map(ast.unparse, _targets(node)):
                    if isinstance(node, ast.AugAssign) or name in read:
                        assigned.append(Keeper(frame, name))
        # Within a model, `x = layer(x)` only passes it on.
        lasting = [each for each in assigned if each.frame.function != "forward" or "." in each.name]
        return next(iter(lasting or assigned), None)
