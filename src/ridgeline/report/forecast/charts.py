"""Forecasts, and engines against theirs."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import altair as alt

from ridgeline import units
from ridgeline.records.prediction import Forecast
from ridgeline.report.charts import BACKEND_COLOURS, PART_COLOURS, ROOF, Spec, chart_of, colour_by, finished
from ridgeline.report.forecast import text as forecast_text

DASHES = [[1, 0], [7, 4], [2, 3], [9, 3, 2, 3]]
TICK_STEPS = (
    (1,),
    (1, 3),
    (1, 2, 5),
    (1, 1.5, 2, 3, 5, 7),
    (1, 1.2, 1.4, 1.6, 1.8, 2, 2.2, 2.5, 3, 3.5, *range(4, 10)),
)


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


def _logarithmic(channel: Any, values: Sequence[float]) -> Any:
    """With a few round ticks. Vega's own rule draws nine to a decade and labels some."""
    low, high = min(values) / 1.1, max(values) * 1.1
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    choices = ([step * 10.0**power for power in decades for step in steps] for steps in TICK_STEPS)
    within = [[tick for tick in ticks if low <= tick <= high] for ticks in choices]
    ticks = next((each for each in within if len(each) >= 4), within[-1])
    axis = alt.Axis(values=ticks, labelExpr="format(datum.value, ',.3~r')", labelOverlap="greedy")
    return channel.scale(type="log", nice=False, domain=[low, high]).axis(axis)


def throughput(points: Sequence[forecast_text.CurvePoint], *, of: str = "") -> Spec | None:
    """Against latency. Up and to the left is better."""
    if not points:
        return None
    values = [point._asdict() | {"ms": 1e3 * point.token_s} for point in points]
    series, styles = (list(dict.fromkeys(str(value[key]) for value in values)) for key in ("series", "style"))
    legend = alt.Legend(title=None, orient="top", columns=3, labelLimit=150)
    base = chart_of(values).encode(
        x=_logarithmic(alt.X("ms:Q", title="time a token, in ms"), [1e3 * point.token_s for point in points]),
        y=_logarithmic(alt.Y("tokens_per_s:Q", title=f"{of}tokens a second"), [point.tokens_per_s for point in points]),
        color=colour_by("series", dict(zip(series, cycle(BACKEND_COLOURS))), series).legend(legend),
    )
    dashes = alt.StrokeDash(
        "style:N",
        scale=alt.Scale(domain=styles, range=DASHES),
        legend=alt.Legend(title=None, orient="bottom", columns=2, symbolStrokeColor=ROOF, symbolSize=600),
    )
    lines = base.mark_line(strokeWidth=1.8).encode(strokeDash=dashes, order="batch:Q")
    figures = (alt.Tooltip(f"{field}:Q", format=",.3~r") for field in ("ms", "tokens_per_s"))
    sizes = alt.when(alt.datum.style == "predicted").then(alt.value(14)).otherwise(alt.value(45))
    dots = base.mark_circle(opacity=1).encode(size=sizes, tooltip=["series:N", "style:N", "batch:Q", *figures])
    return finished(lines + dots, height=420)
