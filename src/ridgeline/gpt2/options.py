"""From the options that were typed, and those that a checkpoint holds, to a run's settings."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from ridgeline import hub
from ridgeline.errors import InputError
from ridgeline.records.training import Settings

SOURCES, PLACES = ("model", "tokenizer"), ("data", "val_data")
FIXED = ("model", "size", "tokenizer", "seq", "seed")  # a resumed run can't change them
MAX_COUNT = 10**9
RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("batch", "accumulate", "steps", "keep"), (1, MAX_COUNT)),
    **dict.fromkeys(("warmup", "val_every", "val_tokens", "sample_every", "save_every"), (0, MAX_COUNT)),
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
    for name, value in msgspec.structs.asdict(settings).items():
        for text in value if isinstance(value, list) else [value] * isinstance(value, str):
            if not text and name != "prompt":
                raise InputError(f"{_flag(name)} is empty. Give it a name, or leave it out.")
            if text != text.encode(errors="replace").decode():
                raise InputError(f"{_flag(name)} isn't valid Unicode text: {text!a:.200}. Retype or rename it.")
    return _with_paths(settings, os.path.expanduser)  # a shell leaves the ~ in --data=~/text


def _is_path(source: str) -> bool:
    """No name on Hugging Face starts so. The folder that a run began from may be gone when it resumes."""
    return source.startswith((".", "/", "~")) or hub.is_folder(source)


def _with_paths(settings: Settings, move: Callable[[str], str], is_path: Callable[[str], bool] = _is_path) -> Settings:
    moved: dict[str, Any] = {name: [move(path) for path in getattr(settings, name)] for name in PLACES}
    moved |= {name: move(source) for name in SOURCES if (source := getattr(settings, name)) and is_path(source)}
    return msgspec.structs.replace(settings, **moved)


def _absolute(typed: str) -> Path:
    """A link keeps its own name, which can say that it is for validation."""
    path = Path(typed)
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def for_saving(settings: Settings, folder: Path) -> Settings:
    """Paths become relative to the run's folder, so that it resumes from anywhere and moves with its data."""
    here, home = folder.resolve(), Path(os.path.expanduser("~")).resolve()  # noqa: PTH111  # Path.home() can raise

    def relative(typed: str) -> str:
        path = _absolute(typed)
        if path.is_relative_to(home) and not here.is_relative_to(home):  # the way there would name the user
            return f"~/{path.relative_to(home)}"
        return f"./{os.path.relpath(path, here)}"

    return _with_paths(settings, relative)


def for_reports(settings: Settings) -> Settings:
    return _with_paths(settings, lambda path: _absolute(path).name)


def _same(name: str, was: Any, now: Any) -> bool:
    if was and name in SOURCES:  # the checkpoint has its own copy, so the original may have moved
        return hub.name_of(was).rpartition("/")[2] == hub.name_of(now.rstrip("/")).rpartition("/")[2]
    return str(was).strip().lower() == str(now).strip().lower()


def resumed(saved: Settings, given: Mapping[str, Any], folder: Path) -> Settings:
    """What is typed now replaces what was saved."""
    here = folder.resolve()
    saved = _with_paths(
        saved,
        lambda path: path if path.startswith("~/") else os.path.normpath(here / path),
        lambda source: source.startswith("./"),
    )
    for name in FIXED:
        was, now = getattr(saved, name), given.get(name)
        if now is not None and not _same(name, was, now):
            began = f"with {_flag(name)} {was}" if was is not None else f"without {_flag(name)}"
            raise InputError(
                f"The run in {folder} began {began}, and --resume can't change that. "
                f"To start a new run from its weights, use --model {folder} with another -o."
            )
    return msgspec.structs.replace(saved, **{name: value for name, value in given.items() if name not in FIXED})
