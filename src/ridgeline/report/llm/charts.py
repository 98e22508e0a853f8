"""Engines against their forecasts."""

from typing import Any

import altair as alt

from ridgeline.records.llm import LlmReport
from ridgeline.report.charts import BACKEND_COLOURS, ROOF, Spec, chart_of, colour_by, finished
from ridgeline.report.forecast.charts import throughput
from ridgeline.report.llm import text as llm_text

RATE_COLOURS = {"measured": BACKEND_COLOURS[0], "predicted (80% interval)": BACKEND_COLOURS[1], "bound": ROOF}


def engine_rates(report: LlmReport) -> Spec:
    """Decode: against latency for a sweep of batches, and else a bar for each trial, with its forecast and bound."""
    points = list(llm_text.curves(report))
    if len({point.batch for point in points}) > 1 and (against_latency := throughput(points, of="decoded ")):
        return against_latency
    paces = [(llm_text.label(report, trial), trial.decode) for trial in report.trials]
    y = alt.Y("trial:N", title=None, sort=None, axis=alt.Axis(labelLimit=160, ticks=False, domain=False))
    x = alt.X("rate:Q", title="decoded tokens a second", axis=alt.Axis(tickCount=6))
    colour = colour_by("kind", RATE_COLOURS, RATE_COLOURS).legend(title=None, orient="top", columns=2)
    tooltip = ["trial:N", "kind:N", alt.Tooltip("rate:Q", format=",.3~r")]

    def marks(kind: str, field: str, end: str = "") -> Any:
        rows = (
            {"trial": name, "kind": kind, "rate": getattr(pace, field), "end": getattr(pace, end or field)}
            for name, pace in paces
            if getattr(pace, field)
        )
        return chart_of(rows).encode(x=x, y=y, color=colour, tooltip=tooltip)

    measured, predicted, bound = RATE_COLOURS
    layers = (
        marks(measured, "tokens_per_s").mark_bar(size=16),
        marks(predicted, "forecast_low", "forecast_high").mark_rule(strokeWidth=2).encode(x2="end:Q"),
        marks(predicted, "forecast_tokens_per_s").mark_circle(size=70, opacity=1),
        marks(bound, "bound_tokens_per_s").mark_tick(size=22, thickness=3, opacity=1),
    )
    return finished(alt.layer(*layers), height=110 + 30 * len(paces))
