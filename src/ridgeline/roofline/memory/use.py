"""Follows memory through a run's recorded steps, one at a time, and keeps little of each."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ridgeline.cost.calls import Call
from ridgeline.cost.lifetimes import Block, Lifetimes, outlasting
from ridgeline.cost.peak_memory import Peak, added_up, peak_of
from ridgeline.grouping import grouped
from ridgeline.records.census import Around
from ridgeline.records.source import Allocated
from ridgeline.roofline.memory.graphs import Needless, Retained, graph_of
from ridgeline.roofline.memory.growth import Followed, Growth, growth_of


class Memory(NamedTuple):
    """What findings are drawn from."""

    peak: Peak
    growth: Growth | None
    needless: list[Needless]  # the largest first
    paths: Mapping[str, str]  # of the user's files
    retained: Retained | None = None


class MemoryUse:
    """With `is_script`, the process is the workload's own: every tensor in it counts, and no more steps are hidden."""

    def __init__(self, device: str, *, is_script: bool = False) -> None:
        self.peak: Peak | None = None
        self._device, self._is_script = device, is_script
        self._steps: list[Followed] = []  # in a row
        self._longest: list[Followed] = []

    def add(self, calls: Sequence[Call], around: Around, *, counts: bool = True) -> None:
        """A step that doesn't count only tells where later steps' tensors came from."""
        before, after, follows, origins, _ = around
        earlier = self._steps[-1].left if self._steps else []
        if not follows:
            made = [Block(at, before.storages[at].bytes, site=site) for at, site in origins] if before else []
            here = [
                block
                for block in made
                if before and self._device.startswith(before.storages[block.address].device_type)
            ]
            earlier, self._steps = here or outlasting(earlier, before), []
        step = Lifetimes(
            calls, self._device, around, earlier=earlier, number=len(self._steps), everything=self._is_script
        )
        self._steps.append(Followed(before, after, graph_of(calls, step.blocks, after), step.left()))
        if counts:
            if len(self._steps) >= len(self._longest):
                self._longest = self._steps.copy()
            # Of equals the later, which knows more of where its tensors came from.
            self.peak = max(filter(None, (peak_of(step), self.peak)), key=lambda peak: peak.bytes)

    def add_unseen(self, nbytes: int) -> None:
        """Memory that was held throughout, out of the profiler's sight."""
        if self.peak and nbytes:
            parts = added_up(
                [*self.peak.parts, Allocated(kind="other", module=None, file=None, line=None, bytes=nbytes)]
            )
            curve = [
                replace(each, bytes=each.bytes | {"other": each.bytes["other"] + nbytes}) for each in self.peak.curve
            ]
            self.peak = Peak(self.peak.bytes + nbytes, parts, curve)

    def _needless(self) -> list[Needless]:
        """A graph that is still alive may yet be used, unless step after step has gone by with no backward pass."""
        steps = self._longest
        ran = {number for step in steps for number in step.graph.ran}
        census = next((step.after for step in reversed(steps) if step.after), None)
        alive = {*census.graphs, *(number for edge in census.edges for number in edge)} if census else set()
        never_trains = not ran and (self._is_script or len(steps) > 1)
        found = (
            each
            for step in steps
            for each in step.graph.needless
            if each.runs_backward or (each.numbers.isdisjoint(ran) and (never_trains or each.numbers.isdisjoint(alive)))
        )
        lines = grouped(sorted(found, key=lambda each: -each.bytes), lambda each: each.site.place)
        return [alike[0] for alike in lines.values()]

    def evidence(self, paths: Mapping[str, str]) -> Memory | None:
        steps = self._longest
        retained = (step.graph.retained for step in steps if step.graph.retained)
        needed = max(retained, key=lambda each: each.is_needed, default=None)
        return self.peak and Memory(self.peak, growth_of(steps, self._device), self._needless(), paths, needed)


def fields_of(memory: Memory, wall_s: float) -> dict[str, Any]:
    """Those of a Profile. The curve is fitted to the step's plain time."""
    return {
        "peak_memory_bytes": memory.peak.bytes,
        "memory": memory.peak.parts,
        "memory_curve": [replace(point, at_s=point.at_s * wall_s) for point in memory.peak.curve],
        "memory_growth_bytes": memory.growth and memory.growth.bytes,
    }
