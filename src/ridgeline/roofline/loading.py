"""`ridgeline.load`: tells a saved profile from a profiler trace, and reads either."""

import gc
import os
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path, PurePosixPath

import msgspec

from ridgeline import archives, store, streams
from ridgeline.errors import InputError, first_line, warn
from ridgeline.hardware import choice
from ridgeline.progress import stage
from ridgeline.records import Hardware, Profile
from ridgeline.roofline import importing
from ridgeline.traces.reader import BARE_START, EVENTS_START, Reader
from ridgeline.traces.table import NoEvents

PROFILE_LIMIT_BYTES, TRACE_LIMIT_BYTES = 256 * 2**20, 64 * 2**30
MAX_DEPTH = 2  # of subfolders
SUFFIXES = (".json", ".json.gz", ".json.bz2", ".json.xz", ".json.zst", ".trace", ".trace.gz")
SAVED_SUFFIXES = (*SUFFIXES, *archives.SUFFIXES, ".gz", ".bz2", ".xz", ".zst", ".lz4", ".7z", ".rar")
# torch's TensorBoard handler names a file for the host and process that wrote it, and reports get shared.
HOST_IN_NAME = re.compile(r".+_\d+\.\d+(?=\.pt\.trace\.json)")
RECORDING = re.compile(r"(.+)\.\d{10,}\.pt\.trace\.json")


class _Header(msgspec.Struct):
    format: object = None
    rows: msgspec.Raw = msgspec.Raw()


def load(path: str | os.PathLike[str], *, hardware: choice.Choice | None = None) -> Profile:
    """Reads a saved profile, a trace that torch.profiler exported, or a folder or archive of ranks' traces.

    `hardware` says whose roofs apply to a trace: a catalogue name, a file, or "local" for this machine's CPU.
    By default it is the GPU that the trace names.
    """
    path = Path(path).expanduser()
    roofs = None if hardware is None else choice.resolve(hardware)
    with _reading(path), closing(_in_folder(path) if path.is_dir() else archives.members(path, _is_named)) as members:
        first = next(members, None)
        if first is None or first.name:
            return importing.combine(title(path), _ranks(path, chain(filter(None, [first]), members), roofs))
        opened = _open(path, first.content)
        if isinstance(opened, Reader):
            return importing.combine(title(path), [importing.analyse(opened, path.name, roofs)])
        profile = _saved_profile(opened, path)
    if roofs:
        raise InputError(f"{path} is a saved profile, whose floors are set. Give --hardware with the trace or the run.")
    return profile


def title(path: Path) -> str:
    return HOST_IN_NAME.sub("trace", path.name or path.resolve().name)


def candidates(folder: Path) -> list[Path]:
    """Its own files that are named as traces, or if it has none, those of its subfolders, as for one to each node."""
    try:
        return sorted(p for p in folder.iterdir() if _is_named(PurePosixPath(p.name))) or _in_subfolders(folder)
    except OSError as error:
        raise InputError(f"Can't read {folder}: {error.strerror}.") from None


def _in_subfolders(folder: Path) -> list[Path]:
    below = (path for depth in range(1, MAX_DEPTH + 1) for path in folder.glob("[!.]*/" * depth + "*"))
    return sorted(path for path in below if _is_named(PurePosixPath(path.relative_to(folder))))


def _is_named(name: PurePosixPath) -> bool:
    """As a trace is."""
    return name.name.lower().endswith(SUFFIXES) and not archives.is_clutter(name)


def _in_folder(folder: Path) -> Generator[archives.Member, None, None]:
    paths = candidates(folder)
    if others := [path for path in _in_subfolders(folder) if path not in paths]:
        warn(
            f"Files in subfolders were left out, such as {others[0].relative_to(folder)}. "
            "If they are ranks of this run, put all ranks side by side, or all in subfolders."
        )
    for path in reversed(paths):  # so that a worker's older recordings needn't be read
        for member in archives.members(path, _is_named):
            yield member._replace(name=PurePosixPath(path.relative_to(folder), member.name or ""))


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


def _open(path: Path, content: streams.Stream) -> Reader | bytes:
    """A reader if it is a trace, else all its bytes."""
    stage(f"Reading {path.name}")
    rest, start = _limited(streams.as_utf8(content), path), bytearray()
    for chunk in rest:
        searched = max(0, len(start) - 256)
        start += chunk
        if at := BARE_START.match(start) or EVENTS_START.search(start, searched):
            return Reader(path, bytes(start), at, rest)
        if len(start) > PROFILE_LIMIT_BYTES:
            raise InputError(f"{path} is no trace, and a saved profile's limit is {PROFILE_LIMIT_BYTES >> 20} MiB.")
    return bytes(start)


def _limited(chunks: Iterator[bytes], path: Path) -> Iterator[bytes]:
    total = 0
    for chunk in chunks:
        if (total := total + len(chunk)) > TRACE_LIMIT_BYTES:
            raise InputError(f"{path} holds more than {TRACE_LIMIT_BYTES >> 30} GiB, the limit. Record fewer steps.")
        yield chunk


def _ranks(source: Path, members: Iterable[archives.Member], roofs: Hardware | None) -> list[importing.Rank]:
    # A schedule that repeats leaves several files from each worker, whose names end in the time.
    newest: dict[str, importing.Rank] = {}
    has_repeats = False
    for member in members:
        name = str(member.name)
        worker = match[1] if (match := RECORDING.match(name)) else name
        if worker in newest:
            has_repeats = True
            if name < newest[worker].name:
                continue
        with suppress(NoEvents):
            if isinstance(opened := _open(source / name, member.content), Reader):
                newest[worker] = importing.analyse(opened, name, roofs)
                continue
        warn(f"{name} isn't a trace, and was left out.")
    if has_repeats:
        warn(f"{source.name} holds several recordings from each worker. Only the latest were read.")
    if not newest:
        raise InputError(f"{source} holds no profiler trace, as a .json or .json.gz file.")
    return sorted(newest.values(), key=lambda rank: rank.name)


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
