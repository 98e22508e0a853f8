"""An accelerator sweep: rates by shape and staging, the model against the simulator, stages, and parameters."""

from collections.abc import Callable
from typing import Any

from ridgeline.records.simulation import STAGES, VARIANTS, Result, Sweep
from ridgeline.report.charts import Spec, by_name, chart, colour_by, field, layer, mark, when
from ridgeline.report.colours import BLUE, GREY, ORANGE, ROOF, TEAL, palette
from ridgeline.report.sweep import text

VARIANT_COLOURS: dict[str, str] = dict(zip(VARIANTS, (ORANGE, BLUE, TEAL), strict=True))
MAX_SHAPES, PANEL_WIDTH = 16, 400
TITLES = {
    "hbm": "HBM utilisation",
    "tflops": "TFLOP/s against peak",
    "macs": "Analytic MAC utilisation",
    "agreement": "Analytic against simulated",
    "stages": "Stage breakdown",
    "gains": "Speed-up by parameter",
}


def panels(sweep: Sweep) -> dict[str, Spec]:
    """By the keys of TITLES. A chart with nothing to show is left out."""
    rows = _first_shapes(sweep.rows)
    simulated = [row for row in sweep.rows if row.source == "simulated"]
    peak = sweep.topology.peak_tflops
    drawn = {
        "hbm": _bars(rows, lambda row: row.hbm_utilization, "Share of bandwidth, with padding", 1, ".0%"),
        "tflops": _bars(rows, lambda row: row.tflops, f"Useful TFLOP/s, of {peak:g}", peak, ".3r"),
        "macs": _bars(rows, lambda row: row.analytic_efficiency, "Useful share of peak", 1, ".0%"),
    }
    if simulated:
        drawn |= {"agreement": _agreement(simulated), "stages": _stages(_first_shapes(simulated))}
    cells = _gain_cells(sweep, {row.name for row in rows})
    return drawn | ({"gains": _gains(cells, text.varied(sweep))} if cells else {})


def _first_shapes(rows: list[Result]) -> list[Result]:
    names = list(dict.fromkeys(row.name for row in rows))[:MAX_SHAPES]
    return [row for row in rows if row.name in names]


def all_in_one(sweep: Sweep) -> Spec:
    drawn = [
        {"layer": spec["layer"], "width": PANEL_WIDTH, "height": spec["height"] - 80}
        | {"title": {"text": TITLES[name], "anchor": "start"}}
        for name, spec in panels(sweep).items()
    ]
    scales = {"color": "independent", "shape": "independent"}
    return {"concat": drawn, "columns": 3, "spacing": 36, "resolve": {"scale": scales}}


def _bars(rows: list[Result], figure: Callable[[Result], float | None], title: str, roof: float, form: str) -> Spec:
    bars = [
        {"shape": text.label(row), "staging": row.variant, "value": figure(row) or 0, "padded": row.under_tile}
        | {"source": row.source or row.problem, "mark": "~" * (row.source == "analytic"), "fits": not row.problem}
        for row in rows
    ]
    axis = {"format": "~%" if form.endswith("%") else "~r", "values": [roof * quarter / 4 for quarter in range(5)]}
    x = field("value:Q", title=title, scale={"domain": [0, 1.16 * roof], "nice": False}, axis=axis)
    down = {"y": by_name("shape", labelLimit=220), "yOffset": field("staging:N", sort=list(VARIANTS))}
    colour, faded = colour_by("staging", VARIANT_COLOURS, [row.variant for row in rows]), when("datum.padded", 0.55, 1)
    tooltip = ["shape:N", "staging:N", field("value:Q", format=".3r"), "source:N"]
    shown = {"calculate": f"datum.fits ? datum.mark + format(datum.value, '{form}') : 'no fit'", "as": "shown"}
    # In a column past the roof, whose line would cross a figure at the end of a long bar.
    labels = layer(bars, mark("text", align="left", dx=5, fontSize=10), x={"datum": roof}, **down, text="shown:N")
    return chart(
        layer(bars, mark("bar"), x=x, **down, color=colour, fillOpacity=faded, tooltip=tooltip),
        layer([{"value": roof}], mark("rule", color=ROOF, strokeDash=[4, 3]), x=x),
        labels | {"transform": [shown]},
        height=max(14 * len(rows), 24 * len({row.name for row in rows})) + 100,
    )


def _agreement(rows: list[Result]) -> Spec:
    points = [
        {"shape": text.label(row), "staging": row.variant, "size": "under a tile" if row.under_tile else "whole tiles"}
        | {"simulated": row.efficiency, "analytic": row.analytic_efficiency}
        for row in rows
    ]
    scale, axis = {"domain": [0, 1]}, {"format": "%", "tickCount": 5}
    x = field("simulated:Q", title="Simulated share of peak", scale=scale, axis=axis)
    y = field("analytic:Q", title="Analytic share of peak", scale=scale, axis=axis)
    equal = [{"simulated": end, "analytic": end} for end in (0, 1)]
    shapes = {"domain": ["whole tiles", "under a tile"], "range": ["circle", "triangle-up"]}
    dots = layer(
        points,
        mark("point", filled=True, size=80, opacity=0.8),
        x=x,
        y=y,
        color=colour_by("staging", VARIANT_COLOURS, [row.variant for row in rows]),
        shape=field("size:N", scale=shapes, legend={"title": None, "orient": "bottom-right", "symbolFillColor": ROOF}),
        tooltip=["shape:N", "staging:N", field("simulated:Q", format=".2%"), field("analytic:Q", format=".2%")],
    )
    return chart(layer(equal, mark("line", color=ROOF, strokeWidth=1), x=x, y=y), dots, height=440)


def _stages(rows: list[Result]) -> Spec:
    parts = [
        {"row": f"{text.label(row)} {row.variant}", "stage": stage, "order": order, "count": use.count}
        | {"share": use.wall_ns / row.window_ns, "time": text.window(use.wall_ns)}
        for row in rows
        for order, stage in enumerate(STAGES)
        if (use := row.stages.get(stage)) and use.wall_ns and row.window_ns
    ]
    bars = layer(
        parts,
        mark("bar"),
        x=field("share:Q", title="Wall time / window", axis={"tickCount": 4}),
        y=by_name("row", labelLimit=260),
        color=colour_by("stage", palette(STAGES), [part["stage"] for part in parts], columns=2),
        order="order:Q",
        tooltip=["row:N", "stage:N", "time:N", field("share:Q", format=".0%"), "count:Q"],
    )
    return chart(bars, height=15 * len(rows) + 110)


def _gain_cells(sweep: Sweep, names: set[str]) -> list[dict[str, Any]]:
    """A column for each value of a lone parameter. Of several, one for each that gains anywhere, at its best value."""
    alone, cells = len(text.varied(sweep)) == 1, {}
    for at, row in enumerate(sweep.rows):
        for gain in sorted(text.gains(sweep, at), key=lambda gain: gain.speedup or 0):
            if gain.speedup and row.name in names and (alone or gain.speedup >= text.NOTABLE_GAIN):
                column = gain.value if alone else gain.parameter
                cells[at, column] = {
                    "row": f"{text.label(row)} {row.variant}",
                    "column": column,
                    "change": f"{gain.parameter} = {text.spelt(gain.value)}",
                    "speed-up": gain.speedup,
                }
    return list(cells.values())


def _gains(cells: list[dict[str, Any]], parameters: list[str]) -> Spec:
    if len(parameters) == 1:
        x = field("column:O", title=parameters[0], axis={"labelAngle": 0})
    else:
        x = field("column:N", sort=parameters, title="Best value of each", axis={"labelAngle": -45})
    y, speedup = by_name("row", labelLimit=260), field("speed-up:Q", format=".2f")
    most = max(2, *(cell["speed-up"] for cell in cells))
    scale = {"domain": [0, 1, most], "range": [f"{ORANGE}b0", f"{GREY}20", f"{BLUE}b0"], "interpolate": "rgb"}
    colour = field("speed-up:Q", scale=scale, legend=None)
    # Figures shrink to fit their cells. A panel of the sheet has no `width` of its own.
    size = {"expr": f"min(10, 0.42 * (width || {PANEL_WIDTH}) / {len({cell['column'] for cell in cells})})"}
    return chart(
        layer(cells, mark("rect"), x=x, y=y, color=colour, tooltip=["row:N", "change:N", speedup]),
        layer(cells, mark("text", fontSize=size), x=x, y=y, text=speedup),
        height=16 * len({cell["row"] for cell in cells}) + 120,
    )
