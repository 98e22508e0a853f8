"""A forecast's step on each device, and its throughput against latency."""

import math
from collections.abc import Sequence

from ridgeline import units
from ridgeline.records.prediction import Forecast
from ridgeline.report.charts import Spec, by_name, chart, colour_by, field, layer, mark, when
from ridgeline.report.colours import ROOF, palette
from ridgeline.report.forecast import text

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
    pairs = list(zip(text.names(forecast), forecast.predictions, strict=True))
    colours = palette(["floor", "predicted above it"])
    bars = [
        {"device": name, "part": part, "from": start * scale, "to": end * scale, "time": units.seconds(end)}
        for name, p in pairs
        for part, start, end in zip(colours, (0, p.floor_s), (p.floor_s, p.time_s), strict=True)
    ]
    spans = [{"device": name, "from": p.low_s * scale, "to": p.high_s * scale} for name, p in pairs]
    x = field("from:Q", title=f"time of a step in {unit}, with its 80% interval", axis={"tickCount": 6})
    y, colour = by_name("device", labelLimit=200, ticks=False, domain=False), colour_by("part", colours)
    return chart(
        layer(bars, mark("bar", size=18), x=x, x2="to", y=y, color=colour, tooltip=["device:N", "time:N"]),
        layer(spans, mark("rule", color=ROOF, strokeWidth=2), x=x, x2="to", y=y),
        *(layer(spans, mark("tick", color=ROOF, size=10, thickness=2), x=end, y=y) for end in ("from:Q", "to:Q")),
        height=80 + 34 * len(pairs),
    )


def _logarithmic(name: str, title: str, values: Sequence[float]) -> Spec:
    """With a few round ticks. Vega's own rule draws nine to a decade and labels some."""
    low, high = min(values) / 1.1, max(values) * 1.1
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    choices = ([step * 10.0**power for power in decades for step in steps] for steps in TICK_STEPS)
    within = [[tick for tick in ticks if low <= tick <= high] for ticks in choices]
    ticks = next((each for each in within if len(each) >= 4), within[-1])
    axis = {"values": ticks, "labelExpr": "format(datum.value, ',.3~r')", "labelOverlap": "greedy"}
    return field(f"{name}:Q", title=title, scale={"type": "log", "nice": False, "domain": [low, high]}, axis=axis)


def throughput(points: Sequence[text.CurvePoint], *, of: str = "") -> Spec | None:
    """Against latency. Up and to the left is better."""
    if not points:
        return None
    values = [point._asdict() | {"ms": 1e3 * point.token_s} for point in points]
    placed = {
        "x": _logarithmic("ms", "time a token, in ms", [1e3 * point.token_s for point in points]),
        "y": _logarithmic("tokens_per_s", f"{of}tokens a second", [point.tokens_per_s for point in points]),
        "color": colour_by("series", palette(point.series for point in points), columns=3, labelLimit=150),
    }
    dashes = field(
        "style:N",
        scale={"domain": list(dict.fromkeys(point.style for point in points)), "range": DASHES},
        legend={"title": None, "orient": "bottom", "columns": 2, "symbolStrokeColor": ROOF, "symbolSize": 600},
    )
    tooltip = ["series:N", "style:N", "batch:Q", *(field(name, format=",.3~r") for name in ("ms:Q", "tokens_per_s:Q"))]
    size = when("datum.style === 'predicted'", 14, 45)
    return chart(
        layer(values, mark("line", strokeWidth=1.8), **placed, strokeDash=dashes, order="batch:Q"),
        layer(values, mark("circle", opacity=1), **placed, size=size, tooltip=tooltip),
        height=420,
    )
