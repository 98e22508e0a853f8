"""What every chart shares: colours, its data, and its finish for a page or a file."""

from collections.abc import Iterable
from typing import Any

import altair as alt
import vl_convert

Spec = dict[str, Any]
# Mid tones, which read on both a light and a dark page and differ in more than red and green.
BOUND_COLOURS = {"compute": "#3b82d6", "memory": "#e08a1e", "overhead": "#a66bc9"}
PART_COLOURS = {"floor": "#3b82d6", "recoverable": "#e08a1e", "collectives": "#a66bc9", "uncosted": "#98a2ad"}
CHANGE_COLOURS = {"in both": "#98a2ad", "added": "#e08a1e", "saved": "#3b82d6"}
SPLIT_COLOURS = ("#3b82d6", "#a66bc9", "#e08a1e", "#98a2ad")
KIND_COLOURS = {"our rungs": "#3b82d6", "yours": "#e08a1e", "libraries": "#98a2ad", "oneDNN alone": "#a66bc9"}
BACKEND_COLOURS = ("#3b82d6", "#e08a1e", "#a66bc9", "#2a9d8f", "#d1495b", "#98a2ad", "#8d6e3f", "#b5bd2f")
LOSS_COLOURS = {"training": "#3b82d6", "validation": "#e08a1e"}
ROOF = "#7d8894"
MAX_POINTS, MAX_MODULES, MAX_STEPS = 400, 14, 20


def chart_of(values: Iterable[dict[str, Any]]) -> Any:
    return alt.Chart(alt.Data(values=list(values)))


def colour_by(field: str, colours: dict[str, str], present: Iterable[str]) -> Any:
    names = [name for name in colours if name in set(present)]
    scale = alt.Scale(domain=names, range=[colours[name] for name in names])
    return alt.Color(f"{field}:N", scale=scale, legend=alt.Legend(title=None, orient="top", symbolOpacity=1))


def image(spec: Spec, suffix: str, title: str, subtitle: str | list[str]) -> bytes:
    """A chart on its own, as .svg or .png."""
    alone = spec | {"padding": 16} | ({"width": 760, "height": spec["height"] + 50} if "height" in spec else {})
    alone |= {"title": {"text": title, "subtitle": subtitle, "anchor": "start"}, "config": {"view": {"stroke": None}}}
    return (
        vl_convert.vegalite_to_png(alone, scale=2) if suffix == ".png" else vl_convert.vegalite_to_svg(alone).encode()
    )


def finished(chart: Any, *, height: int) -> Spec:
    sized = chart.properties(width="container", height=height, autosize={"type": "fit", "contains": "padding"})
    spec: Spec = sized.to_dict(validate=False)
    del spec["$schema"]  # an address that nothing needs, in a page that must work offline
    return spec
