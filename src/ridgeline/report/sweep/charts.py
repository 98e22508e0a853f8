"""An accelerator sweep: rates by shape and staging, the model against the simulator, stages, and parameters."""

from collections.abc import Callable
from typing import Any

import altair as alt

from ridgeline.records.simulation import STAGES, VARIANTS, Result, Sweep
from ridgeline.report.charts import BACKEND_COLOURS, ROOF, Spec, chart_of, colour_by, finished
from ridgeline.report.sweep import text as words

VARIANT_COLOURS: dict[str, str] = dict(zip(VARIANTS, ("#e08a1e", "#3b82d6", "#2a9d8f"), strict=True))
STAGE_COLOURS = dict(zip(STAGES, BACKEND_COLOURS, strict=False))
MAX_SHAPES, PANEL_WIDTH = 16, 400
SWEEP_TITLES = {
    "hbm": "HBM utilisation",
    "tflops": "TFLOP/s against peak",
    "macs": "Analytic MAC utilisation",
    "agreement": "Analytic against simulated",
    "stages": "Stage breakdown",
    "gains": "Speed-up by parameter",
}


def sweep_charts(sweep: Sweep) -> dict[str, Spec]:
    """By the keys of SWEEP_TITLES. A chart with nothing to show is left out."""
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
    return drawn | ({"gains": _gains(cells, words.varied(sweep))} if cells else {})


def _first_shapes(rows: list[Result]) -> list[Result]:
    names = list(dict.fromkeys(row.name for row in rows))[:MAX_SHAPES]
    return [row for row in rows if row.name in names]


def sweep_sheet(sweep: Sweep) -> Spec:
    """All of them in one picture."""
    panels = [
        {key: value for key, value in spec.items() if key not in ("config", "autosize")}
        | {
            "width": PANEL_WIDTH,
            "height": spec["height"] - 80,
            "title": {"text": SWEEP_TITLES[name], "anchor": "start"},
        }
        for name, spec in sweep_charts(sweep).items()
    ]
    scales = {"color": "independent", "shape": "independent"}
    return {"concat": panels, "columns": 3, "spacing": 36, "resolve": {"scale": scales}}


def _bars(rows: list[Result], figure: Callable[[Result], float | None], title: str, roof: float, form: str) -> Spec:
    bars = [
        {"shape": words.label(row), "staging": row.variant, "value": figure(row) or 0, "padded": row.under_tile}
        | {"source": row.source or row.problem, "mark": "~" * (row.source == "analytic"), "fits": not row.problem}
        for row in rows
    ]
    scale = alt.Scale(domain=[0, 1.16 * roof], nice=False)
    axis = alt.Axis(format="~%" if form.endswith("%") else "~r", values=[roof * quarter / 4 for quarter in range(5)])
    x = alt.X("value:Q", title=title, scale=scale, axis=axis)
    y = alt.Y("shape:N", sort=None, title=None, axis=alt.Axis(labelLimit=220))
    base = chart_of(bars).encode(x, y, yOffset=alt.YOffset("staging:N", sort=list(VARIANTS)))
    drawn = base.mark_bar().encode(
        color=colour_by("staging", VARIANT_COLOURS, [row.variant for row in rows]),
        fillOpacity=alt.when("datum.padded").then(alt.value(0.55)).otherwise(alt.value(1)),
        tooltip=["shape:N", "staging:N", alt.Tooltip("value:Q", format=".3r"), "source:N"],
    )
    shown = base.transform_calculate(shown=f"datum.fits ? datum.mark + format(datum.value, '{form}') : 'no fit'")
    # In a column past the roof, whose line would cross a figure at the end of a long bar.
    labels = shown.mark_text(align="left", dx=5, fontSize=10).encode(x=alt.datum(roof), text="shown:N")
    limit = chart_of([{"value": roof}]).mark_rule(color=ROOF, strokeDash=[4, 3]).encode(x)
    return finished(alt.layer(drawn, limit, labels), height=max(14 * len(rows), 24 * len({r.name for r in rows})) + 100)


def _agreement(rows: list[Result]) -> Spec:
    points = [
        {"shape": words.label(row), "staging": row.variant, "size": "under a tile" if row.under_tile else "whole tiles"}
        | {"simulated": row.efficiency, "analytic": row.analytic_efficiency}
        for row in rows
    ]
    scale, axis = alt.Scale(domain=[0, 1]), alt.Axis(format="%", tickCount=5)
    x = alt.X("simulated:Q", title="Simulated share of peak", scale=scale, axis=axis)
    y = alt.Y("analytic:Q", title="Analytic share of peak", scale=scale, axis=axis)
    equal = chart_of({"simulated": end, "analytic": end} for end in (0, 1)).mark_line(color=ROOF, strokeWidth=1)
    shapes = alt.Scale(domain=["whole tiles", "under a tile"], range=["circle", "triangle-up"])
    dots = chart_of(points).mark_point(filled=True, size=80, opacity=0.8)
    dots = dots.encode(
        color=colour_by("staging", VARIANT_COLOURS, [row.variant for row in rows]),
        shape=alt.Shape(
            "size:N", scale=shapes, legend=alt.Legend(title=None, orient="bottom-right", symbolFillColor=ROOF)
        ),
        tooltip=[
            "shape:N",
            "staging:N",
            *(alt.Tooltip(f"{name}:Q", format=".2%") for name in ("simulated", "analytic")),
        ],
    )
    return finished(alt.layer(equal.encode(x, y), dots.encode(x, y)), height=440)


def _by_row() -> Any:
    return alt.Y("row:N", sort=None, title=None, axis=alt.Axis(labelLimit=260))


def _stages(rows: list[Result]) -> Spec:
    parts = [
        {"row": f"{words.label(row)} {row.variant}", "stage": stage, "order": order, "count": use.count}
        | {"share": use.wall_ns / row.window_ns, "time": words.window(use.wall_ns)}
        for row in rows
        for order, stage in enumerate(STAGES)
        if (use := row.stages.get(stage)) and use.wall_ns and row.window_ns
    ]
    bars = chart_of(parts).mark_bar()
    bars = bars.encode(
        alt.X("share:Q", title="Wall time / window", axis=alt.Axis(tickCount=4)),
        _by_row(),
        color=colour_by("stage", STAGE_COLOURS, [str(part["stage"]) for part in parts]).legend(
            title=None, orient="top", columns=2
        ),
        order="order:Q",
        tooltip=["row:N", "stage:N", "time:N", alt.Tooltip("share:Q", format=".0%"), "count:Q"],
    )
    return finished(bars, height=15 * len(rows) + 110)


def _gain_cells(sweep: Sweep, names: set[str]) -> list[dict[str, Any]]:
    """A column for each value of a lone parameter. Of several, one for each that gains anywhere, at its best value."""
    alone, cells = len(words.varied(sweep)) == 1, {}
    for at, row in enumerate(sweep.rows):
        for gain in sorted(words.gains(sweep, at), key=lambda gain: gain.speedup or 0):
            if gain.speedup and row.name in names and (alone or gain.speedup >= words.NOTABLE_GAIN):
                column = gain.value if alone else gain.parameter
                cells[at, column] = {
                    "row": f"{words.label(row)} {row.variant}",
                    "column": column,
                    "change": f"{gain.parameter} = {words.spelt(gain.value)}",
                    "speed-up": gain.speedup,
                }
    return list(cells.values())


def _gains(cells: list[dict[str, Any]], parameters: list[str]) -> Spec:
    if len(parameters) == 1:
        x = alt.X("column:O", title=parameters[0], axis=alt.Axis(labelAngle=0))
    else:
        x = alt.X("column:N", sort=parameters, title="Best value of each", axis=alt.Axis(labelAngle=-45))
    most = max(2, *(cell["speed-up"] for cell in cells))
    scale = alt.Scale(domain=[0, 1, most], range=["#e08a1eb0", "#98a2ad20", "#3b82d6b0"], interpolate="rgb")
    base = chart_of(cells).encode(x, _by_row())
    squares = base.mark_rect().encode(
        color=alt.Color("speed-up:Q", scale=scale, legend=None),
        tooltip=["row:N", "change:N", alt.Tooltip("speed-up:Q", format=".2f")],
    )
    # Figures shrink to fit their cells. A panel of the sheet has no `width` of its own.
    size = alt.ExprRef(expr=f"min(10, 0.42 * (width || {PANEL_WIDTH}) / {len({cell['column'] for cell in cells})})")
    figures = base.mark_text(fontSize=size).encode(text=alt.Text("speed-up:Q", format=".2f"))
    return finished(squares + figures, height=16 * len({cell["row"] for cell in cells}) + 120)
