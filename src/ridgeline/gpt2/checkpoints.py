"""A run's folder of checkpoints.

A checkpoint is written under a scratch name, flushed to the disk and then renamed. An old one is renamed before it
is deleted. So a folder named step-N is always whole, whenever the process dies.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import msgspec
from torch import Tensor

from ridgeline import hub, store, units
from ridgeline.errors import InputError, reading, warn
from ridgeline.gpt2 import tokenizer, weights
from ridgeline.gpt2.trainer import Trainer
from ridgeline.records.training import History, Settings

STATE, MOMENTS, LATEST = "training.json", "optimizer.safetensors", "latest"
SAVED = (STATE, MOMENTS, hub.WEIGHTS, hub.CONFIG, tokenizer.DEFINITION, *tokenizer.COMPANIONS)
NAME = re.compile(r"step-([0-9]{6,12})")
MAX_STATE_BYTES = 2**30


class State(msgspec.Struct, kw_only=True):
    """What a checkpoint needs beside its tensors. The paths in its settings are relative to the run's folder."""

    format: int = store.FORMAT
    name: str
    settings: Settings
    position: Annotated[int, msgspec.Meta(ge=0)]  # the sequences trained on so far
    data_digest: str
    history: History


def listed(folder: Path) -> list[Path]:
    """Oldest first."""
    with reading(folder), suppress(FileNotFoundError, NotADirectoryError):
        numbered = [(int(match[1]), path) for path in folder.iterdir() if (match := NAME.fullmatch(path.name))]
        return [path for _, path in sorted(numbered)]
    return []


@contextmanager
def claimed(folder: Path, last: Path | None) -> Iterator[None]:
    """Makes the folder, keeps other runs out, and clears what a killed one left. `last` is its last checkpoint."""
    with store.claimed(folder):
        if listed(folder)[-1:] != ([last] if last else []):
            raise InputError(f"Another run has just saved in {folder}. Start again, or choose another folder.")
        store.check_writable(folder / STATE)
        for abandoned in folder.glob(store.SCRATCH.format("*")):
            _remove(abandoned)
        yield


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _moments(trainer: Trainer) -> dict[str, Tensor]:
    kinds = {"exp_avg": trainer.means, "exp_avg_sq": trainer.squares}  # torch's names
    return {f"{name}.{kind}": tensor for kind, values in kinds.items() for name, tensor in values.named.items()}


def save(folder: Path, trainer: Trainer, state: State, files: Mapping[str, bytes]) -> Path:
    """`files` are the config and the tokenizer."""
    scratch, path = store.scratch_beside(folder / LATEST), folder / f"step-{len(state.history.losses):06}"
    try:
        scratch.mkdir()
        weights.save(trainer.weights.named, scratch / hub.WEIGHTS)
        weights.save(_moments(trainer), scratch / MOMENTS)
        for name, data in {**files, STATE: store.to_json(state)}.items():
            (scratch / name).write_bytes(data)
        for written in scratch.iterdir():
            shutil.copymode(scratch / STATE, written)  # safetensors makes its files private
            _flush(written)
        _flush(scratch)
        scratch.rename(path)
        _flush(folder)
    except OSError as error:
        whole = listed(folder)
        way_on = f"{whole[-1]} is whole: make room, and add --resume." if whole else "Make room, and start again."
        raise InputError(f"Can't write the checkpoint {path}: {error.strerror}. {way_on}") from None
    finally:
        _remove(scratch)
    tidy(folder, state.settings.keep)
    return path


def tidy(folder: Path, keep: int) -> None:
    """Points `latest` at the newest checkpoint, and deletes the oldest, but none that a person has made use of."""
    whole, link = listed(folder), folder / LATEST
    with suppress(OSError):  # not every file system has links, and resuming doesn't need it
        if whole and (NAME.fullmatch(str(link.readlink())) if link.is_symlink() else not link.exists()):
            (scratch := store.scratch_beside(link)).symlink_to(whole[-1].name)
            scratch.replace(link)
    for old in whole[:-keep]:
        with suppress(OSError):
            if cause := _reason_to_keep(old):
                warn(f"{old} is kept, because {cause}.")
            else:
                _remove(old.rename(store.scratch_beside(old)))


def _reason_to_keep(old: Path) -> str | None:
    if old.is_symlink() or not all((old / name).is_file() for name in (STATE, MOMENTS)):
        return "it isn't a checkpoint as a run saves one"
    if added := sorted(p.name for p in old.iterdir() if p.name not in SAVED or p.is_symlink() or not p.is_file()):
        return f"it holds {units.listing(added, most=3)}, which the run didn't write"
    links = (path for path in old.parent.iterdir() if path.is_symlink())
    if link := next((path for path in links if Path(os.path.realpath(path)).is_relative_to(old.resolve())), None):
        return f"the link {link.name} leads to it"
    return None


@contextmanager
def with_way_back(checkpoint: Path) -> Iterator[None]:
    """Adds the way out to whatever is wrong with it."""
    try:
        yield
    except InputError as error:
        if len(listed(checkpoint.parent)) < 2:
            raise
        raise InputError(f"{error} To go on from the checkpoint before, move {checkpoint} away.") from None


def read_state(checkpoint: Path) -> State:
    path = checkpoint / STATE
    with with_way_back(checkpoint):
        with store.decoding(path, "is damaged or truncated: {}."):
            state = store.decode(store.read_text_bytes(path, MAX_STATE_BYTES), State, path)
        history = state.history
        lengths = {*map(len, (history.losses, history.step_s, history.learning_rates, history.gradient_norms))}
        if lengths != {int(checkpoint.name.removeprefix("step-"))}:
            raise InputError(f"{path} is damaged: it doesn't have the number of steps that its folder is named for.")
    return state


def restore(checkpoint: Path, trainer: Trainer) -> None:
    with with_way_back(checkpoint):
        for tensors, file in (trainer.weights.named, hub.WEIGHTS), (_moments(trainer), MOMENTS):
            if not (checkpoint / file).is_file():
                raise hub.not_found(str(checkpoint), file)
            weights.load(tensors, [checkpoint / file], str(checkpoint))
