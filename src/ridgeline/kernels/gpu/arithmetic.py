"""The sums in a launch comment: Python's arithmetic on numbers, and nothing else of Python."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

from ridgeline import units
from ridgeline.errors import InputError

ERRORS = (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError)
MAX_BITS = 64  # without a limit, a few lines of squaring would never finish
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cdiv": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
    "dim3": lambda *sizes: sizes,
}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: lambda a, b: a // b if isinstance(a + b, int) else a / b,  # as in C
    ast.Mod: operator.mod,
    ast.Pow: lambda a, b: float(a) ** b,
}


def evaluate(text: str, values: Mapping[str, Any]) -> Any:
    """Raises InputError for an unknown name, and one of ERRORS for anything else."""
    return value_of(ast.parse(text.strip(), mode="eval").body, values)


def value_of(node: ast.expr, values: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=int() | float() | None as value):
            return value
        case ast.Name(id=name):
            if name not in values:
                raise InputError(f"{name} is unknown here. The sizes are {units.listing(list(values), most=20)}.")
            return values[name]
        case ast.Tuple(elts=items):
            return _flat(tuple(value_of(item, values) for item in items))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -value_of(operand, values)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
            return _number(OPERATORS[type(op)](_number(value_of(left, values)), _number(value_of(right, values))))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in FUNCTIONS:
            return FUNCTIONS[name](*(_number(value_of(arg, values)) for arg in args))
    raise ValueError


def _number(value: object) -> float:
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() <= MAX_BITS):
        return value
    raise ValueError


def _flat(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Tuples go two deep, for a launch's grid and block."""
    if any(isinstance(part, tuple) for item in items if isinstance(item, tuple) for part in item):
        raise ValueError
    return items
