"""A report as one HTML file that needs no network."""

import re
from functools import cache

import jinja2
import vl_convert
from markupsafe import Markup

from ridgeline import units
from ridgeline.report.text import plain
from ridgeline.report.views import Page


def _prose(text: str) -> Markup:
    """Backticks make code, and all else stays text."""
    parts = re.split(r"`([^`]+)`", text)
    return Markup().join(Markup("<code>{}</code>").format(part) if at % 2 else part for at, part in enumerate(parts))


def new_environment(*packages: str) -> jinja2.Environment:
    """Shared markup is in templates/, and a record's own in its folder. Those of `packages` come first."""
    ours = [jinja2.PackageLoader("ridgeline.report", path) for path in ("templates", ".")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*map(jinja2.PackageLoader, packages), *ours]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(units=units, plain=plain)
    environment.filters["upper_first"] = lambda words: words[:1].upper() + words[1:]
    environment.filters["prose"] = _prose
    return environment


_environment = cache(new_environment)


@cache
def _vega() -> Markup:
    return Markup(vl_convert.javascript_bundle().replace("</script", "<\\/script"))  # type: ignore[call-arg]


def render(page: Page) -> str:
    drawn = {name: spec for name, spec in page.charts.items() if spec}
    return _environment().get_template(page.template).render(page.context, charts=drawn, vega=_vega())


def framed(page: Page) -> str:
    """For a notebook: the frame keeps the page's styles and scripts to itself."""
    frame = '<iframe srcdoc="{}" sandbox="allow-scripts" style="width:100%;height:720px;border:0"></iframe>'
    return str(Markup(frame).format(render(page)))
