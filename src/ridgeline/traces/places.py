"""Which module, and which phase of training, each host event belongs to."""

import re
from collections import defaultdict
from typing import NamedTuple, get_args

import numpy as np

from ridgeline.arrays import Flags, Ints, latest, nearest, pick
from ridgeline.cost.calls import BACKWARD_SCOPE, optimizer_of
from ridgeline.records import Phase
from ridgeline.traces.table import MODULE
from ridgeline.traces.tree import Tree

PHASES: tuple[Phase, ...] = get_args(Phase)
INSTANCE = re.compile(r"(.*)_(\d{1,9})", re.DOTALL)
SCRIPTED = re.compile(r"(\w+)\(\w+\)")  # TorchScript writes TOP(Model)::forward.encoder(Encoder)::forward
MAX_BLOCK_PARTS = 8  # more plain layers of one class than this are a stack, not a block's different parts
DERIVATIVES = 2  # orders that are followed: a backward pass can make autograd nodes of its own


class Places(NamedTuple):
    modules: list[str]
    module: Ints
    phase: Ints
    maker: Ints  # for an autograd node, the forward event that made it


def locate(tree: Tree) -> Places:
    host, signatures = tree.host, tree.table.signatures
    is_module = tree.named(lambda name: name.startswith(MODULE))
    # Before torch 1.10 a backward node had no scope around it, only the id of its forward thread.
    is_backward = tree.named(lambda name: name.startswith(BACKWARD_SCOPE)) | (host.is_backward > 0)

    labels = _module_paths(tree, nearest(tree.parent, is_module))
    for kind, signature in enumerate(signatures):
        if optimizer := optimizer_of(signature.name):
            labels[kind] = optimizer
        elif signature.fields.endswith(b'"'):
            hierarchy = signature.fields.rpartition(b"\0")[2].decode(errors="replace")
            if path := [part for part in SCRIPTED.findall(hierarchy) if part not in ("TOP", "SELF")]:
                labels[kind] = ".".join(path)
    modules = {path: at for at, path in enumerate(dict.fromkeys(labels.values()))}
    own = np.array([modules.get(labels.get(kind, ""), -1) for kind in range(len(signatures))], int)[host.kind]
    is_optimizer = tree.named(optimizer_of)
    closures = _in_closure(tree, is_optimizer, is_module | is_backward)
    labelled = nearest(tree.parent, (own >= 0) | is_backward | closures)

    # An op records the number of the next autograd node, so the last one with a node's number made it.
    makers, nodes = np.flatnonzero((host.link >= 0) & ~is_backward), np.flatnonzero(is_backward)
    maker = np.full(len(host), -1)
    maker[nodes] = pick(makers, latest(host.link[makers], host.start[makers], host.link[nodes], host.start[nodes]), -1)
    for _ in range(DERIVATIVES):
        own[nodes] = pick(own, pick(labelled, maker[nodes], -1), -1)
    marks = np.where(is_optimizer, PHASES.index("optimizer"), is_backward * PHASES.index("backward"))
    phase = pick(marks, nearest(tree.parent, (marks > 0) | closures), 0)
    return Places(list(modules), pick(own, labelled, -1), phase, maker)


def _in_closure(tree: Tree, is_optimizer: Flags, runs_model: Flags) -> Flags:
    """What an optimizer's step runs up to the model's last event is its closure's, as Lightning gives it one."""
    host, began = tree.host, np.sort(tree.host.start[runs_model])
    steps = np.flatnonzero(is_optimizer)
    last = np.full(len(host), -np.inf)
    last[steps] = pick(began, np.searchsorted(began, host.end[steps]) - 1, -np.inf)
    return np.asarray(host.start <= pick(last, tree.parent, -np.inf))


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
        is_stack = len(members) > MAX_BLOCK_PARTS or any(kind in containers for _, kind in members)
        for position, (_, kind) in enumerate(sorted(members)):
            parts[kind] = name if len(members) == 1 else f"{name}{'.' if is_stack else '_'}{position}"
    paths: dict[int, str] = {}
    for kind, parent in parents.items():  # a parent starts before its children
        paths[kind] = f"{paths[parent]}.{parts[kind]}" if parent in paths else parts[kind]
    return paths
