"""Runs of small ops that are known by their form, whatever model they are in. Each returns its node if it isn't one."""

from ridgeline.inference.graphs.nodes import FLOAT, Node
from ridgeline.inference.graphs.sizes import is_same, same_shape


def _either_way(pair: tuple[Node, ...]) -> list[tuple[Node, ...]]:
    return [pair, pair[::-1]] if pair else []


def _epsilon(x: Node, scale: Node) -> float | None:
    """If scale is 1 / sqrt(mean(x * x) + epsilon), over the last axis."""
    try:
        one, root = scale.made_by("DIV")
        mean, epsilon = root.made_by("SQRT")[0].made_by("ADD")
        total, count = mean.made_by("DIV")
    except (ValueError, IndexError):
        return None
    if total.op != "reduce" or total.facts != ("SUM", (x.ndim - 1,)) or total.inputs[0].made_by("MUL") != (x, x):
        return None
    return epsilon.number if one.number == 1 and count is x.graph.scalar(x.shape[-1]).to(FLOAT) else None


def rms_norm(product: Node) -> Node:
    for x, other in _either_way(product.made_by("MUL")):
        if (epsilon := _epsilon(x, other)) is not None:
            return x.then("rmsnorm", x.shape, epsilon, dtype=FLOAT)
        if x.op == "rmsnorm" and len(x.inputs) == 1 and same_shape(other.shape, x.shape[-1:]):
            return x.inputs[0].then("rmsnorm", x.shape, *x.facts, more=[other], dtype=FLOAT)
    return product


def _is_half_turned(x: Node, turned: Node) -> bool:
    """Whether that is x's upper half negated, and then its lower half."""
    last = x.ndim - 1
    if (
        turned.op != "cat"
        or turned.facts != (last,)
        or len(turned.inputs) != 2
        or not same_shape(turned.shape, x.shape)
    ):
        return False
    negated, lower = turned.inputs
    half = lower.shape[-1]
    is_negated = negated.made_by("MUL") == (x.slice(last, half, half), x.graph.scalar(-1.0))
    return is_negated and lower is x.slice(last, 0, half)


def rotary(total: Node) -> Node:
    """With the halves as an axis, swapping them is a view. The whole embedding is then one pass."""
    if not (terms := total.made_by("ADD")) or not all(term.made_by("MUL") for term in terms):
        return total
    (x, cos), (turned, sin) = terms[0].inputs, terms[1].inputs
    if not (
        x.ndim and _is_half_turned(x, turned) and all(t.ndim and is_same(t.shape[-1], x.shape[-1]) for t in (cos, sin))
    ):
        return total
    x, cos, sin = (t.reshape(*t.shape[:-1], 2, turned.inputs[1].shape[-1]) for t in (x, cos, sin))
    signs = x.graph.count(2, -1, 2).reshape(2, 1)
    return (x * cos + x.slice(x.ndim - 2, 1, 2, -1) * (sin * signs)).reshape(*total.shape)


def shared_heads(heads: Node) -> Node:
    """Keys or values as they were before each head was repeated for its group of queries."""
    if heads.op == "reshape" and (wide := heads.inputs[0]).op == "expand" and (narrow := wide.inputs[0]).ndim == 5:
        B, H, repeats, T, D = narrow.shape
        if is_same(repeats, 1) and same_shape(heads.shape, (B, H * wide.shape[2], T, D)):
            return narrow.reshape(B, H, T, D)
    return heads
