"""Gives each call in a trace its line and phase, and shares out the moments in which no op or kernel ran."""

from collections import defaultdict

import numpy as np

from ridgeline.arrays import Cover, Floats, Ints, flags, nearest, pick, totals
from ridgeline.records import BETWEEN_OPS, Site
from ridgeline.records.profile import REPLAYED
from ridgeline.traces import idle, stages
from ridgeline.traces.ledger import Ledger
from ridgeline.traces.places import DERIVATIVES
from ridgeline.traces.stacks import Stacks
from ridgeline.traces.stages import BACKWARD, OTHER, STAGES
from ridgeline.traces.timeline import US, Steps, extent

MAX_UNTOLD = 0.5  # of the GPU's time, in kernels that could be any phase's


class Origins:
    """An origin is a number that stands for a stack and a stage."""

    def __init__(self, ledger: Ledger, steps: Steps) -> None:
        self._ledger, self._end = ledger, extent(ledger)
        self.stacks = Stacks(ledger.tree.table, self._end)
        self.stages = stages.find(ledger, steps, self.stacks)
        self._said = stages.stages_of(self.stacks)
        self._sites: dict[int, Site] = {}
        self._of_events = self._find_for_events()
        self.of_entries = self._find_for_entries()

    def site(self, origin: int) -> Site:
        if origin not in self._sites:
            site, phase = self.stacks.sites[origin // len(STAGES)], STAGES[origin % len(STAGES)]
            is_loading = phase == "data" and site.task not in ("tokenising", "garbage collection")
            self._sites[origin] = site._replace(phase=phase, task="loader" if is_loading else site.task)
        return self._sites[origin]

    def of_moments(self, event: Ints, thread: Ints, time: Floats) -> Ints:
        """Those of the ops that they fall in, or else of the Python on their thread. `event` is the innermost."""
        site = self.stacks.at(thread, time)
        stage = pick(self.stages.stage, event, OTHER)
        stage = np.where(stage == OTHER, self.stages.at(time, self._said[site]), stage)
        is_placed = (pick(self._ledger.root, event, -1) >= 0) | (pick(self.stages.stage, event, OTHER) == BACKWARD)
        return np.where(is_placed, pick(self._of_events, event, OTHER), site * len(STAGES) + stage)

    def untold_s(self) -> float:
        """Nothing says which pass queued a kernel that has no launch, or what a whole step's graph holds."""
        ledger, entries = self._ledger, self._ledger.entries
        untold = flags(call.family == REPLAYED for call in ledger.calls)[entries.kind]
        untold[ledger.spans.entry[(ledger.spans.entry >= 0) & ~(ledger.spans.issued >= 0)]] = True
        untold &= ~flags(call.inferred for call in ledger.calls)[entries.kind]
        return float(ledger.counted[untold & (self.of_entries % len(STAGES) == OTHER)].sum()) * US

    def has_phases(self) -> bool:
        busy_s = float(self._ledger.counted.sum()) * US
        return self.stages.is_told and self.untold_s() <= MAX_UNTOLD * busy_s

    def python(self) -> dict[Site, float]:
        """Seconds in which no op ran, or on a GPU no kernel, added up over the devices."""
        ledger, found = self._ledger, defaultdict[Site, float](float)
        entries, spans, count = ledger.entries, ledger.spans, len(STAGES)
        covers = [cover for _, cover in self.stages.windows]
        changes = [self.stacks.edges(self.stages.thread), *(at for cover in covers for at in (cover.start, cover.end))]
        edges = np.unique(np.concatenate([*changes, [0, self._end]]).clip(0, self._end))
        middle = (edges[:-1] + edges[1:]) / 2
        site = self.stacks.at(self.stages.thread, middle)
        origin, in_op = site * count + self.stages.at(middle, self._said[site]), self.stages.working.holds(middle)

        empty, waits = np.zeros(len(middle)), np.zeros(len(entries.kind))
        for device in np.unique(spans.device).tolist() or [0]:
            here = spans[spans.device == device]
            busy = Cover.of(here.start, here.end)
            start, end = np.append(0, busy.end), np.append(busy.start, self._end)
            # Once a kernel is queued, the rest of the gap before it is that kernel's, wherever the host has got to.
            queued = idle.queued_at(np.append(here.ready[busy.opener], np.nan), start, end)
            queued = np.where((queued > start) & (end - queued <= idle.LAUNCH_US), end, queued)  # but for its latency
            waited = np.flatnonzero(queued < end)
            waits += totals(here.entry[busy.opener[waited]], (end - queued)[waited], len(waits))
            empty += Cover.of(start, queued).within(edges[:-1], edges[1:])
        # On a CPU, an op that only calls others has a little time of its own.
        waits += ledger.counted * flags(call.name == BETWEEN_OPS for call in ledger.calls)[entries.kind]
        on_gpu = len(ledger.tree.table.gpu) > 0
        is_backward = pick(self.stages.stage, entries.event, OTHER) == BACKWARD
        waiting = np.where(is_backward, self.of_entries // count * count + BACKWARD, self.of_entries)

        times = np.bincount(np.append(origin * 3 + in_op, waiting * 3 + 1 + on_gpu), np.append(empty, waits))
        for key in np.flatnonzero(times).tolist():
            each = self.site(key // 3)
            is_unseen = not (self.stacks and self.stacks.is_traced) and each.phase != "other"
            if key % 3 == 2:
                each = each._replace(task="queue", library="torch")
            elif each.task in ("python", "library") and (key % 3 or is_unseen):
                each = each._replace(task="dispatch", library="torch")
            found[each] += float(times[key]) * US
        return dict(found)

    def sync_site(self) -> Site | None:
        """Where the host waited longest for the GPU. A wait after the last launch, as the profiler's own, is free."""
        tree, api = self._ledger.tree, self._ledger.tree.table.api
        last_launch = np.nanmax(self._ledger.spans.issued, initial=0)
        waits = np.flatnonzero(idle.blocking(self._ledger) & (api.start < last_launch))
        if not len(waits):
            return None
        origin = self.of_moments(tree.caller[waits], api.thread[waits], api.start[waits])
        return self.site(int(np.bincount(origin, api.length[waits] + 1).argmax()))

    def _find_for_events(self) -> Ints:
        """A backward op has its forward op's. One that has none, as a gradient's accumulation, has `backward()`'s."""
        tree, maker, stage = self._ledger.tree, self._ledger.places.maker, self.stages.stage
        site, is_backward = self.stages.site.copy(), stage == BACKWARD
        site[is_backward] = self.stacks.at(self.stages.thread, tree.host.start[is_backward])
        origin = site * len(STAGES) + stage
        made_by = pick(maker, nearest(tree.parent, maker >= 0), -1)
        made = np.flatnonzero(is_backward & (made_by >= 0))
        for _ in range(DERIVATIVES):
            origin[made] = origin[made_by[made]]
        return np.asarray(origin)

    def _find_for_entries(self) -> Ints:
        tree, spans = self._ledger.tree, self._ledger.spans
        origin = pick(self._of_events, self._ledger.like, OTHER)
        if len(api := tree.table.api):  # a kernel that no op launched has only the moment of its launch
            alone = np.flatnonzero((tree.launch >= 0) & (pick(self._ledger.root, tree.launcher, -1) < 0))
            launch = tree.launch[alone]
            origin[spans.entry[alone]] = self.of_moments(tree.launcher[alone], api.thread[launch], api.start[launch])
        return origin
