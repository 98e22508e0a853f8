"""Many workloads and stagings on a topology, and again with its parameters changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import msgspec

from ridgeline import store, units
from ridgeline.errors import InputError
from ridgeline.progress import stage
from ridgeline.records.simulation import TILE_LIMIT, VARIANTS, Result, Sweep, Topology, Value, Variant, Variation
from ridgeline.simulator import data, topology
from ridgeline.simulator.evaluating import evaluate
from ridgeline.simulator.events import History
from ridgeline.simulator.schedule import Workload

SAVED_LIMIT_BYTES = 256 * 2**20
MAX_COUNT = 1e60  # beyond any workload, and small enough to multiply as floats
Changes = Sequence[tuple[str, Value]]


@dataclass(frozen=True)
class Plan:
    topology: Topology
    workloads: Mapping[Workload, int]  # and their calls
    variants: Sequence[Variant] = VARIANTS
    changes: Changes = ()
    tile_limit: int = TILE_LIMIT
    carry: bool = False


def changes(base: Topology, texts: Sequence[str]) -> Changes:
    """From `NAME=V1,V2`; `NAME`, for a quarter to four times its value; or `all`, for half and twice each."""
    found: list[tuple[str, Value]] = []
    for text in texts:
        name, given, listed = text.partition("=")
        if name.strip().lower() == "all" and not given:
            found += [(each, v) for each in topology.PARAMETERS for v in topology.neighbours(base, each, (0.5, 2))]
            continue
        name = topology.parameter(name, "--vary")
        typed = [topology.checked(name, each, "--vary") for each in listed.split(",")] if given else None
        if not (values := typed or topology.neighbours(base, name, (0.25, 0.5, 2, 4))):
            raise InputError(f"{name} is 0, which has no multiples. Give the values, as in --vary {name}=1,2,4.")
        found += [(name, value) for value in values]
    return list(dict.fromkeys(found))


def shared_tile_limit(plan: Plan) -> int:
    """The plan's limit, halved until all that is within it totals no more. A profile may have hundreds of GEMMs."""
    rows = [evaluate(plan.topology, *case, tile_limit=0).result for case in product(plan.workloads, plan.variants)]
    tiles, limit = [row.tiles for row in rows if row.slots], plan.tile_limit
    while sum(count for count in tiles if count <= limit) * (1 + len(plan.changes)) > plan.tile_limit:
        limit //= 2
    return limit


def run(plan: Plan, watch: Callable[[Result, History], None] | None = None) -> Sweep:
    cases = list(product(plan.workloads, plan.variants))
    rows = []
    for workload, variant in cases:
        stage(f"Simulating, {workload.name} {variant}")
        result, history = evaluate(plan.topology, workload, variant, tile_limit=plan.tile_limit, carry=plan.carry)
        rows.append(msgspec.structs.replace(result, calls=plan.workloads[workload]))
        if watch and history:
            watch(result, history)
    variations, mixed = [], 0
    for name, value in plan.changes:
        stage(f"Varying the topology, {name} = {value}")
        other, windows = topology.changed(plan.topology, {name: value}), []
        for case, row in zip(cases, rows, strict=True):
            # An estimate is compared with an estimate, or the model's error would pass for a gain.
            result = evaluate(other, *case, tile_limit=0 if row.source == "analytic" else plan.tile_limit).result
            mixed += (row.source, result.source) == ("simulated", "analytic")
            windows.append(result.window_ns)
        variations.append(Variation(name, value, windows))
    notes = []
    if mixed:
        notes.append(f"{units.plural(mixed, 'varied window')} passed the tile limit and came from the analytic model.")
    if plan.carry and (unchecked := sum(row.data_matches is None and not row.problem for row in rows)):
        notes.append(
            f"No values were carried for {units.plural(unchecked, 'row')}: the data mode needs a simulation, "
            f"and at most {data.MAX_ELEMENTS:,} elements."
        )
    return Sweep(topology=plan.topology, tile_limit=plan.tile_limit, rows=rows, variations=variations, notes=notes)


def load(path: Path) -> Sweep | None:
    """None if the file is some other kind, such as a profile."""
    if path.suffix.lower() != ".json" or not path.is_file() or path.stat().st_size > SAVED_LIMIT_BYTES:
        return None
    try:
        text = store.read_text_bytes(path, SAVED_LIMIT_BYTES)
    except InputError:  # the reader of traces mends more, and says the rest
        return None
    try:
        is_sweep = msgspec.json.decode(text, type=store.Header).kind == "simulation"
    except (msgspec.DecodeError, RecursionError):
        is_sweep = b'"simulation"' in text[:200]
    if not is_sweep:
        return None
    with store.decoding(path, "isn't a readable sweep: {}."):
        sweep = store.decode(text, Sweep, path)
    if any(abs(count) > MAX_COUNT for row in sweep.rows for count in (row.flops, row.calls, row.tiles)):
        raise InputError(f"{path} isn't a readable sweep: a row's flops, calls or tiles is past {MAX_COUNT:g}.")
    for at, each in enumerate(sweep.variations):
        name = topology.parameter(each.parameter, str(path))
        if len(each.windows_ns) != len(sweep.rows):
            raise InputError(f"{path} isn't a readable sweep: {name} lacks a window for each row.")
        sweep.variations[at] = Variation(name, topology.checked(name, each.value, path), each.windows_ns)
    return sweep
