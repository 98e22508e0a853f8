"""Which module, and which phase of training, each host event belongs to."""

import re
from collections import defaultdict
from typing import NamedTuple, get_args

import numpy as np

from ridgeline.arrays import Ints, flags, latest, nearest, pick
from ridgeline.cost.calls import BACKWARD_SCOPE
from ridgeline.records import Phase
from ridgeline.traces.table import MODULE
from ridgeline.traces.tree import Tree

PHASES: tuple[Phase, ...] = get_args(Phase)
INSTANCE = re.compile(r"(.*)_(\d{1,9})", re.DOTALL)
SCRIPTED = re.compile(r"(\w+)\(\w+\)")  # TorchScript writes TOP(Model)::forward.encoder(Encoder)::forward
MANY = 8  # more plain layers of one class than this are a stack, not a block's different parts


class Places(NamedTuple):
    modules: list[str]
    module: Ints
    phase: Ints


def locate(tree: Tree) -> Places:
    host, signatures = tree.host, tree.table.signatures
    names = [signature.name for signature in signatures]
    is_module = flags(name.startswith(MODULE) for name in names)[host.kind]
    is_optimizer = flags(name.startswith("Optimizer.") for name in names)[host.kind]
    # Before torch 1.10 a backward node had no scope around it, only the id of its forward thread.
    is_backward = flags(name.startswith(BACKWARD_SCOPE) for name in names)[host.kind] | (host.is_backward > 0)

    labels = _module_paths(tree, nearest(tree.parent, is_module))
    for kind, signature in enumerate(signatures):
        if signature.name.startswith("Optimizer."):
            labels[kind] = signature.name.partition("#")[2] or signature.name
        elif signature.fields.endswith(b'"'):
            hierarchy = signature.fields.rpartition(b"\0")[2].decode(errors="replace")
            if path := [part for part in SCRIPTED.findall(hierarchy) if part not in ("TOP", "SELF")]:
                labels[kind] = ".".join(path)
    modules = {path: at for at, path in enumerate(dict.fromkeys(labels.values()))}
    own = np.array([modules.get(labels.get(kind, ""), -1) for kind in range(len(names))], int)[host.kind]
    forward = pick(own, nearest(tree.parent, own >= 0), -1)

    # An op records the number of the next autograd node, so the last one with a node's number made it.
    makers, nodes = np.flatnonzero((host.link >= 0) & ~is_backward), np.flatnonzero(is_backward)
    maker = latest(host.link[makers], host.start[makers], host.link[nodes], host.start[nodes])
    own[nodes] = pick(forward[makers], maker, -1)
    module = pick(own, nearest(tree.parent, (own >= 0) | is_backward), -1)
    marks = np.where(is_optimizer, PHASES.index("optimizer"), np.where(is_backward, PHASES.index("backward"), 0))
    return Places(list(modules), module, pick(marks, nearest(tree.parent, marks > 0), 0))


def _module_paths(tree: Tree, enclosing: Ints) -> dict[int, str]:
    """A signature -> its module's path, from where that module first ran.

    A trace has only class names, numbered across the whole model. Numbering them within their parent instead
    gives every block's parts the same names, so that repeated layers fold.
    """
    events = np.flatnonzero(enclosing == np.arange(len(enclosing)))
    events = events[np.argsort(tree.host.start[events], kind="stable")]
    firsts = events[np.sort(np.unique(tree.host.kind[events], return_index=True)[1])]
    outer = pick(tree.host.kind, pick(enclosing, tree.parent[firsts], -1), -1)
    parents = dict(zip(tree.host.kind[firsts].tolist(), outer.tolist(), strict=True))
    containers = set(parents.values())

    siblings: dict[tuple[int, str], list[tuple[int, int]]] = defaultdict(list)
    for kind, parent in parents.items():
        name = tree.table.signatures[kind].name.removeprefix(MODULE)
        match = INSTANCE.fullmatch(name)
        siblings[parent, match[1] if match else name].append((int(match[2]) if match else 0, kind))
    parts = {}
    for (_, name), members in siblings.items():
        is_stack = len(members) > MANY or any(kind in containers for _, kind in members)
        for position, (_, kind) in enumerate(sorted(members)):
            parts[kind] = name if len(members) == 1 else f"{name}{'.' if is_stack else '_'}{position}"
    paths: dict[int, str] = {}
    for kind, parent in parents.items():  # a parent starts before its children
        paths[kind] = f"{paths[parent]}.{parts[kind]}" if parent in paths else parts[kind]
    return paths
