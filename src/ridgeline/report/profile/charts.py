"""A profile's roofline and its time by step."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ridgeline import units
from ridgeline.cost.floors import peak_flops
from ridgeline.grouping import grouped
from ridgeline.records import Hardware, Profile, Row
from ridgeline.report.charts import Spec, by_decades, chart, colour_by, field, layer, mark, when
from ridgeline.report.colours import BLUE, ORANGE, PURPLE, ROOF
from ridgeline.report.profile import text, timeline

BOUND_COLOURS = {"compute": BLUE, "memory": ORANGE, "overhead": PURPLE}
SPLIT_COLOURS = dict(zip(timeline.PARTS.values(), ("#4c9a52", PURPLE, "#8d6e3f", "#c3cad1"), strict=True))
MAX_POINTS = 400


def _point(position: int, row: Row) -> dict[str, Any]:
    return {
        "row": position,
        "intensity": (row.flops or 0) / (row.bytes or 1),
        "rate": (row.flops or 0) / row.time_s,
        "time_s": row.time_s,
        "kind": row.bound,
        "op": f"{row.label} {row.shape_text}",
        "module": row.module or "",
        "time": f"{units.seconds(row.time_s)} in {units.plural(row.calls, 'call')}",
        "floor": units.seconds(row.floor_s),
        "recoverable": units.seconds(row.recoverable_s),
        "speed": f"{units.flop_rate((row.flops or 0) / row.time_s)}, {units.byte_rate((row.bytes or 0) / row.time_s)}",
        "bound": text.bound_label(row),
    }


def _peaks(rows: Sequence[Row], hardware: Hardware) -> dict[float, str]:
    """A flat roof for each dtype in use. Dtypes that share a ceiling share a roof."""
    used = dict.fromkeys(["fp32", *(row.dtype or "fp32" for row in rows if row.matmul_flops)])
    by_peak = grouped(used, lambda dtype: peak_flops(hardware, dtype))
    return {peak: ", ".join(dtypes) for peak, dtypes in by_peak.items() if peak}


def _merge_close(slopes: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Roofs that lie too close to be labelled apart share the upper one's label."""
    merged: list[dict[str, Any]] = []
    for slope in slopes:
        if merged and merged[-1]["y"] < 1.7 * slope["y"]:
            merged[-1]["label"] += f", {slope['label']}"
        else:
            merged.append(dict(slope))
    return merged


def roofline(profile: Profile) -> Spec | None:
    """None if there is nothing to draw. Rows with no FLOPs have no place on a log axis."""
    hardware = profile.hardware
    drawn = [(i, row) for i, row in enumerate(profile.rows) if row.flops and row.bytes and row.time_s and row.bound]
    total_s = sum(row.time_s for row in profile.rows)
    # A small row that does next to nothing would stretch the axis by decades.
    drawn = [(i, r) for i, r in drawn if r.time_s > total_s * (5e-4 if (r.efficiency or 0) > 1e-3 else 0.02)]
    drawn = sorted(drawn, key=lambda pair: pair[1].time_s, reverse=True)[:MAX_POINTS]  # small ones on top
    if not (hardware and drawn and hardware.levels() and (peaks := _peaks([row for _, row in drawn], hardware))):
        return None
    points, levels, top = [_point(*pair) for pair in drawn], hardware.levels(), max(peaks)
    left = min(top / max(levels.values()) / 8, min(p["intensity"] for p in points) / 1.6)
    right = max(top / min(levels.values()) * 8, max(p["intensity"] for p in points) * 2)
    bottom = min(left * min(levels.values()), *(p["rate"] for p in points)) / 2
    ceiling = max(top, *(p["rate"] for p in points)) * 2.5

    def at(x: str, y: str) -> Spec:
        across = by_decades(x, left, right, "Intensity (FLOPs a byte)", "~g")
        return {"x": across, "y": by_decades(y, bottom, ceiling, "FLOP/s", "~s")}

    slopes = [
        {"x": left, "y": left * rate, "x2": top / rate, "y2": top, "main": level == "DRAM"}
        | {"label": f"{level} {units.byte_rate(rate)}"}
        for level, rate in levels.items()
    ]
    flats = [
        {"x": peak / max(levels.values()), "y": peak, "x2": right, "y2": peak, "main": True}
        | {"label": f"{names} peak {units.flop_rate(peak)}"}
        for peak, names in peaks.items()
    ]
    stroke = {"strokeWidth": when("datum.main", 2, 1), "strokeDash": when("datum.main", [1, 0], [4, 3])}
    roof = mark("rule", color=ROOF, clip=True)
    # A slope of one decade a decade, in pixels, depends on the chart's final size.
    steepness = math.log(right / left) / math.log(ceiling / bottom)
    angle = {"expr": f"-atan2(height * {steepness}, width) * 180 / PI"}
    along = mark("text", align="left", baseline="bottom", dx=10, dy=-2, fontSize=10.5, angle=angle, aria=False)
    return chart(
        layer(slopes + flats, roof, **at("x", "y"), x2="x2", y2="y2", **stroke, tooltip="label:N"),
        layer(_merge_close(slopes), along, **at("x", "y"), text="label:N"),
        layer(flats, mark("text", align="right", baseline="bottom", dx=-4, dy=-4), **at("x2", "y"), text="label:N"),
        layer(
            points,
            mark("circle", opacity=0.75, stroke="white", strokeWidth=0.6, cursor="pointer"),
            **at("intensity", "rate"),
            size=field("time_s:Q", scale={"range": [28, 800]}, legend=None),
            color=colour_by("kind", BOUND_COLOURS, [p["kind"] for p in points]),
            tooltip=[f"{key}:N" for key in ("op", "module", "time", "floor", "recoverable", "speed", "bound")],
        ),
        height=430,
    )


def time_by_step(profile: Profile) -> Spec | None:
    lines, _ = timeline.bars(profile)
    stacks = [
        Stack(name, units.seconds(split.wall_s), {label: getattr(split, key) for key, label in timeline.PARTS.items()})
        for name, split, _ in lines
    ]
    return stacked_bars(stacks, SPLIT_COLOURS, "Time")


class Stack(NamedTuple):
    name: str
    total: str
    parts_s: dict[str, float]


def stacked_bars(stacks: Sequence[Stack], colours: dict[str, str], title: str) -> Spec | None:
    """Names sit over the bars, so they fit a phone."""
    longest_s = max((sum(stack.parts_s.values()) for stack in stacks), default=0)
    scale, unit = (1, "s") if longest_s >= 10 else (1e3, "ms") if longest_s >= 1e-3 else (1e6, "µs")
    bars, labels = [], []
    for order, (name, total, parts_s) in enumerate(stacks):
        labels.append({"order": order, "time": total, "label": name})
        start_s = 0.0
        for part, part_s in parts_s.items():
            if part_s > 1e-9 * longest_s:
                ends = {"start": start_s * scale, "end": (start_s + part_s) * scale}
                bars.append({"order": order, "name": name, "part": part, "time": units.seconds(part_s)} | ends)
                start_s += part_s
    if not bars:
        return None
    x = field("start:Q", title=f"{title} ({unit})", axis={"tickCount": 6, "grid": False})
    y = field("order:O", axis=None)
    colour, tooltip = colour_by("part", colours, [bar["part"] for bar in bars]), ["name:N", "part:N", "time:N"]
    # Right to left, so that a path too long for the width loses its start and not its end.
    path = mark("text", align="left", dy=-7, fontSize=12, limit={"expr": "width - 64"}, dir="rtl")
    return chart(
        layer(bars, mark("bar", height=11, yOffset=7), x=x, x2="end", y=y, color=colour, tooltip=tooltip),
        layer(labels, path, x={"value": 0}, y=y, text="label:N"),
        layer(labels, mark("text", align="right", dy=-7, fontSize=12), x={"value": "width"}, y=y, text="time:N"),
        height=36 * len(labels) + 70,
    )
