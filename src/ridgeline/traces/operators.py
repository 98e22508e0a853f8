"""Puts a trace's ops through `find_calls`. A step repeats, so each distinct group of ops is built and costed only once.

A group is whatever that walk must see together. Mostly it is one outermost op, with all below it.
"""

from typing import NamedTuple

import numpy as np

from ridgeline.arrays import Flags, Ints, Runs, latest, mix, pick
from ridgeline.cost import lookup
from ridgeline.cost.calls import COMPILED_GRAPH, COMPILING, MATH_ATTENTION, WRAPPERS, Call, find_calls, is_call
from ridgeline.cost.device_work import as_launched
from ridgeline.cost.forwarding import ADDS_BATCH, REMOVES_BATCH
from ridgeline.cost.rows import layer_key
from ridgeline.cost.rules.attention import HINTED
from ridgeline.records import BETWEEN_OPS, Op
from ridgeline.records.profile import CONTRACTIONS
from ridgeline.traces.places import DERIVATIVES, PHASES, Places
from ridgeline.traces.rebuilding import Rebuilder
from ridgeline.traces.tree import Tree


class Operators(NamedTuple):
    calls: list[Call]  # one of each kind, not yet placed in a module
    head: Ints  # for each host event, the event that starts its call; -1 outside any op
    kind: Ints  # for each such head, a position in `calls`
    root: Ints  # for each host event, the outermost op around it


def find(tree: Tree, places: Places, owned: Flags) -> Operators:
    """`owned` marks the GPU events that the op which launched them may claim."""
    host, gpu = tree.host, tree.table.gpu
    scopes = tree.named(lambda name: COMPILING.fullmatch(name) or (not gpu and name.startswith(COMPILED_GRAPH)))
    root = tree.outermost(tree.named(is_call) | scopes)
    group = _groups(tree, places, root)
    wanted = group >= 0
    if gpu:  # then an op matters only for its kernels, or for its FLOPs
        matters = tree.named(lambda name: (rule := lookup(name)) and rule.family in CONTRACTIONS)
        matters[tree.launcher[owned]] = True
        wanted &= np.bincount(group[matters & wanted], minlength=len(host))[group] > 0

    events = np.flatnonzero(wanted)
    events = events[np.lexsort((host.start[events], group[events]))]
    parent = tree.parent[events]
    nesting = np.where(pick(group, parent, -1) == group[events], events - parent, 0)
    rebuilder = Rebuilder(tree, owned)
    marks = mix(rebuilder.marks[events], nesting, places.phase[events])
    runs = Runs.of(np.diff(group[events], prepend=-1) != 0, marks)

    calls: dict[object, tuple[int, Call]] = {}
    shares: list[tuple[int, int]] = []  # for each event of each example in turn, its head within the group, and kind
    for start, length in zip(runs.starts[runs.examples].tolist(), runs.lengths[runs.examples].tolist(), strict=True):
        step, ops = rebuilder.build(events[start : start + length], PHASES[places.phase[events[start]]])
        shares += _shares(find_calls(step, on_gpu=bool(gpu)), ops, calls, on_gpu=bool(gpu))
    within, kinds = np.array(shares, int).reshape(-1, 2)[runs.slot].T
    head, kind = np.full((2, len(host)), -1)
    head[events], kind[events] = events[np.repeat(runs.starts, runs.lengths) + within], kinds
    return Operators([call for _, call in calls.values()], head, kind, root)


def _groups(tree: Tree, places: Places, root: Ints) -> Ints:
    """For each event, the first of its group.

    Unfused attention takes in the autograd nodes that it made, and autograd's own `vmap` the ops that it batches.
    """
    host, first = tree.host, np.arange(len(root))
    markers = np.flatnonzero(tree.named((ADDS_BATCH, REMOVES_BATCH).__contains__))
    if len(markers):
        last = pick(markers, latest(host.thread[markers], host.start[markers], host.thread, host.start), -1)
        first = np.where(pick(tree.named(ADDS_BATCH.__eq__), last, False), pick(root, last, -1), first)
    group, attends = pick(first, root, -1), np.isin(root, root[tree.named((MATH_ATTENTION, *HINTED).__contains__)])
    for _ in range(DERIVATIVES if attends.any() else 0):
        joins = pick(attends, places.maker, False)
        top = tree.outermost(joins | (root >= 0))
        group = pick(np.where(joins, group[places.maker], first), top, -1)
        attends |= pick(joins, top, False)
    return group


def _has_its_kernel(call: Call) -> bool:
    """Where events were dropped, a contraction can be left with only a fill of its workspace, or its bias."""
    if call.name in WRAPPERS and call.cost:
        return bool(call.op.kernels)
    return any(call.family not in CONTRACTIONS or not kernel.name.startswith("Memset") for kernel in call.kernels())


def _shares(
    found: list[Call], ops: list[Op], known: dict[object, tuple[int, Call]], *, on_gpu: bool
) -> list[tuple[int, int]]:
    """For each of `ops`, which of them starts its call, and that call's kind. A new kind is added to `known`."""
    position, shares = {op: at for at, op in enumerate(ops)}, dict[Op, tuple[int, int]]()
    for call in map(as_launched, found):
        call.timed = not on_gpu or _has_its_kernel(call)
        identity = layer_key(call).row, call.cost, *call.kernels(), *(child.name for child in call.op.children)
        kind, _ = known.setdefault(identity, (len(known), call))
        events = [event for event in call.events() or [call.op] if event in position]
        # The walk adds up what lies between ops by module, and these don't know theirs yet.
        shares |= {event: (position[event if call.name == BETWEEN_OPS else events[0]], kind) for event in events}
    return [shares[op] for op in ops]
