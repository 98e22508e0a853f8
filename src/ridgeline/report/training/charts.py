"""A training run's losses."""

import altair as alt

from ridgeline.records.training import Training
from ridgeline.report.charts import (
    LOSS_COLOURS,
    MAX_POINTS,
    Spec,
    chart_of,
    colour_by,
    finished,
)
from ridgeline.report.training import text as training_text


def losses(run: Training) -> Spec:
    """A long run's training loss is averaged over runs of steps."""
    points = [(step, loss, "training") for step, loss in training_text.binned(run.losses, 2 * MAX_POINTS)]
    points += [(each.step, each.loss, "validation") for each in run.validation]
    base = chart_of({"step": step, "loss": loss, "kind": kind} for step, loss, kind in points).encode(
        x=alt.X("step:Q", title="updates made", axis=alt.Axis(tickMinStep=1, format=",d", tickCount=8)),
        y=alt.Y("loss:Q", title="loss, in nats a token", scale=alt.Scale(zero=False)),
        color=colour_by("kind", LOSS_COLOURS, [kind for _, _, kind in points]),
    )
    shown = "true" if len(run.losses) < 30 else "datum.kind == 'validation'"
    dots = base.mark_circle(size=50).encode(
        opacity=alt.when(shown).then(alt.value(1)).otherwise(alt.value(0)),
        tooltip=["kind:N", alt.Tooltip("step:Q", format=",d"), alt.Tooltip("loss:Q", format=".4f")],
    )
    dashes = alt.when("datum.kind == 'validation'").then(alt.value([3, 4])).otherwise(alt.value([1, 0]))
    return finished(base.mark_line(strokeWidth=1.5).encode(strokeDash=dashes) + dots, height=340)
