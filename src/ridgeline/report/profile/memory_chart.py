"""Tensor memory over one step, stacked by kind."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from ridgeline import units
from ridgeline.records import Profile
from ridgeline.records.source import MemoryKind, MemoryPoint
from ridgeline.report.charts import Spec, chart, colour_by, field, layer, mark, when
from ridgeline.report.colours import ROOF

# From the bottom of the stack: what stays put lies under what comes and goes. page.css has the same colours.
KIND_COLOURS: dict[MemoryKind, str] = {
    "parameters": "#e79ac0",
    "optimizer state": "#b5bd2f",
    "gradients": "#1d7468",
    "other": "#c9b79c",
    "activations": "#5cc2b3",
}
HEADROOM = 1.22  # for the peak's label and the phases' names
PIXELS = "scale('x', datum.end) - scale('x', datum.start)"


def _total(point: MemoryPoint) -> int:
    return sum(point.bytes.values())


def _phases(points: Sequence[MemoryPoint], end_s: float, scale: float) -> list[dict[str, Any]]:
    starts = [(phase, next(run).at_s) for phase, run in groupby(points, lambda point: point.phase)]
    ends_s = [*(start_s for _, start_s in starts[1:]), end_s]
    return [
        {"phase": phase, "start": start_s * scale, "end": until_s * scale, "time": units.seconds(until_s - start_s)}
        for (phase, start_s), until_s in zip(starts, ends_s, strict=True)
        if until_s > start_s
    ]


def curve(profile: Profile) -> Spec | None:
    """Each point holds until the next."""
    points = sorted(profile.memory_curve or (), key=lambda point: point.at_s)
    if not any(map(_total, points)) or not (end_s := points[-1].at_s):
        return None
    peak = max(points, key=_total)
    per_s, time_unit = (1, "s") if end_s >= 10 else (1e3, "ms") if end_s >= 1e-3 else (1e6, "µs")
    per_byte, unit = (1e-9, "GB") if _total(peak) >= 1e9 else (1e-6, "MB") if _total(peak) >= 1e6 else (1e-3, "kB")
    present = {kind for point in points for kind, size in point.bytes.items() if size}
    kinds = [kind for kind in KIND_COLOURS if kind in present]
    bands = []
    for point in points:
        below = 0
        for kind in kinds:
            size = point.bytes.get(kind, 0)
            ends = {"low": below * per_byte, "high": (below + size) * per_byte}
            bands.append({"kind": kind, "at": point.at_s * per_s, **ends})
            below += size

    def across(name: str) -> Spec:
        scale = {"domain": [0, end_s * per_s], "nice": False}
        return field(
            f"{name}:Q", title=f"Time in the step ({time_unit})", scale=scale, axis={"grid": False, "tickCount": 6}
        )

    def up(name: str) -> Spec:
        scale = {"domain": [0, _total(peak) * per_byte * HEADROOM], "nice": False}
        return field(f"{name}:Q", title=f"Tensors ({unit})", scale=scale, axis={"tickCount": 5})

    phases = _phases(points, end_s, per_s)
    top = [{"at": peak.at_s * per_s, "high": _total(peak) * per_byte, "label": f"peak {units.size(_total(peak))}"}]
    side, dx = ("right", -8) if peak.at_s > end_s / 2 else ("left", 8)  # clear of a phase's rule, where peaks often lie
    colour = colour_by("kind", {kind: KIND_COLOURS[kind] for kind in kinds}, columns={"expr": "width < 480 ? 3 : 5"})
    return chart(
        layer(
            bands,
            mark("area", interpolate="step-after", opacity=0.9),
            x=across("at"),
            y=up("high"),
            y2="low",
            color=colour,
            tooltip=["kind:N"],
        ),
        layer(phases, mark("rule", color=ROOF, strokeDash=[3, 3]), x=across("start"), tooltip=["phase:N", "time:N"]),
        layer(
            phases,
            mark("text", align="left", baseline="top", dx=4, fontSize=11.5),
            x=across("start"),
            y={"value": 2},
            text="phase:N",
            opacity=when(f"{PIXELS} > 6 * length(datum.phase) + 4", 1, 0),
        ),
        layer(
            top,
            mark("point", shape="triangle-down", filled=True, color=ROOF, size=70, yOffset=-5),
            x=across("at"),
            y=up("high"),
        ),
        layer(
            top,
            mark("text", align=side, dx=dx, dy=-10, fontSize=12, fontWeight=600),
            x=across("at"),
            y=up("high"),
            text="label:N",
        ),
        height=340,
    )
