"""A ladder's rungs and a training run's losses."""

import altair as alt

from ridgeline.records import Ladder
from ridgeline.report import text
from ridgeline.report.charts import (
    KIND_COLOURS,
    ROOF,
    Spec,
    chart_of,
    colour_by,
    finished,
)
from ridgeline.report.ladder import text as ladder_text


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
