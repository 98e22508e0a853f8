"""`ridgeline simulate`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ridgeline.cli import session, shared
from ridgeline.cli.shared import option
from ridgeline.errors import InputError
from ridgeline.records.simulation import TILE_LIMIT, VARIANTS
from ridgeline.report.terminal import print_bytes

MAX_TILES = 1_000_000


def command(
    source: Annotated[
        Path | None,
        typer.Argument(help="A topology (.toml), a profile or trace whose GEMMs to run, or a saved sweep to redraw."),
    ] = None,
    topology: Annotated[Path | None, option("FILE", "The accelerator, in TOML.")] = None,
    shapes: Annotated[list[str] | None, option("MxKxN,...", "GEMMs; 512 is a cube.", "eight shapes")] = None,
    attention: Annotated[
        list[str] | None, option("SIZES,...", "Grouped-query attention: HEADSxKV_HEADSxQUERIESxKEYSxDIM.")
    ] = None,
    causal: Annotated[bool, typer.Option("--causal", help="Mask attention, and skip the masked tiles.")] = False,
    variants: Annotated[list[str] | None, option("NAME,...", f"Stagings: {', '.join(VARIANTS)}.", "all")] = None,
    math: Annotated[str | None, option("relu|gelu", "Pass each GEMM's output through MATH.")] = None,
    set_: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a parameter. Repeatable.")
    ] = None,
    vary: Annotated[
        list[str] | None, option("NAME[=V,...]", "Sweep a parameter, or `all`, to see which limits. Repeatable.")
    ] = None,
    data: Annotated[bool, typer.Option("--data", help="Carry real values, and check them against NumPy.")] = False,
    tile_limit: Annotated[
        int | None,
        option(
            "N",
            "Past this many tiles, the analytic model answers.",
            f"{TILE_LIMIT}, which a profile's GEMMs share",
            min=0,
            max=MAX_TILES,
        ),
    ] = None,
    timeline: Annotated[Path | None, option("FILE", "Write a JSON trace for Perfetto.")] = None,
    print_topology: Annotated[bool, typer.Option("--print-topology", help="Print the default, to edit.")] = False,
    output: shared.ChartOutputs = None,
    json: shared.Json = False,
) -> None:
    from ridgeline import store
    from ridgeline.report.sweep import SweepView
    from ridgeline.report.views import Formats
    from ridgeline.report.writing import Outputs
    from ridgeline.roofline import loading
    from ridgeline.simulator import shapes as shaping
    from ridgeline.simulator import sweeping
    from ridgeline.simulator import topology as topologies
    from ridgeline.simulator.gemm import EPILOGUES
    from ridgeline.simulator.perfetto import Timeline
    from ridgeline.simulator.schedule import Workload

    if print_topology:
        print_bytes(store.to_json(topologies.default()) if json else topologies.default_text().encode())
        return
    source, topology, timeline = (path and path.expanduser() for path in (source, topology, timeline))
    if source and source.suffix.lower() == ".toml":
        if topology:
            raise InputError(f"Both {source} and {topology} are topologies. Give one.")
        source, topology = None, source
    outputs = Outputs(SweepView.formats, output, inputs=[source, topology])
    trace = Outputs(Formats(None, "timeline"), [timeline], inputs=[source, topology])
    if timeline and timeline.resolve() in [path.resolve() for path in outputs.paths]:
        raise InputError(f"--timeline and -o both name {timeline}. Give each its own file.")
    events = Timeline() if timeline else None
    with session.working():
        if sweep := source and sweeping.load(source):
            given = (topology, shapes, attention, causal, variants, math, set_, vary, data, timeline)
            if any(given) or tile_limit is not None:
                raise InputError(f"{source} is a finished sweep, which can only be shown again, or drawn with -o.")
        else:
            base, math = topologies.assigned(topology, set_ or ()), shared.one_of("--math", math, EPILOGUES)
            if causal and not attention:
                raise InputError("--causal applies to --attention. Give both, or neither.")
            if source and (shapes or attention):
                raise InputError(f"{source} supplies the shapes. Leave out --shapes and --attention.")
            if profile := source and loading.load(source):
                calls, notes = shaping.of_profile(profile, math)
                workloads: dict[Workload, int] = dict(calls.items())
            else:
                workloads, notes = shaping.typed(shapes or (), attention or (), causal, math), []
            stagings = shaping.variants(variants or VARIANTS)
            plan = sweeping.Plan(base, workloads, stagings, sweeping.changes(base, vary or ()), carry=data)
            if tile_limit is None:
                tile_limit = sweeping.shared_tile_limit(plan) if source else TILE_LIMIT
            sweep = sweeping.run(replace(plan, tile_limit=tile_limit), events.add if events else None)
            sweep.profile, sweep.math, sweep.notes = profile.name if profile else None, math, notes + sweep.notes
    outputs.write(SweepView(sweep), json=json)
    if events:
        trace.save(events.to_json(), "Open it in Perfetto.")
    if any(row.data_matches is False for row in sweep.rows):
        raise typer.Exit(session.CHECK_FAILED)
