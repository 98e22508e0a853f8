"""Finds the attention whose mask a live capture is told of, and a trace shows only as ops on every pair."""

import math
import re

import numpy as np

from ridgeline.cost.rules import attention
from ridgeline.records import Tensor
from ridgeline.traces.arguments import Arguments, with_count
from ridgeline.traces.table import Signature
from ridgeline.traces.tree import Tree

EAGER_FLEX, SDPA, TRIL = "FlexAttentionAutogradOp", "aten::scaled_dot_product_attention", "aten::tril"
# Unfused flex_attention repeats its values and keys, scores them, and weighs the values: these ops, in this order.
FLEX_PARTS = {"aten::repeat_interleave": 1, "aten::matmul": 2, "aten::logsumexp": 3, "aten::_safe_softmax": 4}
FLEX_ORDER = re.compile(bytes((1, 1, 2, 3, 4, 2)))


def rename(tree: Tree) -> None:
    """Gives such calls the names that they have live. A block mask can't be seen, so its cost is then unknown."""
    signatures, kinds = tree.table.signatures, tree.host.kind
    signatures[:] = [each._replace(name=attention.FLEX) if each.name == EAGER_FLEX else each for each in signatures]
    _enclose_flex(tree)
    if not (is_tril := tree.named(TRIL.__eq__)).any():
        return
    trils = np.append(-1, tree.outermost(is_tril)[:-1])  # for each event, the one that ran just before it
    calls = np.flatnonzero(tree.named(SDPA.__eq__) & (trils >= 0))
    pairs, which = np.unique(np.stack([kinds[trils[calls]], kinds[calls]], axis=1), axis=0, return_inverse=True)
    for at, (tril, call) in enumerate(pairs.tolist()):
        if biased := _as_causal_bias(signatures[tril], signatures[call]):
            kinds[calls[which.reshape(-1) == at]] = len(signatures)
            signatures.append(biased)


def _enclose_flex(tree: Tree) -> None:
    """Under `inference_mode` no event holds its parts, so the first of them is stretched over the rest."""
    host, signatures = tree.host, tree.table.signatures
    if not any(each.name == "aten::logsumexp" for each in signatures):
        return
    events = np.unique(tree.outermost(tree.named({*FLEX_PARTS, attention.FLEX}.__contains__)))
    events = events[events >= 0]
    for match in FLEX_ORDER.finditer(bytes(FLEX_PARTS.get(signatures[kind].name, 0) for kind in host.kind[events])):
        first, _, scores, _, _, last = events[match.start() : match.end()]
        if (outer := tree.parent[first]) == tree.parent[last]:
            inside = tree.parent[first + 1 : last + 1]
            inside[inside == outer] = first
            host.length[first] = host.start[last] + host.length[last] - host.start[first]
            signatures.append(signatures[host.kind[scores]]._replace(name=attention.FLEX))
            host.kind[first] = len(signatures) - 1


def _as_causal_bias(tril: Signature, call: Signature) -> Signature | None:
    """Where no kernel takes a lower-right CausalBias, torch makes it a tensor with `tril`, just before the call."""
    match list(Arguments(tril.fields)), list(Arguments(call.fields)):
        case [Tensor(made, "bool"), diagonal], [Tensor((*heads, queries, _)), Tensor((*_, keys, _)), _, mask, *_]:
            is_the_mask = isinstance(mask, Tensor) and mask.shape == made == (queries, keys)
            if is_the_mask and diagonal == keys - queries != 0:
                unmasked = math.prod(heads) * attention.pairs(queries, keys, right=0)
                return call._replace(name=attention.BIASED, fields=with_count(call.fields, 3, unmasked))
    return None
