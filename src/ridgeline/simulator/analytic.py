"""The closed-form model. Every term comes from the topology and the tile counts; none is fitted.

Each resource bounds the window by the time before it can start, its own work, and what must follow its last piece of
work. The window is the largest bound.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ridgeline.records.simulation import Limiter, Topology
from ridgeline.simulator.schedule import Phase, Share


class Estimate(NamedTuple):
    window_ns: float
    limiter: Limiter


class _Bound(NamedTuple):
    limiter: Limiter
    work_ns: float
    fill_ns: float


class _Times(NamedTuple):
    """What a tile, or an output, of one phase takes on each engine."""

    read_ns: float
    math_ns: float
    write_ns: float

    @staticmethod
    def of(phase: Phase, topology: Topology) -> "_Times":
        read_ns = sum(map(topology.transfer_ns, phase.reads(topology)))
        return _Times(
            read_ns, topology.math_ns(phase.math_flops), topology.transfer_ns(topology.out_bytes) * phase.writes
        )


def busy(topology: Topology, phases: Sequence[Phase]) -> dict[str, tuple[int, float]]:
    """Each engine's jobs, and the time that they take."""
    tiles, outputs = sum(p.tiles for p in phases), sum(p.outputs for p in phases)
    requests = sum(p.tiles * len(p.reads(topology)) + p.outputs * p.writes for p in phases)
    moving = requests, sum(_hbm_ns(topology, phase) for phase in phases)
    math_ns = sum(p.outputs * topology.math_ns(p.math_flops) for p in phases)
    return {
        "dma": moving,
        "hbm": moving,
        "fetch": (tiles, tiles * topology.fetch_ns),
        "store": (outputs, outputs * topology.store_ns),
        "gemm": (tiles, tiles * topology.gemm_ns),
        "math": (sum(p.outputs for p in phases if p.math_flops), math_ns),
    }


def _hbm_ns(topology: Topology, phase: Phase) -> float:
    times = _Times.of(phase, topology)
    return phase.tiles * times.read_ns + phase.outputs * times.write_ns


def estimate(topology: Topology, shares: Sequence[Share]) -> Estimate:
    size = topology.hbm.shared_by
    bounds = [
        bound for first in range(0, len(shares), size) for bound in _bounds(topology, shares[first : first + size])
    ]
    window_ns = max(bound.work_ns + bound.fill_ns for bound in bounds)
    busiest = max(bounds, key=lambda bound: bound.work_ns)
    return Estimate(window_ns, busiest.limiter if busiest.work_ns > window_ns / 2 else "fill")


def _bounds(t: Topology, shares: Sequence[Share]) -> Iterator[_Bound]:
    """For the PEs on one stack, by the one with most to do."""
    share, sharers = max(shares, key=lambda each: sum(phase.tiles for phase in each.phases)), len(shares)
    opening, closing = share.phases[0], share.phases[-1]
    first, last = _Times.of(opening, t), _Times.of(closing, t)

    # Until the first operands arrive, and from the last product to the last byte written.
    arrival_ns = first.read_ns and t.dma.latency_ns + first.read_ns
    drain_ns = last.math_ns + t.store_ns + t.dma.latency_ns + last.write_ns
    product_ns = t.fetch_ns + t.gemm_ns
    # PEs start together, so the last on a stack is behind the others by a read or a write each.
    skew_ns = (sharers - 1) * max(first.read_ns, last.write_ns)
    path_ns = skew_ns + arrival_ns + product_ns + drain_ns
    # Until the first output is ready, at the pace of the slowest stage before it.
    pace_ns = max(sharers * first.read_ns, t.fetch_ns, t.gemm_ns)
    ready_ns = arrival_ns + product_ns + (opening.tiles / opening.outputs - 1) * pace_ns
    # Outputs that are still in flight when the last tile is read. Their stores and writes fill its drain.
    late = math.ceil(min(share.slots(t), closing.tiles) * closing.outputs / closing.tiles)
    filled_ns = t.store_ns + min((late - 1) * t.store_ns, t.gemm_ns + last.math_ns)
    writes_ns = sum(each.phases[-1].outputs for each in shares) * last.write_ns
    late_writes_ns = min(writes_ns, sharers * late * last.write_ns)

    fills: dict[Limiter, float] = {
        "gemm": path_ns - t.gemm_ns,
        "hbm": t.dma.latency_ns + max(0, product_ns + drain_ns - late_writes_ns) if first.read_ns else 0,
        "buffer": path_ns - t.fetch_ns - filled_ns * t.buffer.shared_port,
        "math": skew_ns + ready_ns + drain_ns - last.math_ns,
        # Slots neither start nor finish together: the first tiles follow one another through the slowest stage.
        "slots": skew_ns + (min(share.slots(t), opening.tiles) - 1) * pace_ns,
    }
    work = [_work(t, shares, share, at) for at in range(len(share.phases))]
    total = {name: sum(each[name] for each in work) for name in fills}
    yield from (_Bound(name, total[name], fill_ns) for name, fill_ns in fills.items())
    stores_ns = sum(phase.outputs for phase in share.phases) * t.store_ns
    yield _Bound("buffer", stores_ns, skew_ns + ready_ns + drain_ns - t.store_ns)
    yield _Bound("hbm", writes_ns, ready_ns + drain_ns - last.write_ns)
    if share.dependents:
        # Where another stage is slower in one phase, the busiest waits for it, but for the backlog that slots hold.
        limiter, backlog = max(total, key=total.__getitem__), share.rounds * (share.slots(t) - 1)
        lost_ns = sum(
            max(0, max(each.values()) * (1 - backlog / phase.tiles) - each[limiter])
            for phase, each in zip(share.phases, work, strict=True)
        )
        yield _Bound(limiter, total[limiter], fills[limiter] + lost_ns)
        yield _Bound("fill", 0, skew_ns + arrival_ns + _chain_ns(t, share) + drain_ns)


def _chain_ns(t: Topology, share: Share) -> float:
    """FETCH goes in order, so the pipeline empties in each round while the last kept output makes its way to STORE."""
    (kept, written), rounds = share.phases, share.rounds
    kept_ns = t.math_ns(kept.math_flops)
    product_pace_ns, output_pace_ns = max(t.fetch_ns, t.gemm_ns), max(kept_ns, t.store_ns)
    depth, written_pace_ns = kept.tiles / kept.outputs, max(t.math_ns(written.math_flops), t.store_ns)
    outputs_ns = (kept.outputs - rounds) * output_pace_ns
    following_ns = max(
        (kept.tiles + share.dependents - rounds) * product_pace_ns,
        (rounds * depth + share.dependents - rounds) * product_pace_ns + outputs_ns,
        (written.outputs - 1) * written_pace_ns + outputs_ns,
    )
    return rounds * (t.fetch_ns + t.gemm_ns + kept_ns + t.store_ns) + following_ns + min(t.fetch_ns, t.gemm_ns)


def _work(t: Topology, shares: Sequence[Share], share: Share, at: int) -> dict[Limiter, float]:
    phase = share.phases[at]
    times = _Times.of(phase, t)
    read_ns, write_ns = (each_ns and t.dma.latency_ns + each_ns for each_ns in (times.read_ns, times.write_ns))
    # Little's law: the slots' total time of use, over their number.
    held_ns = phase.tiles * (read_ns + t.fetch_ns + t.gemm_ns) + phase.outputs * (times.math_ns + t.store_ns + write_ns)
    return {
        "gemm": phase.tiles * t.gemm_ns,
        "hbm": sum(_hbm_ns(t, each.phases[at]) for each in shares),
        "buffer": phase.tiles * t.fetch_ns + phase.outputs * t.store_ns * t.buffer.shared_port,
        "math": phase.outputs * times.math_ns,
        "slots": held_ns / share.slots(t),
    }
