"""A ladder's rungs against the roof."""

from ridgeline.records import Ladder
from ridgeline.report.charts import Spec, chart, colour_by, field, layer, mark
from ridgeline.report.colours import BLUE, GREY, ORANGE, PURPLE, ROOF
from ridgeline.report.ladder import text
from ridgeline.report.text import plain

COLOURS = {"our rungs": BLUE, "yours": ORANGE, "libraries": GREY, "oneDNN alone": PURPLE}


def rungs(ladder: Ladder) -> Spec:
    """A bar for each kernel, as long as its share of the roof."""
    kinds = dict(zip(("rung", "yours", "peer", "instruction set"), COLOURS, strict=True))
    bars = []
    for order, rung in enumerate(ladder.rungs):
        time, _, rate, _, _, error = text.cells(ladder, rung)
        figures = f"{time}, {rate} {text.rate_unit(ladder)}" if rung.time_s else time
        bar = {"order": order, "share": rung.roof_share or 0, "kind": kinds[rung.kind], "name": plain(rung.name)}
        bars.append(bar | {"idea": text.aside(rung), "figures": figures + (error and f", error {error}")})
    scale = {"domain": [0, max(1.0, *(rung.roof_share or 0 for rung in ladder.rungs))], "nice": False}
    x = field("share:Q", title="Share of the roof", axis={"format": "%", "tickCount": 5, "grid": False}, scale=scale)
    y, colour = field("order:O", axis=None), colour_by("kind", COLOURS, [bar["kind"] for bar in bars])
    tooltip = ["name:N", "idea:N", "figures:N", field("share:Q", format=".0%")]
    name = mark("text", align="left", dy=-7, fontSize=12, limit={"expr": "width - 215"})
    return chart(
        layer(bars, mark("bar", height=11, yOffset=7, color=ROOF, opacity=0.12), x={"datum": 1}, y=y),
        layer(bars, mark("bar", height=11, yOffset=7), x=x, y=y, color=colour, tooltip=tooltip),
        layer([{"share": 1}], mark("rule", color=ROOF, strokeDash=[4, 3]), x=x),
        layer(bars, name, x={"value": 0}, y=y, text="name:N"),
        layer(
            bars, mark("text", align="right", dx=-5, dy=-7, fontSize=11), x={"value": "width"}, y=y, text="figures:N"
        ),
        height=36 * len(bars) + 70,
    )
