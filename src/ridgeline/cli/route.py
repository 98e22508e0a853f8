"""`ridgeline route`"""

from pathlib import Path
from typing import Annotated

import typer

from ridgeline.cli import session, shared
from ridgeline.cli.shared import option
from ridgeline.errors import InputError
from ridgeline.progress import stage
from ridgeline.report.terminal import print_bytes, say

Sizes = Annotated[str | None, option("NAMES", "The size columns, as in batch,N.", "from the data")]
Devices = Annotated[
    list[str], typer.Argument(metavar="[CHIP=]CSV...", help="Timings, each on a chip: NAME[:GPU_CORES[:CPU_CORES]].")
]
Chips = Annotated[Path | None, option("CSV", "Chips' cores and scores.", "*chips.csv by the timings")]
Backends = Annotated[
    list[str] | None,
    typer.Option("--backend", metavar="NAME=KIND", help="cpu, compute, bandwidth, or ONE+OTHER if split. Repeatable."),
]
PolicyOutputs = Annotated[list[Path] | None, shared.output(".json, .py or .h, or a map as .html, .svg or .png")]


def measure(
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="CSV", help="Write the timings.")] = None,
    threads: shared.Cores = None,
    json: shared.Json = False,
) -> None:
    """Time our linear kernels and torch over a grid, and refresh the policy that accelerate uses."""
    from ridgeline import tables
    from ridgeline.report.policy import PolicyView, sheet_formats
    from ridgeline.report.writing import Outputs, show
    from ridgeline.routing import export

    threads = shared.threads_here(threads)
    with session.working():
        stage("Importing torch")
        from ridgeline.inference import backends, policies

        sheet = Outputs(sheet_formats(export.measured_sheet([*backends.BACKENDS["linear"], backends.TORCH])), [output])
        sweep, policy = policies.refresh(threads)
    show(PolicyView(policy, sweep.timings()), json=json)
    sheet.save(tables.to_csv(sweep.rows()))


def fit(
    csv: Annotated[list[Path], typer.Argument(help="Size columns, backend and ms. Each file is a run on one device.")],
    output: PolicyOutputs = None,
    sizes: Sizes = None,
    json: shared.Json = False,
) -> None:
    """Learn a small policy that loses the least time, draw its map, and export it."""
    from ridgeline.report.policy import PolicyView
    from ridgeline.report.writing import Outputs
    from ridgeline.routing import fitting, inputs

    outputs = Outputs(PolicyView.formats, output, inputs=csv)
    with session.working():
        timings = inputs.timings([path.expanduser() for path in csv], sizes)
        stage("Fitting and cross-validating")
        policy = fitting.fit_and_score(timings)
    outputs.write(PolicyView(policy, timings), json=json)
    if not (output or json):
        say("To keep it, add -o with policy.json, policy.py, policy.h or map.html")


def estimate(
    measured: Devices,
    target: Annotated[str | None, option("CHIP", "The chip to estimate.", "all in the table")] = None,
    output: PolicyOutputs = None,
    chips: Chips = None,
    backend: Backends = None,
    plan: Annotated[int | None, option("N", "List N points to time on the target, as CSV.", min=1, max=100)] = None,
    calibrate: Annotated[Path | None, option("CSV", "A few real timings from the target.")] = None,
    one_factor: Annotated[
        bool, typer.Option("--one-factor", help="Slow launch-bound and saturated points alike.")
    ] = False,
    sizes: Sizes = None,
    json: shared.Json = False,
) -> None:
    """Give a policy for a chip that nobody measured, or a table of them for every chip."""
    from ridgeline.report.policy import PolicyView, sheet_formats
    from ridgeline.report.routing import ChipTableView, EstimateView
    from ridgeline.report.writing import Outputs, show
    from ridgeline.routing import calibration, estimating, export, inputs
    from ridgeline.routing.chips import find, nearest

    if (plan or calibrate) and not target:
        raise InputError("--plan and --calibrate are for one chip. Name it with --target.")
    if plan and (calibrate or json):
        raise InputError("--plan only lists points, as CSV. Time them, then give that file to --calibrate.")
    named, calibrate = [inputs.Named.parse(text) for text in measured], calibrate and calibrate.expanduser()
    table, read = inputs.chip_table(chips, named[0].path)
    formats = sheet_formats(export.SHEETS) if plan else PolicyView.formats if target else ChipTableView.formats
    outputs = Outputs(formats, output, inputs=[*read, *(each.path for each in named), calibrate])
    with session.working():
        anchors = inputs.anchors(named, table, sizes, backend or (), one_factor=one_factor)
    if not target:
        with session.working():
            policies = estimating.table(anchors, list(dict.fromkeys([*table, *anchors])))
        outputs.write(ChipTableView(policies), json=json)
        return
    with session.working():
        chip = find(target, [*table, *anchors])
        anchor = anchors[nearest(chip, list(anchors))]
        real = inputs.timings([calibrate], sizes, anchor.timings, to_compare=False) if calibrate else None
        result, timings = anchor.estimate(chip, real)
    if plan:
        template = export.template(calibration.plan(timings, anchor.kinds, plan))
        outputs.save(template, f"Fill in ms on {chip.title}, then give it to --calibrate.")
        if not output:
            print_bytes(template)
    else:
        show(EstimateView(result, view := PolicyView(result.policy, timings)), json=json)
        outputs.save(view)


def study(
    measured: Devices,
    against: Annotated[str | None, option("[CHIP=]CSV", "A second real device, to score estimates on.")] = None,
    default: Annotated[str | None, option("BACKEND|POLICY", "What runs where there is no policy.", "the CPU")] = None,
    chips: Chips = None,
    backend: Backends = None,
    sizes: Sizes = None,
    json: shared.Json = False,
) -> None:
    """Report regret: cross-validated, on simulated weaker devices, and on a second real one."""
    from ridgeline.report.routing import StudyView
    from ridgeline.report.writing import show
    from ridgeline.routing import inputs, slowing, studying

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
    show(StudyView(found), json=json)


VERBS = measure, fit, estimate, study
