"""`ridgeline.load`: tells a saved profile from a profiler trace, and reads either."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from ridgeline import store, streams
from ridgeline.errors import InputError, first_line, warn
from ridgeline.hardware import choice
from ridgeline.progress import stage
from ridgeline.records import Hardware, Profile
from ridgeline.roofline.traces import importing
from ridgeline.trace.exported.reader import BARE_START, EVENTS_START, Reader
from ridgeline.trace.exported.table import NoEvents

PROFILE_LIMIT_BYTES, TRACE_LIMIT_BYTES = 256 * 2**20, 64 * 2**30
SUFFIXES = (".json", ".json.gz")
# torch's TensorBoard handler names a file for the host and process that wrote it, and reports get shared.
HOST_IN_NAME = re.compile(r".+_\d+\.\d+(?=\.pt\.trace\.json)")
RECORDING = re.compile(r"(.+)\.\d{10,}\.pt\.trace\.json")


class _Header(msgspec.Struct):
    format: object = None
    rows: msgspec.Raw = msgspec.Raw()


def load(path: str | os.PathLike[str], *, hardware: choice.Choice | None = None) -> Profile:
    """Reads a saved profile, a trace that torch.profiler exported, or a folder with a trace for each rank.

    `hardware` says whose roofs apply to a trace: a catalogue name, a file, or "local" for this machine's CPU.
    By default it is the GPU that the trace names.
    """
    path = Path(path).expanduser()
    roofs = None if hardware is None else choice.resolve(hardware)
    with _reading(path):
        if path.is_dir():
            return importing.combine(title(path), list(_ranks(path, roofs)))
        opened = _open(path)
        if isinstance(opened, Reader):
            return importing.combine(title(path), [importing.analyse(opened, roofs)])
        profile = _saved_profile(opened, path)
    if roofs:
        raise InputError(f"{path} is a saved profile, whose floors are set. Give --hardware with the trace or the run.")
    return profile


def title(path: Path) -> str:
    return HOST_IN_NAME.sub("trace", path.name or path.resolve().name)


def candidates(folder: Path) -> list[Path]:
    try:
        return sorted(p for p in folder.iterdir() if p.name.lower().endswith(SUFFIXES) and not p.name.startswith("."))
    except OSError as error:
        raise InputError(f"Can't read {folder}: {error.strerror}.") from None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Nothing here makes cycles, and collecting would walk every object that was made, again and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a profile or a trace.") from None
    finally:
        if collecting:
            gc.enable()


def _open(path: Path) -> Reader | bytes:
    """A reader if it is a trace, else all its bytes."""
    stage(f"Reading {path.name}")
    rest, start = streams.chunks(path, TRACE_LIMIT_BYTES), bytearray()
    for chunk in rest:
        searched = max(0, len(start) - 256)
        start += chunk
        if at := BARE_START.match(start) or EVENTS_START.search(start, searched):
            return Reader(path, bytes(start), at, rest)
        if len(start) > PROFILE_LIMIT_BYTES:
            raise InputError(f"{path} is no trace, and a saved profile's limit is {PROFILE_LIMIT_BYTES >> 20} MiB.")
    return bytes(start)


def _ranks(folder: Path, roofs: Hardware | None) -> Iterator[importing.Rank]:
    # A schedule that repeats leaves several files from each worker, whose names end in the time.
    paths = candidates(folder)
    newest = {match[1] if (match := RECORDING.match(path.name)) else path.name: path for path in paths}
    if len(newest) < len(paths):
        warn(f"{folder.name} holds several recordings from each worker. Only the latest were read.")
    found = False
    for path in newest.values():
        with suppress(NoEvents):
            if isinstance(opened := _open(path), Reader):
                yield importing.analyse(opened, roofs)
                found = True
                continue
        warn(f"{path.name} isn't a trace, and was left out.")
    if not found:
        raise InputError(f"{folder} holds no profiler trace, as a .json or .json.gz file.")


def _saved_profile(data: bytes, path: Path) -> Profile:
    if not data.strip():
        raise InputError(f"{path} is empty.")
    try:
        header = msgspec.json.decode(data, type=_Header)
        if header.format is not None and (header.rows or isinstance(header.format, int)):
            store.check_format(header.format, path)
        if header.format is None or not header.rows:
            raise InputError(
                f"{path} is JSON, but not a profile or a trace. Save one with `ridgeline profile -o FILE.json`, "
                "or with torch.profiler's export_chrome_trace."
            )
        return msgspec.json.decode(data, type=Profile)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{path} isn't a readable profile or trace: {first_line(error)}") from None
