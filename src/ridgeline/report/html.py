"""A report as one HTML file that needs no network."""

from collections.abc import Mapping
from functools import cache

import jinja2
import msgspec
import vl_convert
from markupsafe import Markup

from ridgeline import units
from ridgeline.records import Diff, Ladder, Profile
from ridgeline.records.emulation import Emulation
from ridgeline.records.ladder import EmulatedLadder
from ridgeline.records.llm import LlmReport
from ridgeline.records.policy import Policy
from ridgeline.records.prediction import Forecast
from ridgeline.records.simulation import Sweep
from ridgeline.records.training import Training
from ridgeline.report import charts, lessons, text
from ridgeline.report.diff import charts as diff_charts
from ridgeline.report.diff import text as diff_text
from ridgeline.report.emulated_ladder import charts as emulated_ladder_charts
from ridgeline.report.emulated_ladder import text as emulated_ladder_text
from ridgeline.report.emulation import charts as emulation_charts
from ridgeline.report.emulation import text as emulation_text
from ridgeline.report.forecast import charts as forecast_charts
from ridgeline.report.forecast import text as forecast_text
from ridgeline.report.ladder import charts as ladder_charts
from ridgeline.report.ladder import text as ladder_text
from ridgeline.report.llm import charts as llm_charts
from ridgeline.report.llm import text as llm_text
from ridgeline.report.policy import charts as policy_charts
from ridgeline.report.policy import text as policy_text
from ridgeline.report.profile import charts as profile_charts
from ridgeline.report.profile import timeline
from ridgeline.report.sweep import charts as sweep_charts
from ridgeline.report.sweep import text as simulation_text
from ridgeline.report.training import charts as training_charts
from ridgeline.report.training import text as training_text
from ridgeline.routing import mapping
from ridgeline.routing.timings import NOTABLE, Timings

MAX_POINTS = 1000


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader("ridgeline.report", path) for path in ("templates", ".")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(units=units, lessons=lessons, text=text, timeline=timeline)
    return environment


@cache
def _vega() -> Markup:
    return Markup(vl_convert.javascript_bundle().replace("</script", "<\\/script"))  # type: ignore[call-arg]


def page(template: str, specs: Mapping[str, charts.Spec | None], context: Mapping[str, object]) -> str:
    drawn = {name: spec for name, spec in specs.items() if spec}
    return _environment().get_template(template).render(context, charts=drawn, vega=_vega())


def profile_page(profile: Profile) -> str:
    specs = {"roofline": profile_charts.roofline(profile), "modules": profile_charts.time_by_module(profile)}
    return page("profile/page.html", specs | {"timeline": profile_charts.time_by_step(profile)}, {"p": profile})


def diff_page(diff: Diff) -> str:
    specs = {"modules": diff_charts.changes(diff.modules), "rows": diff_charts.changes(diff.rows)}
    return page("diff/page.html", specs, {"d": diff, "diff_text": diff_text})


def ladder_page(ladder: Ladder) -> str:
    return page("ladder/page.html", {"rungs": ladder_charts.rungs(ladder)}, {"l": ladder, "words": ladder_text})


def emulated_ladder_page(ladder: EmulatedLadder) -> str:
    context = {"l": ladder, "words": emulated_ladder_text, "shared": ladder_text}
    return page("emulated_ladder/page.html", {"counts": emulated_ladder_charts.rung_counts(ladder)}, context)


def training_page(run: Training) -> str:
    return page("training/page.html", {"losses": training_charts.losses(run)}, {"t": run, "words": training_text})


def forecast_page(forecast: Forecast) -> str:
    specs = {
        "forecasts": forecast_charts.forecasts(forecast),
        "throughput": forecast_charts.throughput(forecast_text.curves(forecast)),
    }
    return page("forecast/page.html", specs, {"f": forecast, "words": forecast_text})


def llm_page(report: LlmReport) -> str:
    return page("llm/page.html", {"rates": llm_charts.engine_rates(report)}, {"r": report, "words": llm_text})


def policy_page(policy: Policy, timings: Timings) -> str:
    sheets, regrets = mapping.sheets(policy, timings), timings.regrets_of(policy)
    drawn = {f"map-{at}": policy_charts.policy_map(policy, sheet, len(sheets)) for at, sheet in enumerate(sheets)}
    worst = (-regrets).argsort(kind="stable")[:MAX_POINTS]
    times_s = {at: [ms / 1e3 if ms > 0 else None for ms in timings.ms[at]] for at in worst}
    rows = [
        (sizes, policy.choose(**sizes), regrets[at], zip(times_s[at], timings.failed[at], strict=True))
        for at, sizes in zip(worst, timings.named(worst), strict=True)
    ]
    context = {"p": policy, "rows": rows, "total": len(regrets), "notable": NOTABLE, "words": policy_text}
    return page("policy/page.html", drawn, context)


def simulation_page(sweep: Sweep) -> str:
    context = {
        "s": sweep,
        "words": simulation_text,
        "titles": sweep_charts.SWEEP_TITLES,
        "most": sweep_charts.MAX_SHAPES,
    }
    return page(
        "sweep/page.html", sweep_charts.sweep_charts(sweep), context | {"sections": msgspec.to_builtins(sweep.topology)}
    )


def emulation_page(run: Emulation) -> str:
    specs = {"hiding": emulation_charts.latency_hiding(run) if run.latency_hiding else None}
    return page("emulation/page.html", specs, {"r": run, "words": emulation_text})


def framed(document: str) -> str:
    """For a notebook: the frame keeps the page's styles and scripts to itself."""
    frame = '<iframe srcdoc="{}" sandbox="allow-scripts" style="width:100%;height:720px;border:0"></iframe>'
    return str(Markup(frame).format(document))
