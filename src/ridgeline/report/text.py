"""Wording that several records' views share."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ridgeline import units

if TYPE_CHECKING:  # a command's --help would wait for it
    from ridgeline.records import Hardware

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    """Shows control characters instead of letting a name move the cursor or recolour the terminal."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def settings(given: Mapping[str, str | int], last: str | None) -> str:
    parts = [
        f"{key} {value}" if key in ("batch", "seq", "compile", "steps") else str(value) for key, value in given.items()
    ]
    return " · ".join([*parts, last] if last else parts)


def ceilings(hardware: "Hardware") -> str:
    figures = (
        ("peak_flops.fp32", hardware.peak_flops.get("fp32"), units.flop_rate, "fp32"),
        ("bandwidth.DRAM", hardware.bandwidth.get("DRAM"), units.byte_rate, "DRAM"),
    )
    return ", ".join(
        f"{rate(value)} {label}" + (f" ({hardware.origin[key]})" if key in hardware.origin else "")
        for key, value, rate, label in figures
        if value
    )
