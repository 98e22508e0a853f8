"""Engines against their forecasts."""

from ridgeline.records.llm import LlmReport
from ridgeline.report.charts import Spec, by_name, chart, colour_by, field, layer, mark
from ridgeline.report.colours import BLUE, ORANGE, ROOF
from ridgeline.report.forecast.charts import throughput
from ridgeline.report.llm import text

COLOURS = {"measured": BLUE, "predicted (80% interval)": ORANGE, "bound": ROOF}


def engine_rates(report: LlmReport) -> Spec:
    """Decode: against latency for a sweep of batches, and else a bar for each trial, with its forecast and bound."""
    points = list(text.curves(report))
    if len({point.batch for point in points}) > 1 and (against_latency := throughput(points, of="decoded ")):
        return against_latency
    paces = [(text.label(report, trial), trial.decode) for trial in report.trials]
    placed = {
        "x": field("rate:Q", title="decoded tokens a second", axis={"tickCount": 6}),
        "y": by_name("trial", labelLimit=160, ticks=False, domain=False),
        "color": colour_by("kind", COLOURS, columns=2),
        "tooltip": ["trial:N", "kind:N", field("rate:Q", format=",.3~r")],
    }

    def rates(kind: str, start: str, end: str = "") -> list[Spec]:
        return [
            {"trial": name, "kind": kind, "rate": getattr(pace, start), "end": getattr(pace, end or start)}
            for name, pace in paces
            if getattr(pace, start)
        ]

    measured, predicted, bound = COLOURS
    return chart(
        layer(rates(measured, "tokens_per_s"), mark("bar", size=16), **placed),
        layer(rates(predicted, "forecast_low", "forecast_high"), mark("rule", strokeWidth=2), **placed, x2="end"),
        layer(rates(predicted, "forecast_tokens_per_s"), mark("circle", size=70, opacity=1), **placed),
        layer(rates(bound, "bound_tokens_per_s"), mark("tick", size=22, thickness=3, opacity=1), **placed),
        height=110 + 30 * len(paces),
    )
