"""A profile, a diff or a ladder as one HTML file that needs no network."""

from functools import cache

import jinja2
import vl_convert
from markupsafe import Markup

from ridgeline import units
from ridgeline.records import Diff, Ladder, Profile
from ridgeline.report import charts, diff_text, ladder_text, text, timeline


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ridgeline.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(units=units, text=text, timeline=timeline)
    return environment


@cache
def _vega() -> Markup:
    return Markup(vl_convert.javascript_bundle().replace("</script", "<\\/script"))  # type: ignore[call-arg]


def profile_page(profile: Profile) -> str:
    specs = {"roofline": charts.roofline(profile), "modules": charts.time_by_module(profile)}
    specs["timeline"] = charts.time_by_step(profile)
    drawn = {name: spec for name, spec in specs.items() if spec}
    return _environment().get_template("profile.html").render(p=profile, charts=drawn, vega=_vega())


def diff_page(diff: Diff) -> str:
    specs = {"modules": charts.changes(diff.modules), "rows": charts.changes(diff.rows)}
    drawn = {name: spec for name, spec in specs.items() if spec}
    return _environment().get_template("diff.html").render(d=diff, charts=drawn, vega=_vega(), diff_text=diff_text)


def ladder_page(ladder: Ladder) -> str:
    drawn = {"rungs": charts.rungs(ladder)}
    return _environment().get_template("ladder.html").render(l=ladder, charts=drawn, vega=_vega(), words=ladder_text)


def framed(page: str) -> str:
    """For a notebook: the frame keeps the page's styles and scripts to itself."""
    frame = '<iframe srcdoc="{}" sandbox="allow-scripts" style="width:100%;height:720px;border:0"></iframe>'
    return str(Markup(frame).format(page))
