"""What each emulated rung counts."""

import altair as alt

from ridgeline.records.ladder import EmulatedLadder
from ridgeline.report import text
from ridgeline.report.charts import (
    BACKEND_COLOURS,
    Spec,
    chart_of,
    colour_by,
    finished,
)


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
