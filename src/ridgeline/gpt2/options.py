"""From the options that were typed, and those that a checkpoint holds, to a run's settings."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from ridgeline.errors import InputError
from ridgeline.gpt2 import sources
from ridgeline.records.training import Settings

SOURCES, PLACES = ("model", "tokenizer"), ("data", "val_data")
FIXED = ("model", "size", "tokenizer", "seq", "seed")  # a resumed run can't change them
MOST = 10**9
RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("batch", "accumulate", "steps", "keep"), (1, MOST)),
    **dict.fromkeys(("warmup", "val_every", "val_tokens", "sample_every", "save_every"), (0, MOST)),
    **dict.fromkeys(("lr", "weight_decay", "clip"), (0, math.inf)),
    "seq": (1, 2**24),
    "sample_tokens": (0, 10**6),
    "final_lr": (0, 1),
    "seed": (0, 2**63 - 1),
}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def checked(settings: Settings) -> Settings:
    for name, (least, most) in RANGES.items():
        value = getattr(settings, name)
        if value is not None and not (least <= value <= most and value != math.inf):
            limit = f"to {most:,}" if most < math.inf else "up"
            raise InputError(f"{_flag(name)} takes a number from {least} {limit}, not {value}.")
    if settings.model is not None and settings.size is not None:
        raise InputError("--model starts from trained weights, and --size from scratch. Give one of them.")
    for name in (*SOURCES, *PLACES):
        if getattr(settings, name) == "" or (name in PLACES and "" in getattr(settings, name)):
            raise InputError(f"{_flag(name)} is empty. Give it a name, or leave it out.")
    return settings


def _with_paths(settings: Settings, move: Callable[[str], str], is_path: Callable[[str], bool]) -> Settings:
    moved: dict[str, Any] = {name: [move(path) for path in getattr(settings, name)] for name in PLACES}
    moved |= {name: move(source) for name in SOURCES if (source := getattr(settings, name)) and is_path(source)}
    return msgspec.structs.replace(settings, **moved)


def for_saving(settings: Settings, folder: Path) -> Settings:
    """Paths become relative to the run's folder, so that it resumes from anywhere and moves with its data."""
    here = folder.resolve()
    return _with_paths(settings, lambda path: f"./{os.path.relpath(Path(path).resolve(), here)}", sources.is_folder)


def for_reports(settings: Settings) -> Settings:
    return _with_paths(settings, lambda path: Path(path).resolve().name, lambda s: sources.is_folder(s) or s[0] in "./")


def resumed(saved: Settings, given: Mapping[str, Any], folder: Path) -> Settings:
    """What is typed now replaces what was saved."""
    here = folder.resolve()
    saved = _with_paths(saved, lambda path: os.path.normpath(here / path), lambda source: source.startswith("./"))
    for name in FIXED:
        was, now = getattr(saved, name), given.get(name)
        if now is not None and now != was and not (name in SOURCES and was and Path(now).name == Path(was).name):
            began = f"with {_flag(name)} {was}" if was is not None else f"without {_flag(name)}"
            raise InputError(
                f"The run in {folder} began {began}, and --resume can't change that. "
                f"To start a new run from its weights, use --model {folder} with another -o."
            )
    return msgspec.structs.replace(saved, **given)
