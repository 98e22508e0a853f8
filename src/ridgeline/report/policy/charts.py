"""Which backend a routing policy picks where."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import altair as alt

from ridgeline.records.policy import Policy
from ridgeline.report import text
from ridgeline.report.charts import BACKEND_COLOURS, ROOF, Spec, chart_of, colour_by, finished
from ridgeline.report.policy import text as policy_text
from ridgeline.routing.mapping import Sheet
from ridgeline.routing.timings import NOTABLE


def _policy_map(policy: Policy, sheet: Sheet) -> Any:
    """Every name is made plain: the image renderer aborts on a control character."""
    cells = [
        {"x": policy_text.size(cell.x), "y": "" if cell.y is None else policy_text.size(cell.y)}
        | {"choice": text.plain(cell.backend), "fastest": cell.best and text.plain(cell.best)}
        | {"regret": cell.regret and round(cell.regret, 2)}
        for cell in sheet.cells
    ]
    xs, ys = (list(dict.fromkeys(cell[axis] for cell in cells)) for axis in "xy")
    across = alt.Axis(labelAngle=0, labelOverlap=True, labelSeparation=6)
    down = alt.Axis(labelOverlap=True) if sheet.y else None
    x = alt.X("x:O", title=text.plain(sheet.x), scale=alt.Scale(domain=xs), axis=across)
    y = alt.Y("y:O", title=text.plain(sheet.y or ""), scale=alt.Scale(domain=ys[::-1]), axis=down)
    colours = dict(zip(map(text.plain, policy.backends), cycle(BACKEND_COLOURS), strict=False))
    columns = min(len(colours), max(2, 330 // (25 + 6 * max(map(len, colours)))))  # to fit a phone
    legend = alt.Legend(title=None, orient="top", symbolOpacity=1, columns=columns, labelLimit=130)
    choice, fastest = (colour_by(field, colours, colours).legend(legend) for field in ("choice", "fastest"))
    base = chart_of(cells).encode(x, y, tooltip=["x:O", "y:O", "choice:N", "fastest:N", "regret:Q"])
    size = alt.value(alt.expr(f"datum.regret > {NOTABLE} ? 150 : 30"))
    dots = base.transform_filter("datum.fastest !== null").mark_circle(opacity=1).encode(color=fastest, size=size)
    title = alt.Title(text.plain(policy_text.point(sheet.fixed)), fontSize=12, color=ROOF)
    return alt.layer(base.mark_rect(opacity=0.45).encode(color=choice), dots).properties(title=title)


def _map_height(sheet: Sheet, count: int) -> int:
    return (26 if count == 1 else 16) * len({cell.y for cell in sheet.cells})


def policy_map(policy: Policy, sheet: Sheet, count: int) -> Spec:
    """One of `count` sheets, for a page."""
    return finished(_policy_map(policy, sheet), height=_map_height(sheet, count) + 100)


def policy_maps(policy: Policy, sheets: Sequence[Sheet]) -> Spec:
    """All of them, for an image."""
    width = 680 if len(sheets) == 1 else 320
    drawn = (_policy_map(policy, s).properties(width=width, height=_map_height(s, len(sheets))) for s in sheets)
    spec: Spec = alt.concat(*drawn, columns=3).to_dict(validate=False)
    return spec
