"""`ridgeline route`. Its modules import NumPy and SciPy, so each verb imports them when it runs."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ridgeline import store, units
from ridgeline.cli import session
from ridgeline.errors import InputError
from ridgeline.progress import stage
from ridgeline.records.policy import Policy

if TYPE_CHECKING:
    from ridgeline.routing.timings import Timings

app = typer.Typer(
    no_args_is_help=True, help="Learn which backend is fastest for which sizes, here or on another device."
)
SHEETS = 3  # of a map, in the terminal

Sizes = Annotated[
    str | None, typer.Option(metavar="NAMES", help="The size columns, as in batch,N.", show_default="all other numbers")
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
    from ridgeline.report import policy_text
    from ridgeline.routing import mapping

    console = session.console()
    console.print(
        policy_text.render(
            policy, mapping.sheets(policy, timings, SHEETS, 17 if len(timings.sizes) < 3 else 9), console.width
        )
    )


@app.command()
def measure(
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="CSV", help="Write the timings.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, metavar="N", show_default="usable cores")] = None,
    json: session.JsonFlag = False,
) -> None:
    """Time our packed linear kernel, torch and oneDNN over a grid, and refresh the policy that accelerate uses."""
    from ridgeline import tables
    from ridgeline.cli import route_files

    with session.handling_errors():
        threads, paths = (
            session.threads_here(threads),
            route_files.destinations([output] if output else [], [".csv"], []),
        )
        with session.working():
            stage("Importing torch")
            from ridgeline.acceleration import policies

            sweep, policy = policies.refresh(threads)
        session.print_json(policy) if json else _show(policy, sweep.timings())
        for path in paths:
            store.write(path, tables.to_csv(sweep.rows()))
            session.say("", f"Wrote {path}")


@app.command()
def fit(
    csv: Annotated[list[Path], typer.Argument(help="Size columns, backend and ms. Each file is a run on one device.")],
    output: Outputs = None,
    sizes: Sizes = None,
    json: session.JsonFlag = False,
) -> None:
    """Learn a small policy that loses the least time, draw its map, and export it."""
    from ridgeline.cli import route_files as files
    from ridgeline.routing import fitting

    with session.handling_errors():
        inputs = [path.expanduser() for path in csv]
        paths = files.destinations(output, files.CODE + files.PICTURES, inputs)
        with session.working():
            timings = files.timings(inputs, sizes)
            stage("Fitting and cross-validating")
            policy = fitting.fit_and_score(timings)
        session.print_json(policy) if json else _show(policy, timings)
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
    from ridgeline.report import routing_text, terminal
    from ridgeline.routing import calibration, estimating, export, reading, slowing
    from ridgeline.routing.chips import find, nearest

    with session.handling_errors():
        if (plan or calibrate) and not target:
            raise InputError("--plan and --calibrate are for one chip. Name it with --target.")
        if plan and (calibrate or json):
            raise InputError("--plan only lists points, as CSV. Time them, then give that file to --calibrate.")
        named, calibrate = [files.Named.parse(text) for text in measured], calibrate and calibrate.expanduser()
        table, inputs = files.chip_table(chips, named[0].path)
        inputs += [each.path for each in named] + ([calibrate] if calibrate else [])
        suffixes = (".csv",) if plan else files.CODE + (files.PICTURES if target else (".csv",))
        paths, console = files.destinations(output, suffixes, inputs), session.console()
        with session.working():
            runs = defaultdict(list)
            for each in named:
                runs[each.known_device(table)].append(each.path)
            anchors = {}
            for chip, group in runs.items():
                timings = files.timings(group, sizes)
                kinds, sizes = slowing.kinds_of(timings.backends, backend or ()), ",".join(timings.sizes)
                anchors[chip] = estimating.Anchor(chip, timings, kinds, one_factor=one_factor)
            if not target:
                policies = estimating.table(anchors, table or list(anchors))
            else:
                anchor = anchors[nearest(chip := find(target, table), list(anchors))]
                real = reading.read([calibrate], anchor.timings.sizes, to_compare=False) if calibrate else None
                result, timings = anchor.estimate(chip, real)
        if not target:
            session.print_json(policies) if json else console.print(routing_text.chip_table(policies))
            files.write(paths, policies)
        elif plan:
            template = export.template(calibration.plan(timings, anchor.kinds, plan))
            for path in paths:
                store.write(path, template)
                session.say("", f"Wrote {path}. Fill in ms on {chip.title}, then give it to --calibrate.")
            if not paths:
                session.print_bytes(template)
        else:
            if json:
                session.print_json(result)
            else:
                console.print(routing_text.slowdown(result.slowdown, result.kinds), routing_text.kinds(result.kinds))
                console.print(*map(terminal.note, result.notes), sep="\n", end="\n" * (1 + bool(result.notes)))
                _show(result.policy, timings)
            files.write(paths, result.policy, timings)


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
    from ridgeline.cli import route_files as files
    from ridgeline.report import routing_text
    from ridgeline.routing import reading, slowing, studying

    with session.handling_errors():
        with session.working():
            named = [files.Named.parse(text) for text in measured]
            table, _ = files.chip_table(chips, named[0].path)
            if len(devices := {chip for each in named if (chip := each.device(table))}) > 1:
                raise InputError("These files come from different chips. Give the second one to --against.")
            timings, device, second = (
                files.timings([each.path for each in named], sizes),
                next(iter(devices), None),
                None,
            )
            if against:
                other, device = files.Named.parse(against), device or named[0].known_device(table)
                second = other.known_device(table), reading.read([other.path], timings.sizes)
            fallback: Policy | str | None = None
            if default:
                fallback = next((name for name in timings.backends if name.casefold() == default.casefold()), None)
                if not fallback and not Path(default).expanduser().suffix:
                    raise InputError(f"--default takes a policy's file, or {units.listing(timings.backends, 'or')}.")
                fallback = fallback or Policy.load(default)
            kinds = slowing.kinds_of(timings.backends, backend or ())
            found = studying.study(timings, kinds, device, table, second, fallback)
        session.print_json(found) if json else session.console().print(routing_text.study(found))
