"""`ridgeline route`. Its modules import NumPy and SciPy, so each verb imports them when it runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ridgeline.cli import session
from ridgeline.errors import InputError
from ridgeline.progress import stage
from ridgeline.records.policy import Policy

if TYPE_CHECKING:
    from ridgeline.records.routing import Chip
    from ridgeline.routing.estimating import Anchor
    from ridgeline.routing.timings import Timings

app = typer.Typer(
    no_args_is_help=True, help="Learn which backend is fastest for which sizes, here or on another device."
)
SHEETS, TICKS, TICKS_A_SHEET = 3, 17, 10  # of a map, in the terminal

Sizes = Annotated[
    str | None,
    typer.Option(metavar="NAMES", help="The size columns, as in batch,N.", show_default="from the data"),
]
Devices = Annotated[
    list[str], typer.Argument(metavar="[CHIP=]CSV...", help="Timings, each on a chip: NAME[:GPU_CORES[:CPU_CORES]].")
]
Chips = Annotated[
    Path | None, typer.Option(metavar="CSV", help="Chips' cores and scores.", show_default="*chips.csv by the timings")
]
Backends = Annotated[
    list[str] | None,
    typer.Option("--backend", metavar="NAME=KIND", help="cpu, compute, bandwidth, or ONE+OTHER if split. Repeatable."),
]
Outputs = Annotated[
    list[Path] | None,
    typer.Option("--output", "-o", help="Write .json, .py or .h, or a map as .html, .svg or .png. Repeatable."),
]


def _show(policy: Policy, timings: "Timings") -> None:
    from ridgeline.report.policy import text as policy_text
    from ridgeline.routing import mapping

    console = session.console()
    sheets = mapping.sheets(policy, timings, SHEETS, TICKS if len(timings.sizes) < 3 else TICKS_A_SHEET)
    console.print(policy_text.render(policy, sheets, console.width))


@app.command()
def measure(
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="CSV", help="Write the timings.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, metavar="N", show_default="usable cores")] = None,
    json: session.JsonFlag = False,
) -> None:
    """Time our linear kernels and torch over a grid, and refresh the policy that accelerate uses."""
    from ridgeline import tables
    from ridgeline.cli import route_files
    from ridgeline.routing import export

    with session.handling_errors():
        threads = session.threads_here(threads)
        with session.working():
            stage("Importing torch")
            from ridgeline.inference import backends, policies

            own = export.measured_sheet([*backends.BACKENDS["linear"], backends.TORCH])
            paths = route_files.destinations([output] if output else [], [".csv"], [], own)
            sweep, policy = policies.refresh(threads)
        session.print_json(policy, route_files.POLICY) if json else _show(policy, sweep.timings())
        for path in paths:
            session.save(path, tables.to_csv(sweep.rows()), own=own)


@app.command()
def fit(
    csv: Annotated[list[Path], typer.Argument(help="Size columns, backend and ms. Each file is a run on one device.")],
    output: Outputs = None,
    sizes: Sizes = None,
    json: session.JsonFlag = False,
) -> None:
    """Learn a small policy that loses the least time, draw its map, and export it."""
    from ridgeline.cli import route_files as files
    from ridgeline.routing import fitting, inputs

    with session.handling_errors():
        read = [path.expanduser() for path in csv]
        paths = files.destinations(output, files.CODE + files.PICTURES, read)
        with session.working():
            timings = inputs.timings(read, sizes)
            stage("Fitting and cross-validating")
            policy = fitting.fit_and_score(timings)
        session.print_json(policy, files.POLICY) if json else _show(policy, timings)
        files.write(paths, policy, timings)
        if not (paths or json):
            session.say("", "To keep it, add -o with policy.json, policy.py, policy.h or map.html")


@app.command()
def estimate(
    measured: Devices,
    target: Annotated[
        str | None, typer.Option(metavar="CHIP", help="The chip to estimate.", show_default="all in the table")
    ] = None,
    output: Outputs = None,
    chips: Chips = None,
    backend: Backends = None,
    plan: Annotated[
        int | None, typer.Option(min=1, max=100, metavar="N", help="List N points to time on the target, as CSV.")
    ] = None,
    calibrate: Annotated[Path | None, typer.Option(metavar="CSV", help="A few real timings from the target.")] = None,
    one_factor: Annotated[
        bool, typer.Option("--one-factor", help="Slow launch-bound and saturated points alike.")
    ] = False,
    sizes: Sizes = None,
    json: session.JsonFlag = False,
) -> None:
    """Give a policy for a chip that nobody measured, or a table of them for every chip."""
    from ridgeline.cli import route_files as files
    from ridgeline.routing import inputs
    from ridgeline.routing.chips import find, nearest

    with session.handling_errors():
        if (plan or calibrate) and not target:
            raise InputError("--plan and --calibrate are for one chip. Name it with --target.")
        if plan and (calibrate or json):
            raise InputError("--plan only lists points, as CSV. Time them, then give that file to --calibrate.")
        named, calibrate = [inputs.Named.parse(text) for text in measured], calibrate and calibrate.expanduser()
        table, read = inputs.chip_table(chips, named[0].path)
        read += [each.path for each in named] + ([calibrate] if calibrate else [])
        suffixes = (".csv",) if plan else files.CODE + (files.PICTURES if target else (".csv",))
        paths = files.destinations(output, suffixes, read, kind=files.POLICY if target else files.TABLE)
        with session.working():
            anchors = inputs.anchors(named, table, sizes, backend or (), one_factor=one_factor)
            chip = find(target, [*table, *anchors]) if target else None
            anchor = anchors[nearest(chip, list(anchors))] if chip else None
            real = (
                inputs.timings([calibrate], sizes, anchor.timings, to_compare=False) if anchor and calibrate else None
            )
        if not (anchor and chip):
            _every_chip(anchors, table, paths, json)
        elif plan:
            _plan(anchor, chip, plan, paths)
        else:
            _one_chip(anchor, chip, real, paths, json)


def _every_chip(anchors: "dict[Chip, Anchor]", table: "list[Chip]", paths: list[Path], json: bool) -> None:
    from ridgeline.cli import route_files
    from ridgeline.report import routing as routing_text
    from ridgeline.routing import estimating

    with session.working():
        policies = estimating.table(anchors, list(dict.fromkeys([*table, *anchors])))
    if json:
        session.print_json(policies, route_files.TABLE)
    else:
        session.console().print(routing_text.chip_table(policies))
    route_files.write(paths, policies)


def _plan(anchor: "Anchor", chip: "Chip", count: int, paths: list[Path]) -> None:
    from ridgeline.routing import calibration, export

    template = export.template(calibration.plan(anchor.estimate(chip)[1], anchor.kinds, count))
    for path in paths:
        session.save(path, template, f"Fill in ms on {chip.title}, then give it to --calibrate.", export.SHEETS)
    if not paths:
        session.print_bytes(template)


def _one_chip(anchor: "Anchor", chip: "Chip", real: "Timings | None", paths: list[Path], json: bool) -> None:
    from ridgeline.cli import route_files
    from ridgeline.report import routing as routing_text

    result, timings = anchor.estimate(chip, real)
    if json:
        session.print_json(result)
    else:
        session.console().print(routing_text.estimate(result))
        _show(result.policy, timings)
    route_files.write(paths, result.policy, timings)


@app.command()
def study(
    measured: Devices,
    against: Annotated[
        str | None, typer.Option(metavar="[CHIP=]CSV", help="A second real device, to score estimates on.")
    ] = None,
    default: Annotated[
        str | None,
        typer.Option(metavar="BACKEND|POLICY", help="What runs where there is no policy.", show_default="the CPU"),
    ] = None,
    chips: Chips = None,
    backend: Backends = None,
    sizes: Sizes = None,
    json: session.JsonFlag = False,
) -> None:
    """Report regret: cross-validated, on simulated weaker devices, and on a second real one."""
    from ridgeline.report import routing as routing_text
    from ridgeline.routing import inputs, slowing, studying

    with session.handling_errors():
        with session.working():
            named = [inputs.Named.parse(text) for text in measured]
            table, _ = inputs.chip_table(chips, named[0].path)
            if len(devices := {chip for each in named if (chip := each.device(table))}) > 1:
                raise InputError("These files come from different chips. Give the second one to --against.")
            timings = inputs.timings([each.path for each in named], sizes)
            device, second = next(iter(devices), None), None
            if against:
                other, device = inputs.Named.parse(against), device or named[0].known_device(table)
                second = other.known_device(table), inputs.timings([other.path], sizes, timings)
            kinds = slowing.kinds_of(timings.backends, backend or ())
            found = studying.study(timings, kinds, device, table, second, inputs.default(default, timings))
        session.print_json(found) if json else session.console().print(routing_text.study(found))
