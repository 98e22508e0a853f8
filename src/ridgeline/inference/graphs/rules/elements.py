"""Arithmetic on elements, conversions, and new tensors."""

from functools import partial
from typing import Any

from ridgeline.inference.graphs import patterns
from ridgeline.inference.graphs.nodes import BOOL, FLOAT, Graph, Node, apply
from ridgeline.inference.graphs.rules.registry import listed, only_if, rule
from ridgeline.inference.graphs.sizes import Size

CASTS = "to type type_as float half bfloat16 long int bool"


@rule(f"{CASTS} contiguous clone detach data cpu positive pos")
def unchanged(x: Node, *_: Any, **__: Any) -> Node:
    return x


for _name in ("abs", "sqrt", "exp", "log", "sin", "cos", "tanh", "erf", "floor", "sigmoid", "silu"):
    rule(_name)(partial(apply, _name.upper()))
for _names, _instruction in {
    "div divide truediv true_divide": "DIV",
    "minimum": "MINIMUM",
    "maximum": "MAXIMUM",
    "eq": "EQ",
    "lt less": "LT",
    "le less_equal": "LE",
    "and bitwise_and": "AND",
    "or ror bitwise_or": "OR",
    "xor rxor bitwise_xor": "XOR",
    "floordiv floor_divide": "FLOOR_DIVIDE",
}.items():
    rule(_names)(partial(apply, _instruction))

rule("gt greater")(lambda a, b: apply("LT", b, a))
rule("ge greater_equal")(lambda a, b: apply("LE", b, a))
rule("ne not_equal")(lambda a, b: ~apply("EQ", a, b))
rule("isnan")(lambda x: ~apply("EQ", x, x))
rule("isinf")(lambda x: apply("EQ", apply("ABS", x.to(FLOAT)), float("inf")))
rule("isfinite")(lambda x: apply("LT", apply("ABS", x.to(FLOAT)), float("inf")))
rule("invert bitwise_not")(lambda x: ~x)
rule("logical_not")(lambda x: ~x.to(BOOL))
rule("logical_and")(lambda a, b: apply("AND", a.to(BOOL), b.to(BOOL)))
rule("logical_or")(lambda a, b: apply("OR", a.to(BOOL), b.to(BOOL)))
rule("mod remainder")(lambda a, b: a - apply("FLOOR_DIVIDE", a, b) * b)
rule("neg negative")(lambda x: x * -1)
rule("rsub")(lambda a, b: apply("SUB", b, a))
rule("rtruediv rdiv")(lambda a, b: apply("DIV", b, a))
rule("reciprocal")(lambda x: apply("DIV", 1, x))
rule("rsqrt")(lambda x: apply("DIV", 1, apply("SQRT", x)))
rule("square")(lambda x: x * x)
rule("gelu")(lambda x, approximate="none": apply("GELU_TANH" if approximate == "tanh" else "GELU", x))
rule("masked_fill")(lambda x, mask, value: apply("WHERE", mask, x.graph.scalar(value).to(x.dtype), x))
rule("where")(lambda condition, input, other: apply("WHERE", condition, input, other))
rule("Tensor.where")(lambda x, condition, other: apply("WHERE", condition, x, other))
rule("addcmul")(lambda x, a, b, value=1: x + a * b * value)


@rule("mul rmul multiply")
def multiply(a: Any, other: Any) -> Node:
    return patterns.rms_norm(apply("MUL", a, other))


@rule("add radd")
def add(a: Any, other: Any, *, alpha: Any = 1) -> Node:
    return patterns.rotary(apply("ADD", a, other if alpha == 1 else other * alpha))


@rule("sub subtract")
def subtract(a: Any, other: Any, *, alpha: Any = 1) -> Node:
    return apply("SUB", a, other if alpha == 1 else other * alpha)


@rule("pow")
def power(x: Any, exponent: Any) -> Node:
    if type(exponent) in (int, float) and exponent in (2, 3):
        return x * x if exponent == 2 else x * x * x  # type: ignore[no-any-return]
    if type(exponent) is float and abs(exponent) == 0.5:
        return apply("SQRT", x) if exponent > 0 else apply("DIV", 1, apply("SQRT", x))
    only_if(any(type(each) is float or (type(each) is Node and each.is_float) for each in (x, exponent)))
    return apply("POW", x, exponent)


@rule("clamp clip")
def clamp(x: Node, min: Any = None, max: Any = None) -> Node:
    x = x if min is None else apply("MAXIMUM", x, min)
    return x if max is None else apply("MINIMUM", x, max)


rule("rpow")(lambda a, b: power(b, a))
rule("relu")(lambda x: clamp(x, 0))
rule("relu6")(lambda x: clamp(x, 0, 6))
rule("hardtanh")(lambda x, min_val=-1, max_val=1: clamp(x, min_val, max_val))
rule("hardsigmoid")(lambda x: clamp(x + 3, 0, 6) / 6)
rule("hardswish")(lambda x: x * clamp(x + 3, 0, 6) / 6)
rule("leaky_relu")(lambda x, negative_slope=0.01: clamp(x, 0) + clamp(x, None, 0) * negative_slope)
rule("clamp_min")(lambda x, min: clamp(x, min))
rule("clamp_max")(lambda x, max: clamp(x, None, max))


@rule("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(x: Node, p: float, train: bool) -> Node:
    return x  # the tracer has refused one that drops anything


# ---- New tensors ----


@rule("full", factory=True)
def full(graph: Graph, size: Any, fill_value: Any, **_: Any) -> Node:
    return graph.scalar(fill_value).expand(*size)


for _name, _value in {"zeros": 0, "empty": 0, "ones": 1}.items():
    rule(_name, factory=True)(lambda graph, *sizes, size=None, v=_value, **_: full(graph, size or listed(sizes), v))
    rule(f"new_{_name}")(lambda x, *sizes, size=None, v=_value, **_: full(x.graph, size or listed(sizes), v))
    rule(f"{_name}_like")(lambda x, v=_value, **_: full(x.graph, x.shape, v))
rule("new_full")(lambda x, size, fill_value, **_: full(x.graph, size, fill_value))
rule("full_like")(lambda x, fill_value, **_: full(x.graph, x.shape, fill_value))
rule("fill")(lambda x, value: full(x.graph, x.shape, value))
rule("zero")(lambda x: full(x.graph, x.shape, 0))
rule("copy")(lambda x, other, non_blocking=False: full(x.graph, x.shape, other))


@rule("tensor as_tensor scalar_tensor", factory=True)
def tensor(graph: Graph, data: Any, *_: Any, **__: Any) -> Node:
    return graph.scalar(data)


@rule("arange", factory=True)
def arange(graph: Graph, start: Any = 0, end: Any = None, step: Any = 1, **_: Any) -> Node:
    start, end = (0, start) if end is None else (start, end)
    only_if(all(type(each) in (int, Size) for each in (start, end, step)))
    return graph.count((end - start + step - (1 if step > 0 else -1)) // step, start, step)


def _triangle(is_lower: bool, x: Node, diagonal: Any = 0) -> Node:
    rows, columns = x.graph.count(x.shape[-2], diagonal).reshape(x.shape[-2], 1), x.graph.count(x.shape[-1])
    return apply("WHERE", apply("LE", columns, rows) if is_lower else apply("LE", rows, columns), x, False)


rule("tril")(partial(_triangle, True))
rule("triu")(partial(_triangle, False))
