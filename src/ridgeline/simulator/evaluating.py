"""One workload in one staging: simulated if it is within the tile limit, and estimated either way."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ridgeline import units
from ridgeline.records.simulation import ENGINES, STAGES, TILE_LIMIT, Result, Topology, Use, Variant
from ridgeline.simulator import analytic, data, events
from ridgeline.simulator.events import History, Span
from ridgeline.simulator.gemm import Gemm
from ridgeline.simulator.schedule import Share, Workload, tiles_in
from ridgeline.simulator.topology import changed


class Evaluation(NamedTuple):
    result: Result
    history: History | None


def evaluate(
    topology: Topology, workload: Workload, variant: Variant, *, tile_limit: int = TILE_LIMIT, carry: bool = False
) -> Evaluation:
    """With `carry`, a simulation of few enough elements moves real values too."""
    shares = workload.shares(topology, variant)
    result = _counted(topology, workload, variant, shares)
    if not result.slots:
        return Evaluation(replace(result, problem=_misfit(topology, workload, variant)), None)

    estimate, history = analytic.estimate(topology, shares), None
    if result.tiles > tile_limit:
        window_ns = estimate.window_ns
        totals = analytic.busy(topology, [phase for share in shares for phase in share.phases])
        engines = {name: Use(n, ns, None, ns / window_ns / _copies(topology, name)) for name, (n, ns) in totals.items()}
        result = replace(result, source="analytic", engines=engines)
    else:
        carry &= workload.elements <= data.MAX_ELEMENTS
        carrier = data.Carrier(topology, workload.arithmetic(topology)) if carry else None
        history = events.simulate(topology, shares, carrier)
        window_ns = history.window_ns
        result = replace(
            result,
            source="simulated",
            engines={name: _use(history.engines[name], window_ns, _copies(topology, name)) for name in ENGINES},
            stages={name: _use(history.stages[name], window_ns, topology.pe.count) for name in STAGES},
            data_matches=carrier and carrier.matches(),
        )
    at_peak_ns = result.flops / (1e3 * topology.peak_tflops)
    timed = replace(
        result,
        window_ns=window_ns,
        tflops=result.flops / window_ns / 1e3,
        efficiency=at_peak_ns / window_ns,
        hbm_utilization=result.bytes / topology.peak_gbs / window_ns,
        analytic_window_ns=estimate.window_ns,
        analytic_efficiency=at_peak_ns / estimate.window_ns,
        limiter=estimate.limiter,
    )
    return Evaluation(timed, history)


def _counted(topology: Topology, workload: Workload, variant: Variant, shares: Sequence[Share]) -> Result:
    phases = [phase for share in shares for phase in share.phases]
    tiles, (m, k, n) = sum(phase.tiles for phase in phases), workload.sizes
    read = sum(phase.tiles * sum(phase.reads(topology)) for phase in phases)
    written = sum(phase.outputs for phase in phases if phase.writes) * topology.out_bytes
    return Result(
        name=workload.name,
        workload="gemm" if isinstance(workload, Gemm) else "attention",
        M=m,
        K=k,
        N=n,
        variant=variant,
        under_tile=m < topology.tile.m or k < topology.tile.k or n < topology.tile.n,
        flops=workload.flops,
        padded_flops=tiles * topology.tile_flops,
        read_bytes=read,
        write_bytes=written,
        bytes=read + written,
        intensity=workload.flops / (read + written),
        tiles=tiles,
        pes=len(shares),
        staged_bytes=max(share.staged_bytes for share in shares),
        slots=min(share.slots(topology) for share in shares),
    )


def _misfit(topology: Topology, workload: Workload, variant: Variant) -> str:
    def need(kib: int) -> tuple[int, int]:
        shares = workload.shares(changed(topology, {"buffer.kib": kib}), variant)
        return max((share.staged_bytes, share.slot_bytes(topology)) for share in shares)

    least = topology.buffer.kib
    staged, slot = need(least)
    # Attention keeps more scores in a larger buffer, so its need grows on the way.
    while (wanted := tiles_in(sum(need(least)), 1024)) > least:
        least = wanted
    needs = f"{units.cache_size(staged)} on chip and " * bool(staged) + f"{units.cache_size(slot)} for a tile in flight"
    return f"needs {needs}: buffer.kib is {topology.buffer.kib} and would have to be {least}"


def _copies(topology: Topology, engine: str) -> int:
    return topology.stacks if engine == "hbm" else topology.pe.count


def _use(spans: Sequence[Span], window_ns: float, copies: int) -> Use:
    busy_ns = wall_ns = reached_ns = 0.0
    for span in sorted(spans):
        busy_ns += span.end_ns - span.start_ns
        wall_ns += max(0, span.end_ns - max(reached_ns, span.start_ns))
        reached_ns = max(reached_ns, span.end_ns)
    return Use(len(spans), busy_ns, wall_ns, busy_ns / window_ns / copies)
