"""When each block of memory is made and freed, and what it is for, from a step's allocations and the censuses."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf

from ridgeline.cost.calls import BACKWARD_SCOPE, Call
from ridgeline.records import BETWEEN_OPS, Allocation, Op, Site, Tensor
from ridgeline.records.census import Around, Census, Owner, Stored
from ridgeline.records.source import MemoryKind, StepPhase

ZERO_GRAD = "Optimizer.zero_grad"
ROUNDED_BYTES = 2**21  # CUDA's allocator adds less than this to a block
LASTING = ("parameters", "optimizer state")


@dataclass(eq=False, slots=True)
class Block:
    address: int
    bytes: int
    kind: MemoryKind = "other"
    module: str | None = None
    site: Site = Site()  # noqa: RUF009
    op: str | None = None  # that made it
    step: int | None = None  # in which it was made, among those that were followed in a row
    owners: tuple[Owner, ...] = ()
    born_s: float = -inf  # if the step found it
    freed_s: float = inf
    used_s: float = -inf  # the end of the last op that took it
    is_sized: bool = True  # or else it is as large as the largest view of it that an op took
    is_mapped: bool = False
    is_counted: bool = True

    def parts(self) -> Iterator[Owner]:
        """They add up to its size. Several parameters can share a storage."""
        left = self.bytes
        for owner in self.owners:
            yield owner if owner.bytes <= left else owner._replace(bytes=left)
            left = max(0, left - owner.bytes)
        if left:
            yield Owner(self.kind, self.module, left)

    def adopt(self, stored: Stored) -> None:
        if stored.owners and (stored.owners[0].module or not self.owners):
            named = stored.owners[0].module or self.kind != stored.owners[0].kind == "optimizer state"
            self.owners = stored.owners if named else tuple(o._replace(module=self.module) for o in stored.owners)
            self.kind, self.module = self.owners[0].kind, self.owners[0].module if len(self.owners) == 1 else None


class Lifetimes:
    """One step's blocks. With `everything`, tensors count that the step has nothing to do with.

    `earlier` are the blocks that the step before left. torch reports no free of a CPU block that is older than the
    profiler, so such a block ends with its last use: too early if anything, and later steps are exact.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        device: str,
        around: Around = Around(),  # noqa: B008
        *,
        earlier: Sequence[Block] = (),
        number: int = 0,
        everything: bool = False,
    ) -> None:
        before, after, self._apart = around.before, around.after, around.apart
        self.blocks: list[Block] = []
        self._device, self._number, self._everything = device, number, everything
        self._live: dict[int, Block] = {}
        self._seen: set[int] = set()
        census = after or before
        self._parameters = census.parameters if census else frozenset()
        self._hides_optimizers = bool(census and not census.optimized)  # as gc.freeze() does
        events = [(event, call) for call in calls for event in call.events()]
        self.start_s = min((event.start_s for event, _ in events), default=0.0)
        self.end_s = max((event.end_s for event, _ in events), default=0.0)
        self._zeroed_s = min((e.start_s for e, _ in events if e.name.startswith(ZERO_GRAD)), default=-inf)
        self._trained = {call.site for call in calls if call.phase == "backward"}
        self._has_model = any(call.module and call.phase == "forward" for call in calls)
        ops = [(call.op.start_s, self._phase(call, call.site)) for call in calls if self._is_placed(call)]
        nodes = [(event.start_s, "backward") for event, _ in events if event.name.startswith(BACKWARD_SCOPE)]
        self._phases: list[tuple[float, StepPhase]] = sorted([*ops, *nodes])  # type: ignore[list-item]
        self._find(before, earlier)
        self._follow(calls, events)
        self._find_gradients(events, after)
        if after:
            self._settle(before, after)

    def share(self, at_s: float) -> float:
        """How far through the step that is."""
        return self._elapsed_s(at_s) / (self._elapsed_s(inf) or 1)

    def _elapsed_s(self, at_s: float) -> float:
        at_s = min(max(at_s, self.start_s), self.end_s)
        apart_s = sum(max(0.0, min(at_s, last_s) - max(first_s, self.start_s)) for first_s, last_s in self._apart)
        return max(0.0, at_s - self.start_s - apart_s)

    def phase_at(self, at_s: float) -> StepPhase:
        at = bisect_right(self._phases, at_s, key=lambda pair: pair[0])
        return self._phases[max(0, at - 1)][1] if self._phases else "other"

    def left(self) -> list[Block]:
        return list(self._live.values())

    @staticmethod
    def _is_placed(call: Call) -> bool:
        return call.name != BETWEEN_OPS and call.phase != "backward" and not call.thread

    def _phase(self, call: Call, site: Site | None) -> StepPhase:
        if call.phase != "forward" or not site:
            return call.phase
        is_forward = site.phase == "other" and (call.module or site in self._trained or not self._has_model)
        return "forward" if is_forward else site.phase

    def _open(self, block: Block) -> Block:
        self.blocks.append(block)
        self._live[block.address] = block
        self._seen.add(block.address)
        return block

    def _find(self, before: Census | None, earlier: Sequence[Block]) -> None:
        # With no graph to hold it, what a census can't see was freed out of sight, or shows up again when it is used.
        is_all_seen = before and not (before.graphs or before.left_out)
        for block in (b for b in earlier if not (before and is_all_seen) or b.address in before.storages):
            self._open(replace(block, born_s=-inf, used_s=-inf, is_counted=self._everything))
        for address, stored in before.storages.items() if before else ():
            if self._device.startswith(stored.device_type):
                if (found := self._live.get(address)) is None or found.bytes < stored.bytes:
                    if found:
                        self.blocks.remove(found)
                    nbytes = sum(owner.bytes for owner in stored.owners) if stored.is_mapped else stored.bytes
                    found = self._open(Block(address, nbytes, is_mapped=stored.is_mapped, is_counted=self._everything))
                    found.kind = "activations" if stored.has_graph else "other"
                found.adopt(stored)

    def _follow(self, calls: Sequence[Call], events: Sequence[tuple[Op, Call]]) -> None:
        moments: list[tuple[float, Call, Op, Allocation | None]] = [(c.op.start_s, c, c.op, None) for c in calls]
        moments += [(block.at_s, call, event, block) for event, call in events for block in event.allocations]
        for _, call, event, allocation in sorted(moments, key=lambda moment: moment[0]):
            if allocation is None:
                for tensor in event.tensors():
                    if tensor.storage and self._device.startswith(tensor.device_type or ""):
                        self._use(tensor.storage, tensor, call)
            elif allocation.bytes > 0:
                self._make(allocation, call, event)
            else:
                self._free(allocation)

    def _use(self, address: int, tensor: Tensor, call: Call) -> None:
        if address not in self._seen:
            self._open(Block(address, 0, is_sized=False))
        if (block := self._live.get(address)) is None:
            return
        if self._hides_optimizers and call.phase == "optimizer" and block.used_s == block.born_s == -inf:
            block.kind = block.kind if block.owners or block.kind != "other" else "optimizer state"
        block.is_counted, block.used_s = True, max(block.used_s, call.op.end_s)
        if block.is_mapped:
            read = (each.nbytes for each in (call.cost.reads if call.cost else ()) if each.storage == address)
            block.bytes = max(block.bytes, sum(read))
        elif not block.is_sized:
            block.bytes = max(block.bytes, tensor.nbytes)
        if tensor.identity in self._parameters and not block.owners:  # as one that FSDP gathers for a moment
            block.kind, block.module = "parameters", call.module

    def _make(self, allocation: Allocation, call: Call, event: Op) -> None:
        address, nbytes, at_s = allocation
        if address in self._live:
            self._drop(self._live[address], by_s=at_s)
        site = (event.site if call.name == BETWEEN_OPS else None) or call.site
        kind: MemoryKind = "activations" if self._phase(call, site) in ("forward", "backward") else "other"
        self._open(Block(address, nbytes, kind, call.module, site or Site(), call.name, self._number, born_s=at_s))

    def _free(self, allocation: Allocation) -> None:
        address, nbytes, at_s = allocation
        if address not in self._seen and self._everything and self._device != "cpu":  # a CPU's size may be stale
            self._open(Block(address, -nbytes))
        if block := self._live.pop(address, None):
            block.freed_s = at_s
            block.is_counted |= block.kind == "gradients" or block.step is not None

    def _drop(self, block: Block, by_s: float = inf) -> None:
        """It was freed with no record."""
        zeroed_s = self._zeroed_s if block.kind == "gradients" else -inf
        block.freed_s = min(by_s, max(block.born_s, block.used_s, zeroed_s))
        block.is_counted |= block.kind == "gradients"
        del self._live[block.address]

    def _find_gradients(self, events: Sequence[tuple[Op, Call]], after: Census | None) -> None:
        """They are what a backward pass makes and leaves behind. If the step ends with that pass, a census knows."""
        nodes = sorted((e.start_s, e.end_s) for e, _ in events if e.name.startswith(BACKWARD_SCOPE))
        others_s = [at_s for at_s, phase in self._phases if phase != "backward"]
        ends_s: dict[int, float] = {}  # of each pass, by the number of other ops before it
        for start_s, end_s in nodes:
            at = bisect_right(others_s, start_s)
            ends_s[at] = max(end_s, ends_s.get(at, -inf))
        for block in self.blocks:
            if block.kind == "activations" and block.born_s > -inf and self.phase_at(block.born_s) == "backward":
                at = bisect_right(others_s, block.born_s)
                is_for_census = after and at == len(others_s) and block.freed_s == inf
                if block.born_s <= ends_s.get(at, -inf) < block.freed_s and not is_for_census:
                    block.kind = "gradients"

    def _settle(self, before: Census | None, after: Census) -> None:
        for address, block in list(self._live.items()):
            if stored := after.storages.get(address):
                block.adopt(stored)
            elif before and address in before.storages and block.born_s == -inf and not after.left_out:
                self._drop(block)
        if self._everything and before and before.cuda_bytes and self._device.startswith("cuda"):
            found = sum(block.bytes for block in self.blocks if block.born_s == -inf)
            self.blocks.append(Block(0, max(0, before.cuda_bytes - found)))  # workspaces, and what old graphs saved


def outlasting(blocks: Sequence[Block], census: Census | None) -> list[Block]:
    """Of the blocks that were alive some steps ago, those that surely are the same ones now."""
    storages = census.storages if census else {}
    lasting = (b for b in blocks if b.kind in LASTING or (b.kind == "other" and b.step is None))
    same = (b for b in lasting if b.address in storages and 0 <= b.bytes - storages[b.address].bytes < ROUNDED_BYTES)
    return [replace(block, step=None) for block in same]
