"""A forecast's step on each device, and its throughput against latency."""

from collections.abc import Sequence

from ridgeline import units
from ridgeline.records.prediction import Forecast
from ridgeline.report.charts import Spec, by_name, chart, colour_by, field, layer, logarithmic, mark, when
from ridgeline.report.colours import ROOF, palette
from ridgeline.report.forecast import text

DASHES = [[1, 0], [7, 4], [2, 3], [9, 3, 2, 3]]


def forecasts(forecast: Forecast) -> Spec:
    """A bar to each floor and on to its forecast, with a whisker over the interval. The fastest that fits is first."""
    scale, unit = (1, "s") if max(each.high_s for each in forecast.predictions) > 2 else (1e3, "ms")
    named = zip(text.names(forecast), forecast.predictions, strict=True)
    ranked = sorted(named, key=lambda pair: (pair[1].fits is False, pair[1].time_s, pair[1].busy_s))
    pairs = [(name + " (doesn't fit)" * (p.fits is False), p) for name, p in ranked]
    colours = palette(["floor", "ops above it", "waiting for Python"])
    bars = [
        {"device": name, "part": part, "from": start * scale, "to": end * scale, "time": units.seconds(end - start)}
        for name, p in pairs
        for part, start, end in zip(colours, (0, p.floor_s, p.busy_s), (p.floor_s, p.busy_s, p.time_s), strict=True)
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


def throughput(points: Sequence[text.CurvePoint], *, of: str = "") -> Spec | None:
    """Against latency. Up and to the left is better."""
    if not points:
        return None
    values = [point._asdict() | {"ms": 1e3 * point.token_s} for point in points]
    placed = {
        "x": logarithmic("ms", "time a token, in ms", [1e3 * point.token_s for point in points]),
        "y": logarithmic("tokens_per_s", f"{of}tokens a second", [point.tokens_per_s for point in points]),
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
