"""Wording that the terminal and the HTML report share."""

import re
from collections.abc import Sequence

from ridgeline import units
from ridgeline.records import COLLECTIVE, Hardware, Profile, Row

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
UNTRIED = (
    "None of this advice was tried here; ridgeline tune tries fixes. Times at stake are estimates, and can overlap."
)


def plain(text: str) -> str:
    """Shows control characters instead of letting a name move the cursor or recolour the terminal."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def subtitle(profile: Profile) -> str:
    named = ("batch", "seq", "compile")
    parts = [f"{key} {value}" if key in named else str(value) for key, value in profile.settings.items()]
    if profile.hardware:
        parts.append(profile.hardware.title)
    return " · ".join(parts)


def ceilings(hardware: Hardware) -> str:
    figures = (
        ("peak_flops.fp32", hardware.peak_flops.get("fp32"), units.flop_rate, "fp32"),
        ("bandwidth.DRAM", hardware.bandwidth.get("DRAM"), units.byte_rate, "DRAM"),
    )
    return ", ".join(
        f"{rate(value)} {label}" + (f" ({hardware.origin[key]})" if key in hardware.origin else "")
        for key, value, rate, label in figures
        if value
    )


def timing_basis(profile: Profile) -> str:
    if profile.timelines:
        return "measured under the profiler"
    count, spread = len(profile.samples.times_s), profile.samples.spread
    if count < 2:
        return "measured once"
    return f"measured, median of {count} calls" + (f", spread {units.percent(spread)}" if spread else "")


def cores(profile: Profile) -> str | None:
    if profile.cores_busy is None:
        return None
    threads = profile.hardware and profile.hardware.threads
    return f"{profile.cores_busy:.1f}" + (f" of {threads}" if threads else "")


def has_modules(profile: Profile) -> bool:
    return any(row.module and row.phase != "optimizer" for row in profile.rows)


def bound_label(row: Row) -> str:
    if row.bound == "memory" and row.level:
        return f"memory {row.level}"
    return row.bound or ("network" if row.family == COLLECTIVE else units.UNKNOWN)


def speed(row: Row) -> tuple[float | None, str]:
    """The row's speed, in the unit of whatever bounds it."""
    if not row.time_s or row.bound == "overhead" or not row.bytes:
        return None, ""
    amount, shown = (
        (row.flops, units.flop_rate) if row.flops and row.bound != "memory" else (row.bytes, units.byte_rate)
    )
    return amount / row.time_s, shown(amount / row.time_s)


def parts(rows: Sequence[Row]) -> dict[str, float]:
    """These rows' time, in parts that add up to it."""
    costed = [row for row in rows if row.floor_s is not None]
    return {
        "floor": sum(min(row.time_s, row.floor_s or 0) for row in costed),
        "recoverable": sum(row.recoverable_s or 0 for row in costed),
        "collectives": sum(row.time_s for row in rows if row.family == COLLECTIVE),
        "uncosted": sum(row.time_s for row in rows if row.floor_s is None and row.family != COLLECTIVE),
    }
