"""What `--hardware` names."""

import os
from collections.abc import Sequence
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


def is_named_by(word: str) -> bool:
    """Whether a word on a command line names hardware, and not a model."""
    first = word.partition(",")[0].strip().lower()
    if first.endswith(".toml") or first == LOCAL:
        return True
    is_path = os.path.exists(word) or any(mark in first for mark in "/.:")  # noqa: PTH110  # never raises
    return bool(first and not is_path and catalogue.matches(first))


def resolve_all(names: Sequence[str]) -> list[Hardware]:
    """Commas separate names too."""
    each = [part for name in names for part in ([name] if os.path.exists(name) else name.split(","))]  # noqa: PTH110
    found = [resolve(name) for name in each if name.strip() or len(each) == 1]
    return [device for at, device in enumerate(found) if device not in found[:at]]
