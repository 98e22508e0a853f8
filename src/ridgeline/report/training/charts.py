"""A training run's losses."""

from ridgeline.records.training import Training
from ridgeline.report.charts import Spec, chart, colour_by, field, layer, mark, when
from ridgeline.report.colours import palette
from ridgeline.report.training import text

MAX_POINTS = 800


def losses(run: Training) -> Spec:
    """A long run's training loss is averaged over runs of steps."""
    points = [{"step": step, "loss": loss, "kind": "training"} for step, loss in text.binned(run.losses, MAX_POINTS)]
    points += [{"step": each.step, "loss": each.loss, "kind": "validation"} for each in run.validation]
    placed = {
        "x": field("step:Q", title="updates made", axis={"tickMinStep": 1, "format": ",d", "tickCount": 8}),
        "y": field("loss:Q", title="loss, in nats a token", scale={"zero": False}),
        "color": colour_by("kind", palette(["training", "validation"]), [point["kind"] for point in points]),
    }
    validation = "datum.kind == 'validation'"
    shown = when("true" if len(run.losses) < 30 else validation, 1, 0)
    tooltip = ["kind:N", field("step:Q", format=",d"), field("loss:Q", format=".4f")]
    return chart(
        layer(points, mark("line", strokeWidth=1.5), **placed, strokeDash=when(validation, [3, 4], [1, 0])),
        layer(points, mark("circle", size=50), **placed, opacity=shown, tooltip=tooltip),
        height=340,
    )
