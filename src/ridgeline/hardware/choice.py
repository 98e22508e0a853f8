"""What `--hardware` names."""

import os
from pathlib import Path

from ridgeline import sysinfo, units
from ridgeline.errors import InputError
from ridgeline.hardware import catalogue, files
from ridgeline.records import Hardware

LOCAL = "local"
Choice = str | os.PathLike[str]


def elsewhere(choice: Choice | None) -> Hardware | None:
    """For a live run: None if the roofs are those of the device that runs it, which it measures by itself."""
    return None if choice is None or str(choice).strip().lower() == LOCAL else resolve(choice)


def resolve(choice: Choice) -> Hardware:
    """A catalogue name, a driver's name, a file, or "local" for this machine's CPU."""
    if not isinstance(choice, str | os.PathLike):
        raise InputError(f"hardware is a name or a file, not a {type(choice).__name__}.")
    text = os.fspath(choice).strip()
    if text.lower() == LOCAL:
        from ridgeline.hardware.machine import measure_cpu

        return measure_cpu(sysinfo.usable_cores())
    found = catalogue.matches(text) if text and isinstance(choice, str) else []
    if text.lower().endswith((".toml", ".json")) or (not found and os.path.isfile(text)):  # noqa: PTH113  # never raises
        return files.read(Path(text).expanduser())
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{text!r} could be {units.listing([h.name for h in found], 'or')}. Name one of them.")
    close = catalogue.nearest(text)
    raise InputError(
        f"No hardware is named {text!r:.80}. "
        + (f"The nearest: {units.listing(close)}. " if close else "")
        + "`ridgeline hardware` lists them all, and a TOML or JSON file can describe any other."
    )
