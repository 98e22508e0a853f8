"""An emulated launch."""

import altair as alt

from ridgeline.records.emulation import Emulation
from ridgeline.report.charts import BOUND_COLOURS, ROOF, Spec, chart_of, finished


def latency_hiding(run: Emulation) -> Spec:
    """With a rule at the warps that this launch can keep resident."""
    points = [{"warps": each.warps_per_sm, "issuing": each.issue_share} for each in run.latency_hiding]
    scale = alt.Scale(domain=[0, run.occupancy.most_warps], nice=False)
    ticks = alt.Axis(values=[each.warps_per_sm for each in run.latency_hiding])
    x = alt.X("warps:Q", title="Resident warps an SM", scale=scale, axis=ticks)
    percentages = alt.Axis(format="%", tickCount=5)
    y = alt.Y("issuing:Q", title="Cycles that issue", scale=alt.Scale(domain=[0, 1]), axis=percentages)
    colour = BOUND_COLOURS["compute"]
    curve = chart_of(points).mark_line(color=colour, point={"color": colour, "size": 60})
    here = chart_of([{"warps": run.occupancy.warps_per_sm}]).encode(x)
    side = {"align": "right", "dx": -5} if run.occupancy.share > 0.5 else {"align": "left", "dx": 5}
    label = here.mark_text(text="occupancy", dy=-8, **side).encode(y=alt.datum(0))
    tooltip = ["warps:Q", alt.Tooltip("issuing:Q", format=".0%")]
    rule = here.mark_rule(color=ROOF, strokeDash=[4, 3])
    return finished(alt.layer(curve.encode(x, y, tooltip=tooltip), rule, label), height=280)
