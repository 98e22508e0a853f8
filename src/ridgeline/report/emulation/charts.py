"""How resident warps hide an emulated launch's latency."""

from ridgeline.records.emulation import Emulation
from ridgeline.report.charts import Spec, chart, field, layer, mark
from ridgeline.report.colours import BLUE, ROOF


def latency_hiding(run: Emulation) -> Spec:
    """With a rule at the warps that this launch can keep resident."""
    points = [{"warps": each.warps_per_sm, "issuing": each.issue_share} for each in run.latency_hiding]
    scale, ticks = {"domain": [0, run.occupancy.most_warps], "nice": False}, [point["warps"] for point in points]
    x = field("warps:Q", title="Resident warps an SM", scale=scale, axis={"values": ticks})
    y = field("issuing:Q", title="Cycles that issue", scale={"domain": [0, 1]}, axis={"format": "%", "tickCount": 5})
    line, here = mark("line", color=BLUE, point={"color": BLUE, "size": 60}), [{"warps": run.occupancy.warps_per_sm}]
    side = {"align": "right", "dx": -5} if run.occupancy.share > 0.5 else {"align": "left", "dx": 5}
    return chart(
        layer(points, line, x=x, y=y, tooltip=["warps:Q", field("issuing:Q", format=".0%")]),
        layer(here, mark("rule", color=ROOF, strokeDash=[4, 3]), x=x),
        layer(here, mark("text", text="occupancy", dy=-8, **side), x=x, y={"datum": 0}),
        height=280,
    )
