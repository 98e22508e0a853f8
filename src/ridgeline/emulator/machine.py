"""Runs a launch: a batch of blocks at a time, with every thread that is at the same instruction running together."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ridgeline.emulator import latency, layout, races
from ridgeline.emulator.decoding import Step
from ridgeline.emulator.flow import LEAVE, Node
from ridgeline.emulator.lanes import Lanes, RegisterFile
from ridgeline.emulator.numbers import Array, raw
from ridgeline.emulator.ptx import Place
from ridgeline.emulator.tally import Event, Halt, Tally
from ridgeline.progress import stage
from ridgeline.records.emulation import MAX_STEPS, WARP

if TYPE_CHECKING:
    from ridgeline.emulator.program import Program, Routine

Dim3 = tuple[int, int, int]
BATCH_THREADS, BATCH_BYTES = 2**15, 2**27
# After so many steps of all its threads, one block goes on alone. If that never ends, the limit is reached at one
# block's cost.
PROBATION_THREAD_STEPS = 2**25


@dataclass
class Launch:
    program: Program
    grid: Dim3
    block: Dim3
    dynamic_bytes: int
    regions: list[layout.Region]
    max_steps: int = MAX_STEPS
    tally: Tally = field(default_factory=Tally)
    runs: Counter[Node] = field(default_factory=Counter)  # by warps
    thread_runs: Counter[Node] = field(default_factory=Counter)

    def run(self) -> None:
        blocks, threads, program = math.prod(self.grid), math.prod(self.block), self.program
        block_bytes = program.shared.total_bytes(self.dynamic_bytes) * races.BYTES_A_CELL // program.cell_bytes
        block_bytes += threads * sum(routine.frame_bytes for routine in program.routines)
        together = max(1, min(BATCH_THREADS // threads, BATCH_BYTES // max(1, block_bytes)))
        try:
            with np.errstate(all="ignore"):
                for first in range(0, blocks, together):
                    if first:
                        stage(f"Emulating, block {first:,} of {blocks:,}")
                    batch = Batch(self, first, min(together, blocks - first))
                    Frame(program.kernel, batch).run(np.arange(batch.size))
        except Halt:
            self.tally.notes["The launch was stopped there, so its counts and results are partial."] = None
        for node, warps in self.runs.items():
            for step in node.steps:
                counts = self.tally.counts[step.place]
                counts["warp_instructions"] += warps
                if not step.guard:
                    counts.update(thread_instructions=self.thread_runs[node], flops=step.flops * self.thread_runs[node])


class Batch:
    """Blocks that run together. Their threads are numbered from 0, block by block."""

    def __init__(self, launch: Launch, first_block: int, blocks: int) -> None:
        self.launch, self.program, self.tally = launch, launch.program, launch.tally
        self.first_block, self.blocks, self.block_threads = first_block, blocks, math.prod(launch.block)
        self.size = blocks * self.block_threads
        self.block, self._thread = np.divmod(np.arange(self.size), self.block_threads)
        self.lane = (self._thread % WARP).astype(np.uint32)
        self.warp = self.block * -(-self.block_threads // WARP) + self._thread // WARP
        self.alive = np.ones(self.size, bool)
        self.shared_stride = layout.aligned(self.program.shared.total_bytes(launch.dynamic_bytes), 16)
        self.shared = np.zeros(blocks * self.shared_stride, np.uint8)
        self.local = np.zeros((self.size, 0), np.uint8)
        self.steps = 0
        self.changes = 0  # to memory
        self.changed_at = 0  # the step
        self.patience = PROBATION_THREAD_STEPS // self.size
        self.probation_at = self.patience if blocks > 1 else math.inf

    def note_change(self) -> None:
        self.changes, self.changed_at = self.changes + 1, self.steps

    @cached_property
    def shadow(self) -> races.Shadow:
        return races.Shadow(self, len(self.shared) // self.program.cell_bytes)

    def special(self, name: str) -> Array:
        launch, (stem, _, axis) = self.launch, name[1:].partition(".")
        if axis:
            at, sizes = "xyz".index(axis), launch.block if "tid" in stem else launch.grid
            if stem.startswith("n") or sizes[at] == 1:
                return np.array([sizes[at] * stem.startswith("n")])
            flat = self._thread if stem == "tid" else self.block + self.first_block
            return np.asarray(flat // math.prod(sizes[:at]) % sizes[at])
        if stem.startswith("clock"):
            return np.array([self.steps])
        own = np.uint32(1) << self.lane
        masks = {"eq": own, "lt": own - 1, "le": own | own - 1, "ge": ~(own - 1), "gt": ~(own | own - 1)}
        others = {"laneid": self.lane, "warpid": self._thread // WARP, "dynamic_smem_size": [launch.dynamic_bytes]}
        return np.asarray(others[stem] if stem in others else masks[stem[-2:]])

    def name(self, thread: int, *, block: bool = True) -> str:
        text = f"thread {_coordinates(int(self._thread[thread]), self.launch.block)}"
        return f"{text} of {self.block_name(thread)}" if block else text

    def block_name(self, thread: int) -> str:
        return f"block {_coordinates(self.first_block + int(self.block[thread]), self.launch.grid)}"


def _coordinates(flat: int, sizes: Dim3) -> str:
    axes = 3 if sizes[2] > 1 else 2 if sizes[1] > 1 else 1
    each = tuple(flat // math.prod(sizes[:axis]) % sizes[axis] for axis in range(axes))
    return str(each if axes > 1 else flat)


class Frame:
    """One call of a function, by some of a batch's threads."""

    def __init__(self, routine: Routine, batch: Batch, caller: Frame | None = None, site: Place | None = None) -> None:
        self.routine, self.batch, self.caller = routine, batch, caller
        self.site: Place | None = (caller and caller.site) or site  # the kernel's line that led here
        self.depth: int = caller.depth + 1 if caller else 0
        self.base: int = caller.top if caller else 0  # of its local memory
        self.top: int = self.base + routine.frame_bytes
        if (lacking := self.top - batch.local.shape[1]) > 0:
            batch.local = np.pad(batch.local, ((0, 0), (0, lacking)))
        self.registers = RegisterFile(routine.widths, batch.size)
        self.at = 0
        self.waiting: dict[int, Array] = {}  # threads, by the node that they will run next
        self._resting: list[tuple[int, Array]] = []  # until nothing else can run
        self._changes_seen: dict[int, int] = {}
        self._held: list[tuple[int, Array]] = []  # until the block on probation ends, or waits for them
        self._held_at, self._is_stuck = 0, False

    def run(self, threads: Array) -> None:
        self._send(0 if self.routine.nodes else LEAVE, threads)
        while self.waiting or self._wake():
            self.at = min(self.waiting)
            self._run_group(lanes := Lanes(self, self.waiting.pop(self.at)))
            lanes.planned.clear()  # they refer to the lanes, which would then wait for the garbage collector

    def _wake(self) -> bool:
        batch, woken, self._resting = self.batch, self._resting, []
        if self._held and not (woken and self._is_stuck):
            if woken:
                batch.probation_at = batch.steps + batch.patience
            else:  # blocks that take much longer than this one did go on probation in their turn
                batch.steps, batch.probation_at = self._held_at, batch.steps + batch.patience
            woken, self._held = woken + self._held, []
        for at, threads in woken:
            self._send(at, threads)
        return bool(self.waiting)

    def _send(self, at: int, threads: Array) -> None:
        if at == LEAVE:
            self.batch.alive[threads] &= self.caller is not None
        elif at in self.waiting:
            self.waiting[at] = np.sort(np.concatenate((self.waiting[at], threads)), kind="stable")
        elif len(threads):
            self.waiting[at] = threads

    def _run_group(self, lanes: Lanes) -> None:
        """Until these threads part, or reach others."""
        while True:
            node = self.routine.nodes[self.at]
            if self._gives_way(node, lanes):
                return
            self._execute(node, lanes)
            routes = self._routes(node, lanes)
            at = routes[0][0]
            if len(routes) > 1 or at == LEAVE or (self.waiting and at >= min(self.waiting)):
                break
            self.at = at
        if any(at != LEAVE for at, _ in routes):
            lanes.set_aside()
        for at, threads in routes:
            self._send(at, threads)

    def _gives_way(self, node: Node, lanes: Lanes) -> bool:
        """A thread that spins on memory lets others run. They in turn wait for it at their next barrier."""
        batch = self.batch
        if node.is_latch and batch.steps > batch.probation_at:
            self._hold_other_blocks(node, lanes)
            return True
        if node.polls and (self.waiting or self._resting or (self._held and not self._is_stuck)):
            if self._changes_seen.get(self.at) == batch.changes:
                lanes.set_aside()
                self._resting.append((node.successors[0], lanes.threads))
                return True
            self._changes_seen[self.at] = batch.changes
        elif self._resting and node.steps and (awaits := node.steps[0].awaits) and (early := awaits(lanes)).any():
            lanes.set_aside()
            self._part(self.at, lanes.threads, early, self._resting)
            return True
        return False

    def _hold_other_blocks(self, node: Node, lanes: Lanes) -> None:
        batch = self.batch
        batch.probation_at, self._held_at = math.inf, batch.steps
        self._is_stuck = node.polls and batch.steps - batch.changed_at > batch.patience / 2
        lanes.set_aside()
        groups = [(self.at, lanes.threads), *self.waiting.items(), *self._resting]
        self.waiting, self._resting = {}, []
        for at, threads in groups:
            self._part(at, threads, batch.block[threads] != lanes.block[0], self._held)

    def _part(self, at: int, threads: Array, stopping: Array, stopped: list[tuple[int, Array]]) -> None:
        stopped += [(at, threads[stopping])] * bool(stopping.any())
        self._send(at, threads[~stopping])

    def _execute(self, node: Node, lanes: Lanes) -> None:
        batch, launch = self.batch, self.batch.launch
        batch.steps += len(node.steps)
        if batch.steps > launch.max_steps and node.steps:
            message = f"{batch.name(lanes.threads[0])} is still running after {launch.max_steps:,} steps"
            advice = "the loop is endless, or needs a higher limit"
            batch.tally.hazard("step-limit", node.steps[-1].place, f"{message}: {advice}")
            raise Halt
        launch.runs[node] += lanes.warps
        launch.thread_runs[node] += lanes.count
        room = latency.MAX_TRACED - len(batch.tally.trace)
        if room and batch.first_block == batch.warp[lanes.threads[0]] == 0:
            batch.tally.trace += [latency.Traced(s.unit, tuple(s.reads), tuple(s.writes)) for s in node.steps[:room]]
        if batch.tally.log is not None:
            lines = dict.fromkeys(step.place.line for step in node.steps)
            batch.tally.log += [Event("step", line, lanes.threads) for line in lines]
        for step in node.steps:
            if step.guard:
                _run_guarded(step, lanes, step.guard(lanes))
            else:
                step.run(lanes)
            for key in step.last_uses:
                lanes.pop(key, None)
        lanes.changed |= node.keeps

    def _routes(self, node: Node, lanes: Lanes) -> list[tuple[int, Array]]:
        if not node.choice:
            return [(node.successors[0], lanes.threads)]
        choice, counts = node.choice(lanes), self.batch.tally.counts[node.steps[-1].place]
        counts["branches"] += lanes.warps
        if len(choice) == 1 or (choice == choice[0]).all():
            return [(node.successors[int(choice[0])], lanes.threads)]
        targets = np.take(node.successors, choice)
        parting = (targets[1:] != targets[:-1]) & (lanes.row[1:] == lanes.row[:-1])
        counts["divergent_branches"] += len(np.unique(lanes.row[1:][parting]))
        routes = [(at, lanes.threads[targets == at]) for at in sorted(set(node.successors))]
        return [(at, threads) for at, threads in routes if len(threads)]


def _run_guarded(step: Step, lanes: Lanes, guard: Array) -> None:
    active = int(np.count_nonzero(guard)) * (lanes.count if len(guard) == 1 else 1)
    lanes.batch.tally.counts[step.place].update(thread_instructions=active, flops=step.flops * active)
    if active == lanes.count:
        step.run(lanes)
    elif active:
        step.run(some := lanes.subset(chosen := np.flatnonzero(guard)))
        for key in step.writes:
            merged = np.array(lanes.spread(raw(lanes[key])))
            merged[chosen] = raw(some[key])
            lanes[key] = merged
