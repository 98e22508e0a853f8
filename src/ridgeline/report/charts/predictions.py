"""Forecasts, and engines against theirs."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import altair as alt

from ridgeline import units
from ridgeline.records.llm import LlmReport
from ridgeline.records.prediction import Forecast
from ridgeline.report import forecast_text, llm_text
from ridgeline.report.charts.common import BACKEND_COLOURS, PART_COLOURS, ROOF, Spec, chart_of, colour_by, finished

DASHES = [[1, 0], [7, 4], [2, 3], [9, 3, 2, 3]]
PLAIN_NUMBERS = alt.Axis(format=",~r", tickCount=6)


def forecasts(forecast: Forecast) -> Spec:
    """A bar to each device's floor and on to its forecast, with a whisker over the interval."""
    scale, unit = (1, "s") if max(each.high_s for each in forecast.predictions) > 2 else (1e3, "ms")
    pairs = list(zip(forecast_text.names(forecast), forecast.predictions, strict=True))
    y = alt.Y("device:N", title=None, sort=None, axis=alt.Axis(labelLimit=200, ticks=False, domain=False))
    colours = {"floor": PART_COLOURS["floor"], "predicted above it": PART_COLOURS["recoverable"]}
    bars = chart_of(
        {"device": name, "part": part, "from": start * scale, "to": end * scale, "time": units.seconds(end)}
        for name, p in pairs
        for part, start, end in zip(colours, (0, p.floor_s), (p.floor_s, p.time_s), strict=True)
    ).mark_bar(size=18)
    x = alt.X("from:Q", title=f"time of a step in {unit}, with its 80% interval", axis=alt.Axis(tickCount=6))
    bars = bars.encode(x=x, x2="to:Q", y=y, color=colour_by("part", colours, colours), tooltip=["device:N", "time:N"])
    spans = chart_of({"device": name, "from": p.low_s * scale, "to": p.high_s * scale} for name, p in pairs).encode(y=y)
    ends = [spans.mark_tick(color=ROOF, size=10, thickness=2).encode(x=f"{end}:Q") for end in ("from", "to")]
    whiskers = spans.mark_rule(color=ROOF, strokeWidth=2).encode(x=x, x2="to:Q")
    return finished(alt.layer(bars, whiskers, *ends), height=80 + 34 * len(pairs))


def _curves(points: Sequence[forecast_text.CurvePoint], x: Any, y_scale: Any) -> Spec:
    values = [point._asdict() | {"ms": 1e3 * point.token_s} for point in points]
    series, styles = (list(dict.fromkeys(str(value[key]) for value in values)) for key in ("series", "style"))
    legend = alt.Legend(title=None, orient="top", columns=3, labelLimit=150)
    base = chart_of(values).encode(
        x=x,
        y=alt.Y("tokens_per_s:Q", title="tokens a second", scale=y_scale, axis=PLAIN_NUMBERS),
        color=colour_by("series", dict(zip(series, cycle(BACKEND_COLOURS))), series).legend(legend),
    )
    dashes = alt.StrokeDash(
        "style:N",
        scale=alt.Scale(domain=styles, range=DASHES),
        legend=alt.Legend(title=None, orient="bottom", columns=2, symbolStrokeColor=ROOF, symbolSize=600),
    )
    lines = base.mark_line(strokeWidth=1.8).encode(strokeDash=dashes, order="batch:Q")
    figures = (alt.Tooltip(f"{field}:Q", format=",.3~r") for field in ("ms", "tokens_per_s"))
    sizes = (
        alt.when(alt.FieldOneOfPredicate("style", ["forecast", "bound"])).then(alt.value(14)).otherwise(alt.value(45))
    )
    dots = base.mark_circle(opacity=1).encode(size=sizes, tooltip=["series:N", "style:N", "batch:Q", *figures])
    return finished(lines + dots, height=420)


def throughput(points: Sequence[forecast_text.CurvePoint]) -> Spec | None:
    """Against latency. Up and to the left is better."""
    scale = alt.Scale(type="log", nice=False, padding=16)
    x = alt.X("ms:Q", title="time a token, in ms", scale=scale, axis=PLAIN_NUMBERS)
    return _curves(points, x, scale) if points else None


def engine_rates(report: LlmReport) -> Spec:
    """Decode's throughput: against latency for a sweep of batches, and else against threads."""
    points = list(llm_text.curves(report))
    if llm_text.sweeps_batch(report) and (against_latency := throughput(points)):
        return against_latency
    return _curves(points, alt.X("threads:O", title="threads", axis=alt.Axis(labelAngle=0)), alt.Scale(zero=True))
