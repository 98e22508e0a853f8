"""The phase of a step that each moment belongs to, as far as a trace's scopes and autograd events show it."""

import re
from typing import NamedTuple, get_args

import numpy as np

from ridgeline.arrays import Cover, Flags, Floats, Ints, nearest, pick
from ridgeline.records.source import StepPhase
from ridgeline.traces.idle import LOADER
from ridgeline.traces.ledger import Ledger
from ridgeline.traces.places import PHASES
from ridgeline.traces.stacks import Stacks
from ridgeline.traces.table import STEP
from ridgeline.traces.timeline import Steps

STAGES: tuple[StepPhase, ...] = get_args(StepPhase)
DATA, FORWARD, BACKWARD, OPTIMIZER, OTHER = map(STAGES.index, ("data", "forward", "backward", "optimizer", "other"))
LOADING = re.compile(rf"(?!nn\.Module: ).*{LOADER.pattern}", LOADER.flags)


class Stages(NamedTuple):
    thread: int  # the one that runs the steps
    stage: Ints  # of each host event
    site: Ints  # and its position in Stacks.sites
    windows: list[tuple[int, Cover]]  # when that thread was in each stage. The first that applies counts
    working: Cover  # when any op ran
    is_told: bool

    def at(self, time: Floats, said: Ints) -> Ints:
        """`said` is what the stack says of each moment."""
        stage = np.where(said == OTHER, -1, said)
        for each, cover in self.windows:
            stage[(stage < 0) & cover.holds(time)] = each
        return np.where(stage < 0, OTHER, stage)


def stages_of(stacks: Stacks) -> Ints:
    return np.array([STAGES.index(site.phase) for site in stacks.sites], int)


def find(ledger: Ledger, steps: Steps, stacks: Stacks) -> Stages:
    tree, places, host = ledger.tree, ledger.places, ledger.tree.host
    site = stacks.at(host.thread, host.start)
    is_loader = tree.named(LOADING.match)
    marked = np.array([OTHER if phase == "forward" else STAGES.index(phase) for phase in PHASES])[places.phase]
    marked[nearest(tree.parent, is_loader) >= 0] = DATA
    is_op = ledger.root == np.arange(len(host))
    stage = np.where(marked == OTHER, stages_of(stacks)[site], marked)

    is_step = tree.named(lambda name: name.startswith(STEP))
    choices = is_step, is_op & (stage != DATA) & (stage != BACKWARD), np.ones(len(host), bool)
    thread = next((int(np.bincount(host.thread[each]).argmax()) for each in choices if each.any()), 0)
    on_main = host.thread == thread

    makes = np.zeros(len(host), bool)
    makers = places.maker[places.maker >= 0]
    makes[makers] = makes[ledger.root[makers][ledger.root[makers] >= 0]] = True
    stage[(marked == OTHER) & (stage != DATA) & makes | (stage == OTHER) & (places.module >= 0)] = FORWARD
    # Ops, and the scopes that mark a stage even if they hold none. Another thread's loader doesn't interrupt a pass.
    opens = (marked != OTHER) & (marked != pick(marked, tree.parent, OTHER)) & (marked != OPTIMIZER)
    units = np.flatnonzero((is_op | opens) & (on_main | (stage != DATA)))
    units = units[np.argsort(host.start[units], kind="stable")]
    is_told = bool(stacks or (stage != OTHER).any()) and bool(len(host))
    step = steps.holding(host.start[units])
    if not (stage == BACKWARD).any() and not (stage == FORWARD).any():
        stage[is_op & (stage == OTHER)] = FORWARD
    elif not stacks:
        stage[units[_leads_to_backward(stage[units], makes[units], step)]] = FORWARD
    stage = np.where((stage == OTHER) & (ledger.root >= 0), pick(stage, ledger.root, OTHER), stage)

    def during(which: Flags) -> Cover:
        return Cover.of(host.start[which], host.end[which])

    def runs(of: int) -> Cover:
        """From each such unit to the end of the next, if that is one too."""
        is_one = stage[units] == of
        joined = np.append(is_one[1:] & (step[1:] == step[:-1]), False)[: len(units)]
        end = np.maximum(host.end[units], np.where(joined, np.roll(host.end[units], -1), 0))
        return Cover.of(host.start[units][is_one], end[is_one])

    windows = [(DATA, during(is_loader & on_main)), (BACKWARD, runs(BACKWARD))]
    if not (stacks and stacks.is_traced):
        windows += [(FORWARD, runs(FORWARD)), (FORWARD, during(on_main & (stage == FORWARD)))]
    else:
        windows.append((FORWARD, during(is_op & (stage == FORWARD))))
    working = during(is_op & (on_main | (stage != DATA)))
    updating, in_closure = host.start.copy(), (marked != OPTIMIZER) & (pick(marked, tree.parent, OTHER) == OPTIMIZER)
    np.maximum.at(updating, tree.parent[in_closure], host.end[in_closure])
    updates = Cover.of(np.minimum(updating, host.end)[marked == OPTIMIZER], host.end[marked == OPTIMIZER])
    windows += [(OPTIMIZER, updates), (OTHER, working), (DATA, during(is_loader & ~on_main))]
    return Stages(thread, stage, site, windows, working, is_told)


def _leads_to_backward(stage: Ints, makes: Flags, step: Ints) -> Flags:
    """Of ops in order, those in an unbroken stretch that made autograd nodes, or that a backward pass follows."""
    is_free = (stage == OTHER) | (stage == FORWARD)
    stretch = np.cumsum(~is_free | (np.diff(step, prepend=-2) != 0))
    is_sign = is_free & (makes | (np.append(stage[1:], OTHER)[: len(stage)] == BACKWARD))
    return np.asarray(is_free & (np.bincount(stretch, is_sign, 1)[stretch] > 0))
