"""The files in a tar or zip archive, streamed one after another. Nothing is unpacked to disk."""

import io
import os
import sys
import tarfile
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, cast

from ridgeline import streams
from ridgeline.errors import InputError, first_line, reading, warn
from ridgeline.streams import Allowance, Stream

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

SUFFIXES = (".zip", ".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
MAX_MEMBERS = 100_000
MAX_LAYERS = 5  # a CI job's zip, of a tar.gz, of gzipped traces, has four
MAX_READ_BYTES = 2**22  # a tar header says how long its own extensions are
ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08")
ENCRYPTED = 1  # among a zip member's flags
END_OF_TAR = bytes(tarfile.BLOCKSIZE)


class Member(NamedTuple):
    name: PurePosixPath | None  # within the archive; None if the file is no archive
    content: Stream  # good until the next member is asked for


def is_clutter(name: PurePosixPath) -> bool:
    """Hidden files, and the `._` twin of each file in which macOS keeps its attributes."""
    return name.name.startswith(".") or any(part in ("__MACOSX", ".ipynb_checkpoints") for part in name.parts)


def members(path: Path, wanted: Callable[[PurePosixPath], bool]) -> Generator[Member, None, None]:
    """The wanted files in it, decompressed, or else the file itself. It is known by its content, not its name."""
    with reading(path), path.open("rb") as file:
        allowance = Allowance(path, os.fstat(file.fileno()).st_size)
        content = allowance.counted(streams.pieces(file, path), 0)
        yield from _Walk(path, wanted, allowance).unpack(content, None, 0, file if file.seekable() else None)


class _Tape:
    """A stream as `tarfile` needs it, which stops at a damaged header just as it does at the end."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self.tell = stream, stream.tell
        self.ended_well = False

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_READ_BYTES:
            raise tarfile.ReadError("a header is too long")
        data = self._stream.read(size)
        self.ended_well = data == END_OF_TAR
        return data

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        if position < self.tell():
            raise tarfile.ReadError("its members overlap")
        while self._stream.read(min(position - self.tell(), streams.CHUNK_BYTES)):
            pass


class _Walk:
    def __init__(self, path: Path, wanted: Callable[[PurePosixPath], bool], allowance: Allowance) -> None:
        self._path, self._wanted, self._allowance = path, wanted, allowance
        self._seen = count(1)

    def unpack(
        self, content: Stream, name: PurePosixPath | None, layer: int, file: IO[bytes] | None = None
    ) -> Iterator[Member]:
        """`file` is the same content where it lies on disk, since a zip file's index is at its end."""
        path = self._path / name if name else self._path
        if layer > MAX_LAYERS:
            raise InputError(f"{path} is packed more than {MAX_LAYERS} times over, the limit. Unpack it first.")
        if _is_tar(start := content.peek(tarfile.BLOCKSIZE)):
            yield from self._tar(content, path, name, layer + 1)
        elif start.startswith(ZIP_STARTS):
            if file is None:
                raise InputError(f"{path} is a zip archive inside another file or a pipe. Unpack it first.")
            yield from self._zip(file, layer + 1)
        elif (inner := streams.decompressed(content, path)) is not None:
            yield from self.unpack(self._allowance.counted(inner, layer + 1), name, layer + 1)
        else:
            yield Member(name, content)

    def _name(self, written: str, within: PurePosixPath | None = None) -> PurePosixPath | None:
        """None if it is to be passed over. Windows PowerShell writes its paths with backslashes."""
        if next(self._seen) > MAX_MEMBERS:
            raise InputError(f"{self._path} holds more than {MAX_MEMBERS:,} files, the limit. Pack only the traces.")
        name = PurePosixPath(within or "", written.replace("\\", "/").lstrip("/"))
        is_wanted = self._wanted(name) or name.name.lower().endswith(SUFFIXES)
        return name if is_wanted and not (is_clutter(name) or written.endswith(("/", "\\"))) else None

    def _member(self, file: IO[bytes], name: PurePosixPath, layer: int) -> Iterator[Member]:
        content = self._allowance.counted(self._checked(file, self._path / name), layer)
        yield from self.unpack(content, name, layer)

    @staticmethod
    def _checked(file: IO[bytes], path: Path) -> Iterator[bytes]:
        """Whoever reads a member meets its damage outside this module's own handlers."""
        try:
            while piece := file.read(streams.CHUNK_BYTES):
                yield piece
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, *streams.DAMAGE) as error:
            raise _damaged(path, error) from None

    def _tar(self, content: Stream, path: Path, within: PurePosixPath | None, layer: int) -> Iterator[Member]:
        tape = _Tape(content)
        while content.peek(1):  # archives can have been joined with cat
            try:
                with tarfile.open(fileobj=cast(io.BytesIO, tape), mode="r:", errors="replace") as archive:
                    for entry in archive:
                        if not (name := self._name(entry.name, within)) or entry.isdir():
                            continue
                        if not (entry.isfile() and (file := archive.extractfile(entry))):
                            warn(f"{name} in {self._path.name} is only a link, and was left out. Pack it with tar -h.")
                            continue
                        yield from self._member(file, name, layer)
            except InputError:
                raise
            except (tarfile.TarError, ValueError, IndexError, OverflowError) as error:
                raise _damaged(path, error) from None
            if not tape.ended_well:
                raise _damaged(path, EOFError("it has no proper end"))
            while (ahead := content.peek(streams.CHUNK_BYTES)).startswith(b"\0"):
                content.read(len(ahead) - len(ahead.lstrip(b"\0")))

    def _zip(self, file: IO[bytes], layer: int) -> Iterator[Member]:
        try:
            with zipfile.ZipFile(file) as archive:
                for entry in archive.infolist():
                    if not (name := self._name(entry.filename)):
                        # Opening it checks its name, which in a damaged index may once have been a wanted one.
                        with suppress(RuntimeError):  # a password or a method that would matter only to read it
                            archive.open(entry).close()
                        continue
                    if entry.flag_bits & ENCRYPTED:
                        raise InputError(f"{self._path} needs a password. Unpack it first.")
                    with archive.open(entry) as member:
                        yield from self._member(member, name, layer)
        except InputError:
            raise
        except NotImplementedError:
            raise InputError(
                f"{self._path} uses a zip method that Ridgeline doesn't read, such as the Deflate64 that Windows picks "
                "for large files. Unpack it first."
            ) from None
        except (zipfile.BadZipFile, ValueError, EOFError, OSError, OverflowError) as error:
            raise _damaged(self._path, error) from None


def _is_tar(start: bytes) -> bool:
    """By the first header's checksum: the oldest format has no signature.

    `tarfile` reads a blank checksum as 0, which the signed bytes of a compressed file can add up to.
    """
    with suppress(tarfile.TarError):
        return bool(tarfile.TarInfo.frombuf(start, "utf-8", "replace").chksum)
    return False


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is damaged or cut short ({first_line(error)}), so files may be missing. Copy it again.")
