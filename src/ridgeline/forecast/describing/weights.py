"""Classifies every parameter by what a decode step does with it."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from ridgeline.forecast.decoder import Linear, Unaccounted, tally
from ridgeline.forecast.describing.attention import Reading
from ridgeline.forecast.describing.dataflow import LOOKUPS, PRODUCTS, Event, Operand, Scope

# Ops that take the tokens and a weight with more than one axis, and multiply no matrices.
MOVES = (*LOOKUPS, "cat", "copy_", "native_layer_norm")
NESTED_INDEX = re.compile(r"(.*\.\d+\..*?)\.\d+(\.\D*)")  # as in layers.3.experts.17.up.weight


class Weights(NamedTuple):
    linears: list[Linear]
    mixing_flops: int
    unused: tuple[tuple[str, int], ...]


class _Use(NamedTuple):
    """One product with a weight."""

    linear: Linear
    weights: tuple[str, ...]
    scope: Scope
    source: Operand


def _product(event: Event, expands: bool) -> tuple[Linear, Operand, Operand]:
    a, b = event.factors
    if a.value.weights and b.value.weights:
        raise Unaccounted(f"{event.scope.module} multiplies one weight by another")
    weight, source = (b, a) if b.value.weights else (a, b)
    k, n = a.shape[-1], weight.shape[-1 if weight is b else -2]
    rows = 1 if expands else source.elements // k  # an engine expands only the new token, or moves that to the query
    stack = weight.shape[0] if len(weight.shape) == 3 and weight.strides[0] else 1
    if event.op == "_grouped_mm":
        return Linear(n, k, experts=stack, rows_a_token=rows), weight, source
    if stack > 1 and event.live is not None and event.live < stack:
        return Linear(n, k, experts=stack, rows_a_token=rows // stack * event.live), weight, source
    return Linear(stack * n, k, rows_a_token=rows if expands else rows // stack), weight, source


def _flops_by_weight(events: Sequence[Event]) -> Counter[tuple[str, ...]]:
    found = Counter[tuple[str, ...]]()
    for event in events:
        for each in event.factors if event.op in PRODUCTS else ():
            found[each.value.weights] += event.product_flops * bool(each.value.weights)
    return +found


def _uses(events: Sequence[Event], reading: Reading, once: Set[tuple[str, ...]]) -> tuple[list[_Use], int]:
    """And the FLOPs of the contractions that are neither those nor attention."""
    uses, mixing_flops = [], 0
    for at, event in enumerate(events):
        weights = [each for each in event.inputs if each.value.weights]
        if at in reading.events:
            continue
        if event.op in PRODUCTS and any(each.value.weights for each in event.factors):
            linear, weight, source = _product(event, at in reading.expansions)
            linear = linear._replace(last_token_only=weight.value.weights in once)
            uses.append(_Use(linear, weight.value.weights, event.scope, source))
        elif event.op in PRODUCTS:  # without a token in it, it is a table of positions that an engine makes once
            mixing_flops += event.product_flops * event.outputs[0].value.from_tokens
        elif event.op == "convolution":  # along the sequence: one new position
            mixing_flops += 2 * event.inputs[1].elements
        elif "::" in event.op or any(word in event.op for word in ("mv", "dot", "linear", "rnn")):
            raise Unaccounted(f"{event.scope.module} runs {event.op}, whose work is unknown")
        elif not (event.is_arithmetic or event.op in MOVES) and any(each.value.from_tokens for each in event.inputs):
            odd = next((each for each in weights if each.elements > max(each.shape, default=1)), None)
            if odd:
                raise Unaccounted(f"{odd.value.weights[0]} goes into {event.op}, whose work is unknown")
    return uses, mixing_flops


def _siblings(name: str) -> str:
    match = NESTED_INDEX.fullmatch(name)
    return f"{match[1]}.*{match[2]}" if match else name


def _linears(uses: Sequence[_Use], sizes: Mapping[str, int], idle: Mapping[str, int]) -> list[Linear]:
    """`idle` has the elements of each list of experts that the step didn't run in full."""
    groups = defaultdict[tuple[tuple[str, ...], object], list[_Use]](list)
    for use in uses:
        listed = _siblings(use.weights[0])
        groups[((listed,), None) if listed in idle else (use.weights, use.scope)].append(use)
    found: list[Linear] = []
    stored: set[tuple[str, ...]] = set()
    last_input: object = None
    for (names, _), group in groups.items():
        first = group[0].linear
        total = sum(idle.get(name) or sizes[name] for name in names)
        slices = {(use.linear.n, use.linear.k, use.linear.experts) for use in group}
        pieces, rest = divmod(total, first.parameters)
        if rest or len(slices) > 1:
            if sum(use.linear.parameters for use in group) != total:
                raise Unaccounted(f"only a part of {names[0]} is multiplied")
            parts = [use.linear for use in group]
        elif pieces > 1:  # a loop over the chosen experts
            parts = [first._replace(experts=pieces, rows_a_token=sum(use.linear.rows_a_token for use in group))]
        else:
            parts = [first, *(use.linear._replace(reused=True) for use in group[1:])]
        for linear in parts:
            linear = linear._replace(reused=linear.reused or names in stored)
            this_input = group[0].source, linear._replace(n=0)
            if this_input == last_input and len(parts) == 1:
                linear = linear._replace(n=linear.n + found.pop().n)
            found.append(linear)
            last_input = this_input
        stored.add(names)
    if not found:
        raise Unaccounted("it has no linear layers")
    return tally([*found[:-1], found[-1]._replace(head=True, last_token_only=False, rows_a_token=1)])


def _parts(unused: Mapping[str, int], used: set[str]) -> tuple[tuple[str, int], ...]:
    """By the outermost module that nothing used lies in, with one name for those of all layers."""
    busy = {name[: at.start()] for name in used for at in re.finditer(r"\.", name)}
    parts = Counter[str]()
    for name, elements in unused.items():
        outer = (name[: at.start()] for at in re.finditer(r"\.", name))
        parts[re.sub(r"\.\d+", ".*", next((each for each in outer if each not in busy), name))] += elements
    return tuple(parts.most_common())


def once_a_step(prompt: Sequence[Event], step: Sequence[Event]) -> set[tuple[str, ...]]:
    """The weights that do no more for a prompt than for one token, such as a pooler's."""
    whole, single = _flops_by_weight(prompt), _flops_by_weight(step)
    if odd := {_siblings(names[0]) for names in whole} - {_siblings(names[0]) for names in single}:
        raise Unaccounted(f"{min(odd)} is multiplied only for a prompt")
    return {names for names, flops in single.items() if whole[names] == flops and _siblings(names[0]) == names[0]}


def classify(
    events: Sequence[Event], reading: Reading, sizes: Mapping[str, int], once: Set[tuple[str, ...]]
) -> Weights:
    """Each parameter is a linear layer's, is looked up or applied elementwise, or is named as unused."""
    uses, mixing_flops = _uses(events, reading, once)
    used = {name for event in events for each in event.inputs for name in each.value.weights}
    multiplied = {_siblings(name) for use in uses for name in use.weights}
    partial = {_siblings(name) for name in sizes.keys() - used} & multiplied
    idle = Counter[str]()
    for name, elements in sizes.items():
        idle[_siblings(name)] += elements * (_siblings(name) in partial)
    unused = {name: size for name, size in sizes.items() if name not in used and _siblings(name) not in partial}
    return Weights(_linears(uses, sizes, +idle), mixing_flops, _parts(unused, used))
