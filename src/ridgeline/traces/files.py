"""Finds the traces in a file, a folder or an archive, and reads each."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import TypeVar

from ridgeline import archives, streams
from ridgeline.errors import InputError, reading, warn
from ridgeline.progress import stage
from ridgeline.traces.reader import BARE_START, EVENTS_START, Reader
from ridgeline.traces.table import NoEvents

T = TypeVar("T")
PROFILE_LIMIT_BYTES, TRACE_LIMIT_BYTES = 256 * 2**20, 64 * 2**30
MAX_DEPTH = 2  # of subfolders
SUFFIXES = (".json", ".json.gz", ".json.bz2", ".json.xz", ".json.zst", ".trace", ".trace.gz")
SAVED_SUFFIXES = (*SUFFIXES, *archives.SUFFIXES, ".gz", ".bz2", ".xz", ".zst", ".lz4", ".7z", ".rar")
# torch's TensorBoard handler names a file for the host and process that wrote it, and reports get shared.
HOST_IN_NAME = re.compile(r".+_\d+\.\d+(?=\.pt\.trace\.json)")
RECORDING = re.compile(r"(.+)\.\d{10,}\.pt\.trace\.json")


def read(path: Path, analyse: Callable[[Reader, str], T]) -> list[T] | bytes:
    """`analyse` gets each trace and its name. A file that is no trace comes back as its bytes."""
    with closing(_in_folder(path) if path.is_dir() else archives.members(path, _is_named)) as members:
        first = next(members, None)
        if first is None or first.name:
            return _ranks(path, chain(filter(None, [first]), members), analyse)
        opened = _open(path, first.content)
        return [analyse(opened, path.name)] if isinstance(opened, Reader) else opened


def title(path: Path) -> str:
    return HOST_IN_NAME.sub("trace", path.name or path.resolve().name)


def titles(old: Path, new: Path) -> tuple[str, str]:
    """Two of one name each get the nearest folder that differs. Whole paths would hold the user's name."""
    first, second = title(old), title(new)
    if first != second:
        return first, second
    folders = zip(*(path.expanduser().resolve().parents for path in (old, new)), strict=False)
    for depth, (one, other) in enumerate(folders):
        if one.name != other.name and Path.home() not in (one, other) and one.name and other.name:
            between = "/…/" if depth else "/"
            return f"{one.name}{between}{first}", f"{other.name}{between}{second}"
    return f"{first} (old)", f"{second} (new)"


def candidates(folder: Path) -> list[Path]:
    """Its own files that are named as traces, or if it has none, those of its subfolders, as for one to each node."""
    with reading(folder):
        return sorted(p for p in folder.iterdir() if _is_named(PurePosixPath(p.name))) or _in_subfolders(folder)


def _in_subfolders(folder: Path) -> list[Path]:
    below = (path for depth in range(1, MAX_DEPTH + 1) for path in folder.glob("[!.]*/" * depth + "*"))
    return sorted(path for path in below if _is_named(PurePosixPath(path.relative_to(folder))))


def _is_named(name: PurePosixPath) -> bool:
    """As a trace is."""
    return name.name.lower().endswith(SUFFIXES) and not archives.is_clutter(name)


def _in_folder(folder: Path) -> Generator[archives.Member, None, None]:
    paths = candidates(folder)
    if paths and paths[0].parent == folder and (others := _in_subfolders(folder)):
        warn(
            f"Files in subfolders were left out, such as {others[0].relative_to(folder)}. "
            "If they are ranks of this run, put all ranks side by side, or all in subfolders."
        )
    for path in reversed(paths):  # so that a worker's older recordings needn't be read
        for member in archives.members(path, _is_named):
            yield member._replace(name=PurePosixPath(path.relative_to(folder), member.name or ""))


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


def _ranks(source: Path, members: Iterable[archives.Member], analyse: Callable[[Reader, str], T]) -> list[T]:
    # A schedule that repeats leaves several files from each worker, whose names end in the time.
    newest: dict[str, tuple[str, T]] = {}
    has_repeats = False
    for member in members:
        name = str(member.name)
        worker = match[1] if (match := RECORDING.match(name)) else name
        if worker in newest:
            has_repeats = True
            if name < newest[worker][0]:
                continue
        with suppress(NoEvents):
            if isinstance(opened := _open(source / name, member.content), Reader):
                newest[worker] = name, analyse(opened, name)
                continue
        warn(f"{name} isn't a trace, and was left out.")
    if has_repeats:
        warn(f"{source.name} holds several recordings from each worker. Only the latest were read.")
    if not newest:
        raise InputError(f"{source} holds no profiler trace, as a .json or .json.gz file.")
    return [found for _, found in sorted(newest.values(), key=lambda named: named[0])]
