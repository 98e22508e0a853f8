"""Reads a large file a piece at a time, compressed or not."""

import bz2
import codecs
import gzip
import json
import lzma
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

from ridgeline.errors import InputError, first_line, reading

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK_BYTES = 2**18  # what is decoded from one stays in cache while it is used
# Real traces expand 10 to 25 times from gzip, and up to 70 times from xz.
MAX_EXPANSION, ANY_EXPANSION_BYTES = 200, 16 * 2**20
LONG_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}  # as `zstd --long=31` needs
# By how their files start.
COMPRESSIONS: dict[bytes, tuple[str, Callable[[Any], Any]]] = {
    b"\x1f\x8b": ("gzip", gzip.open),
    b"BZh": ("bzip2", bz2.open),
    b"\xfd7zXZ\0": ("xz", lzma.open),
    b"\x5d\0\0": ("lzma", lzma.open),
    b"\x28\xb5\x2f\xfd": ("zstd", lambda file: zstd.open(file, options=LONG_WINDOW)),
    b"\x50\x2a\x4d\x18": ("zstd", lambda file: zstd.open(file, options=LONG_WINDOW)),  # from pzstd
}
OTHER_FORMATS = {b"7z\xbc\xaf": "7z", b"Rar!": "RAR", b"\x04\x22\x4d\x18": "lz4", b"LZIP": "lzip", b"\x1f\x9d": ".Z"}
DAMAGE = (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)


class Stream:
    """Pieces of bytes as a file that can be looked ahead in, and only goes forward."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._held, self._position = pieces, bytearray(), 0

    def peek(self, size: int) -> bytes:
        while len(self._held) < size and (piece := next(self._pieces, b"")):
            self._held += piece
        return bytes(self._held[:size])

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        del self._held[: len(data)]
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position

    def __iter__(self) -> Iterator[bytes]:
        """All that is left."""
        while piece := self.read(min(len(self._held), CHUNK_BYTES)) or next(self._pieces, b""):
            yield piece


class Allowance:
    """How much one file on disk may unpack to, however many layers and members it has."""

    def __init__(self, path: Path, size_bytes: int) -> None:
        self._path, self._size_bytes = path, size_bytes
        self._layers: Counter[int] = Counter()

    def counted(self, pieces: Iterator[bytes], layer: int) -> Stream:
        """Layer 0 is the file itself. A pipe has no size but what has come through it."""

        def counting() -> Iterator[bytes]:
            for piece in pieces:
                self._layers[layer] += len(piece)
                packed_bytes = max(self._size_bytes, self._layers[0])
                if self._layers[layer] > max(ANY_EXPANSION_BYTES, MAX_EXPANSION * packed_bytes):
                    raise InputError(
                        f"{self._path} expands more than {MAX_EXPANSION} times, the limit: no real trace does. "
                        "If you trust it, unpack it first."
                    )
                yield piece

        return Stream(counting())


def pieces(file: IO[bytes], path: Path) -> Iterator[bytes]:
    with reading(path):
        while piece := file.read(CHUNK_BYTES):
            yield piece


def decompressed(stream: Stream, path: Path) -> Iterator[bytes] | None:
    """None if it isn't compressed. One that was cut short gives what it has."""
    start = stream.peek(8)
    for magic, name in OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{path} is packed as {name}, which Ridgeline doesn't read. Unpack it first.")
    for magic, (name, opener) in COMPRESSIONS.items():
        if start.startswith(magic):
            return _unpacking(opener(stream), f"{path} is a damaged {name} file")
    return None


def _unpacking(source: Any, complaint: str) -> Iterator[bytes]:
    """`read` would throw away what it had when it met a cut."""
    is_whole = True
    while is_whole:
        parts, missing = [], CHUNK_BYTES
        try:
            while missing and (part := source.read1(missing)):
                parts.append(part)
                missing -= len(part)
        except EOFError:
            pass
        except DAMAGE as error:
            raise InputError(f"{complaint} ({first_line(error)}). Copy it again.") from None
        is_whole = not missing
        if parts:
            yield b"".join(parts)


def as_utf8(stream: Stream) -> Iterator[bytes]:
    """JSON's text. Windows' shells save it as UTF-16."""
    first = stream.read(CHUNK_BYTES)
    raw, encoding = chain([first], stream), json.detect_encoding(first)
    return raw if encoding == "utf-8" else map(str.encode, codecs.iterdecode(raw, encoding, errors="replace"))
