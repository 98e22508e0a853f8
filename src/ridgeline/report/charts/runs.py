"""A ladder's rungs and a training run's losses."""

import altair as alt

from ridgeline.records import Ladder
from ridgeline.records.ladder import EmulatedLadder
from ridgeline.records.training import Training
from ridgeline.report import ladder_text, text, training_text
from ridgeline.report.charts.common import (
    BACKEND_COLOURS,
    KIND_COLOURS,
    LOSS_COLOURS,
    MAX_POINTS,
    ROOF,
    Spec,
    chart_of,
    colour_by,
    finished,
)


def rungs(ladder: Ladder) -> Spec:
    """A bar for each kernel, as long as its share of the roof."""
    kinds = dict(zip(("rung", "yours", "peer", "instruction set"), KIND_COLOURS, strict=True))
    bars = []
    for order, rung in enumerate(ladder.rungs):
        time, _, rate, _, _, error = ladder_text.cells(ladder, rung)
        figures = f"{time}, {rate} {ladder_text.rate_unit(ladder)}" if rung.time_s else time
        bar = {"order": order, "share": rung.roof_share or 0, "kind": kinds[rung.kind], "name": text.plain(rung.name)}
        bars.append(bar | {"idea": ladder_text.aside(rung), "figures": figures + (error and f", error {error}")})
    longest = max(1.0, *(rung.roof_share or 0 for rung in ladder.rungs))
    y = alt.Y("order:O", axis=None)
    axis = alt.Axis(format="%", tickCount=5, grid=False)
    x = alt.X("share:Q", title="Share of the roof", axis=axis, scale=alt.Scale(domain=[0, longest], nice=False))
    colour = colour_by("kind", KIND_COLOURS, [kinds[rung.kind] for rung in ladder.rungs])
    tooltip = ["name:N", "idea:N", "figures:N", alt.Tooltip("share:Q", format=".0%")]
    drawn = chart_of(bars).mark_bar(height=11, yOffset=7).encode(x, y, color=colour, tooltip=tooltip)
    tracks = chart_of(bars).mark_bar(height=11, yOffset=7, color=ROOF, opacity=0.12).encode(y, x=alt.datum(1))
    roof = chart_of([{"share": 1}]).mark_rule(color=ROOF, strokeDash=[4, 3]).encode(x)
    names = chart_of(bars).mark_text(align="left", dy=-7, fontSize=12, limit=alt.expr("width - 215"))
    figures = chart_of(bars).mark_text(align="right", dx=-5, dy=-7, fontSize=11)
    labels = names.encode(y, x=alt.value(0), text="name:N"), figures.encode(y, x=alt.value("width"), text="figures:N")
    return finished(alt.layer(tracks, drawn, roof, *labels), height=36 * len(bars) + 70)


def rung_counts(ladder: EmulatedLadder) -> Spec:
    """Each count as a share of the largest of its kind."""
    counted = [(text.plain(rung.name), rung.counts) for rung in ladder.rungs if rung.counts]
    kinds = {"instructions": "warp_instructions", "global sectors": "global_sectors", "shared passes": "shared_passes"}
    bars = [
        {"rung": name, "kind": kind, "count": getattr(counts, key), "share": getattr(counts, key) / largest}
        for kind, key in kinds.items()
        if (largest := max((getattr(counts, key) for _, counts in counted), default=0))
        for name, counts in counted
    ]
    axis, scale = alt.Axis(format="%", values=[0, 0.25, 0.5, 0.75, 1]), alt.Scale(domain=[0, 1.2], nice=False)
    base = chart_of(bars).encode(
        alt.X("share:Q", title="Simulated count, as a share of the largest", axis=axis, scale=scale),
        alt.Y("rung:N", sort=None, title=None),
        yOffset=alt.YOffset("kind:N", sort=None),
    )
    colour = colour_by("kind", dict(zip(kinds, BACKEND_COLOURS, strict=False)), [str(bar["kind"]) for bar in bars])
    labels = base.mark_text(align="left", dx=4, fontSize=11).encode(text=alt.Text("count:Q", format=",d"))
    return finished(base.mark_bar().encode(color=colour) + labels, height=17 * len(bars) + 90)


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
