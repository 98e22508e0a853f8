"""The lab's curves, and its devices on one roofline."""

from collections.abc import Sequence
from typing import Any

import altair as alt

from ridgeline.records.lab import Curves, Roof
from ridgeline.report.charts import BACKEND_COLOURS, Spec, chart_of, finished
from ridgeline.report.profile.charts import decades
from ridgeline.report.text import plain

SHAPES = ("circle", "square", "triangle-up", "triangle-down", "diamond", "cross")


def _colour(field: str, names: Sequence[str], columns: int) -> Any:
    legend = alt.Legend(title=None, orient="top", columns=columns, labelLimit=420, symbolOpacity=1)
    return alt.Color(f"{field}:N", scale=alt.Scale(domain=list(names), range=list(BACKEND_COLOURS)), legend=legend)


def _logarithmic(channel: Any, field: str, low: float, high: float, title: str, form: str) -> Any:
    scale = alt.Scale(type="log", domain=[low, high], nice=False)
    return channel(f"{field}:Q", scale=scale, axis=alt.Axis(values=decades(low, high), format=form), title=title)


def curves(drawn: Curves) -> Spec:
    points = [{"line": plain(name), "x": x, "y": y} for name, line in drawn.lines.items() for x, y in line]
    ticks = sorted({x for line in drawn.lines.values() for x, _ in line})
    axis = alt.Axis(values=ticks[:: 1 + len(ticks) // 9], format=",.0f", grid=False, labelOverlap=True)
    chart = chart_of(points).mark_line(point=True)
    chart = chart.encode(
        alt.X("x:Q", title=plain(drawn.x_title), scale=alt.Scale(type="log", nice=False), axis=axis),
        alt.Y("y:Q", title=plain(drawn.y_title)),
        color=_colour("line", [plain(name) for name in drawn.lines], 3),
        tooltip=["line:N", alt.Tooltip("x:Q", format=",.0f"), alt.Tooltip("y:Q", format=",.3r")],
        description="line:N",  # or Vega-Lite builds an expression from the axes' titles, which may be someone else's
    )
    return finished(chart, height=300)


def joint_roofline(roofs: Sequence[Roof]) -> Spec | None:
    """A forecast's roof is dashed, and its ops hollow."""
    if not (dots := [dot for roof in roofs for dot in roof.dots]):
        return None
    names = [plain(f"{roof.device}, {roof.dtype} ({roof.origin})") for roof in roofs]
    intensities = [*(roof.ridge for roof in roofs), *(dot.intensity for dot in dots)]
    left, right = min(intensities) / 2, max(intensities) * 2
    bottom = min(*(d.flops_per_s for d in dots), *(left * roof.bandwidth for roof in roofs)) / 2
    top = max(*(d.flops_per_s for d in dots), *(roof.peak_flops for roof in roofs)) * 2
    lines, points = [], []
    for name, roof in zip(names, roofs, strict=True):
        shared = {"device": name, "measured": roof.origin == "measured"}
        lines += [shared | {"x": x, "y": min(roof.peak_flops, x * roof.bandwidth)} for x in (left, roof.ridge, right)]
        points += [shared | {"x": dot.intensity, "y": dot.flops_per_s, "op": plain(dot.op)} for dot in roof.dots]
    x = _logarithmic(alt.X, "x", left, right, "Intensity (FLOPs a byte)", "~g")
    y = _logarithmic(alt.Y, "y", bottom, top, "FLOPs a second (M million, G billion, T trillion)", "~s")
    colour = _colour("device", names, 1)
    layers = [
        chart_of(p for p in lines if p["measured"] == measured).mark_line(strokeDash=dashes).encode(x, y, color=colour)
        for measured, dashes in ((True, [1, 0]), (False, [6, 4]))
    ]
    legend = alt.Legend(title=None, orient="bottom", columns=3, symbolStrokeColor="#98a2ad", symbolFillColor="#98a2ad")
    shape = alt.Shape("op:N", sort=None, scale=alt.Scale(range=list(SHAPES)), legend=legend)
    tooltip = [
        "op:N",
        "device:N",
        alt.Tooltip("x:Q", format=".3r", title="FLOP/B"),
        alt.Tooltip("y:Q", format=".3s", title="FLOP/s"),
    ]
    layers += [
        chart_of(p for p in points if p["measured"] == measured)
        .mark_point(filled=measured, size=90, opacity=0.9)
        .encode(x, y, color=colour, shape=shape, tooltip=tooltip)
        for measured in (True, False)
    ]
    return finished(alt.layer(*layers), height=480 + 16 * len(roofs))
