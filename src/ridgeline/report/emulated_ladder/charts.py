"""What each emulated rung counts."""

from ridgeline.records.ladder import EmulatedLadder
from ridgeline.report.charts import Spec, by_name, chart, colour_by, field, layer, mark
from ridgeline.report.colours import palette
from ridgeline.report.text import plain


def rung_counts(ladder: EmulatedLadder) -> Spec:
    """Each count as a share of the largest of its kind."""
    counted = [(plain(rung.name), rung.counts) for rung in ladder.rungs if rung.counts]
    kinds = {"instructions": "warp_instructions", "global sectors": "global_sectors", "shared passes": "shared_passes"}
    bars = [
        {"rung": name, "kind": kind, "count": getattr(counts, key), "share": getattr(counts, key) / largest}
        for kind, key in kinds.items()
        if (largest := max((getattr(counts, key) for _, counts in counted), default=0))
        for name, counts in counted
    ]
    axis, scale = {"format": "%", "values": [0, 0.25, 0.5, 0.75, 1]}, {"domain": [0, 1.2], "nice": False}
    x = field("share:Q", title="Simulated count, as a share of the largest", axis=axis, scale=scale)
    placed = {"x": x, "y": by_name("rung"), "yOffset": field("kind:N", sort=None)}
    return chart(
        layer(bars, mark("bar"), **placed, color=colour_by("kind", palette(kinds), [bar["kind"] for bar in bars])),
        layer(bars, mark("text", align="left", dx=4, fontSize=11), **placed, text=field("count:Q", format=",d")),
        height=17 * len(bars) + 90,
    )
