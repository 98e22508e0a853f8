"""Which backend a routing policy picks where."""

from collections.abc import Sequence

from ridgeline.records.policy import Policy
from ridgeline.report.charts import Spec, chart, colour_by, field, layer, mark
from ridgeline.report.colours import ROOF, palette
from ridgeline.report.policy import text
from ridgeline.report.text import plain
from ridgeline.routing.mapping import Sheet
from ridgeline.routing.timings import NOTABLE


def _layers(policy: Policy, sheet: Sheet) -> list[Spec]:
    """Every name is made plain: the image renderer aborts on a control character."""
    cells = [
        {"x": text.size(cell.x), "y": "" if cell.y is None else text.size(cell.y)}
        | {"choice": plain(cell.backend), "fastest": cell.best and plain(cell.best)}
        | {"regret": cell.regret and round(cell.regret, 2)}
        for cell in sheet.cells
    ]
    xs, ys = (list(dict.fromkeys(cell[axis] for cell in cells)) for axis in "xy")
    across = {"labelAngle": 0, "labelOverlap": True, "labelSeparation": 6}
    down = {"labelOverlap": True} if sheet.y else None
    placed = {
        "x": field("x:O", title=plain(sheet.x), scale={"domain": xs}, axis=across),
        "y": field("y:O", title=plain(sheet.y or ""), scale={"domain": ys[::-1]}, axis=down),
        "tooltip": ["x:O", "y:O", "choice:N", "fastest:N", "regret:Q"],
    }
    colours = palette(map(plain, policy.backends))
    columns = min(len(colours), max(2, 330 // (25 + 6 * max(map(len, colours)))))  # to fit a phone
    choice, fastest = (colour_by(name, colours, columns=columns, labelLimit=130) for name in ("choice", "fastest"))
    timed = [cell for cell in cells if cell["fastest"] is not None]
    size = {"value": {"expr": f"datum.regret > {NOTABLE} ? 150 : 30"}}
    return [
        layer(cells, mark("rect", opacity=0.45), **placed, color=choice),
        layer(timed, mark("circle", opacity=1), **placed, color=fastest, size=size),
    ]


def _title(sheet: Sheet) -> Spec:
    return {"title": {"text": plain(text.point(sheet.fixed)), "fontSize": 12, "color": ROOF}}


def _height(sheet: Sheet, count: int) -> int:
    return (26 if count == 1 else 16) * len({cell.y for cell in sheet.cells})


def maps(policy: Policy, sheets: Sequence[Sheet]) -> dict[str, Spec]:
    """Each on its own, for a page."""
    return {
        f"map-{at}": chart(*_layers(policy, sheet), height=_height(sheet, len(sheets)) + 100) | _title(sheet)
        for at, sheet in enumerate(sheets)
    }


def all_in_one(policy: Policy, sheets: Sequence[Sheet]) -> Spec:
    width = 680 if len(sheets) == 1 else 320
    drawn = [
        {"layer": _layers(policy, s), "width": width, "height": _height(s, len(sheets))} | _title(s) for s in sheets
    ]
    return {"concat": drawn, "columns": 3}
