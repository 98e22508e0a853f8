"""The event simulator. A tile is a process, and an engine serves one at a time, in the order that they ask."""

from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import simpy

from ridgeline.records.simulation import Topology
from ridgeline.simulator.data import Carrier
from ridgeline.simulator.schedule import Share, Tile

Steps = Generator[simpy.Event, Any, None]


class Span(NamedTuple):
    start_ns: float
    end_ns: float
    stage: str
    pe: int
    slot: int
    tile: int  # its position in the PE's order
    bytes: int = 0


@dataclass
class History:
    """A DMA stage lasts from its request to its last byte. The others last as long as their engine serves them."""

    engines: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))
    stages: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))
    window_ns: float = 0


class _Engine:
    """A job's length is known when it asks, so its turn is booked then: one event, where a Resource takes three."""

    def __init__(self) -> None:
        self._free_ns = 0.0

    def book(self, now_ns: float, time_ns: float) -> tuple[float, float]:
        start_ns = max(now_ns, self._free_ns)
        self._free_ns = start_ns + time_ns
        return start_ns, self._free_ns


def simulate(topology: Topology, shares: Sequence[Share], carrier: Carrier | None = None) -> History:
    clock, history = simpy.Environment(), History()
    stacks = [_Engine() for _ in range(topology.stacks)]
    for number, share in enumerate(shares):
        pe = _Pe(clock, topology, number, stacks[number // topology.hbm.shared_by], history, carrier)
        clock.process(pe.issue(share))
    clock.run()
    if len(history.stages["DMA_WRITE"]) != sum(share.phases[-1].outputs for share in shares):
        raise RuntimeError("The pipeline stopped with tiles unwritten.")
    history.window_ns = clock.now
    return history


class _Flight(NamedTuple):
    tile: Tile
    position: int
    slot: int


class _Pe:
    def __init__(
        self,
        clock: simpy.Environment,
        topology: Topology,
        number: int,
        stack: _Engine,
        history: History,
        carrier: Carrier | None,
    ) -> None:
        self._clock, self._topology, self._number = clock, topology, number
        self._stack, self._history, self._carrier = stack, history, carrier
        self._engines = {name: _Engine() for name in ("fetch", "gemm", "math", "store")}
        if topology.buffer.shared_port:
            self._engines["store"] = self._engines["fetch"]
        self._free_slots = simpy.Store(clock)
        self._kept: dict[int, simpy.Event] = {}  # outputs that stay on chip, which later tiles wait for

    def issue(self, share: Share) -> Steps:
        """Starts tiles in order, each when the buffer has a slot for it."""
        self._free_slots.items.extend(range(share.slots(self._topology)))
        turn = self._clock.event().succeed()
        for position, tile in enumerate(share.tiles()):
            slot = yield self._free_slots.get()
            if tile.completes and not tile.phase.writes:
                self._kept[position] = self._clock.event()
            fetched = self._clock.event()
            self._clock.process(self._fly(_Flight(tile, position, slot), turn, fetched))
            turn = fetched

    def _fly(self, flight: _Flight, turn: simpy.Event, fetched: simpy.Event) -> Steps:
        topology, tile = self._topology, flight.tile
        if reads := tile.phase.reads(topology):
            yield from self._transfer("DMA_READ", flight, reads)
        yield turn
        if tile.needs is not None:
            yield self._kept[tile.needs]
        yield from self._serve("FETCH", flight, topology.fetch_ns)
        fetched.succeed()
        yield from self._serve("GEMM", flight, topology.gemm_ns)
        if tile.completes:
            if tile.phase.math_flops:
                yield from self._serve("MATH", flight, topology.math_ns(tile.phase.math_flops))
            yield from self._serve("STORE", flight, topology.store_ns)
            if tile.phase.writes:
                yield from self._transfer("DMA_WRITE", flight, (topology.out_bytes,))
            else:
                self._kept[flight.position].succeed()
        self._free_slots.put(flight.slot)

    def _serve(self, stage: str, flight: _Flight, time_ns: float) -> Steps:
        start_ns, end_ns = self._engines[stage.lower()].book(self._clock.now, time_ns)
        yield self._clock.timeout(end_ns - self._clock.now)
        self._history.engines[stage.lower()].append(self._end(stage, flight, start_ns))

    def _transfer(self, stage: str, flight: _Flight, sizes: Sequence[int]) -> Steps:
        """The latency holds nothing, so any number of requests wait it out together."""
        asked_ns = self._clock.now
        yield self._clock.timeout(self._topology.dma.latency_ns)
        for size in sizes:
            start_ns, end_ns = self._stack.book(self._clock.now, self._topology.transfer_ns(size))
            span = Span(start_ns, end_ns, stage, self._number, flight.slot, flight.position, size)
            self._history.engines["dma"].append(span)
            self._history.engines["hbm"].append(span)
        yield self._clock.timeout(end_ns - self._clock.now)
        self._end(stage, flight, asked_ns)

    def _end(self, stage: str, flight: _Flight, start_ns: float) -> Span:
        span = Span(start_ns, self._clock.now, stage, self._number, flight.slot, flight.position)
        self._history.stages[stage].append(span)
        if self._carrier:
            self._carrier.ended(stage, self._number, flight.slot, flight.tile)
        return span
