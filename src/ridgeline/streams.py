"""Reads a large text file a piece at a time, gzipped or not."""

import codecs
import gzip
import json
import zlib
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import chain
from pathlib import Path

from ridgeline.errors import InputError

CHUNK_BYTES = 2**18  # what is decoded from one stays in cache while it is used
GZIP = b"\x1f\x8b"
# Real traces expand 10 to 25 times.
MOST_EXPANSION, ANY_EXPANSION_BYTES = 200, 16 * 2**20


def chunks(path: Path, limit_bytes: int) -> Iterator[bytes]:
    """The content as UTF-8. A gzip stream that was cut short gives what it has."""
    raw = _decompressed(path, limit_bytes)
    first = next(raw, b"")
    if (encoding := json.detect_encoding(first)) == "utf-8":
        return chain([first], raw)
    return (text.encode() for text in codecs.iterdecode(chain([first], raw), encoding, errors="replace"))


def _decompressed(path: Path, limit_bytes: int) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            is_packed, total = file.peek(2).startswith(GZIP), 0
            source: BufferedIOBase = gzip.GzipFile(fileobj=file) if is_packed else file
            while chunk := _fill(source):
                total += len(chunk)
                if total > limit_bytes:
                    raise InputError(f"{path} holds more than {limit_bytes >> 30} GiB, the limit. Record fewer steps.")
                if is_packed and total > max(ANY_EXPANSION_BYTES, MOST_EXPANSION * file.tell()):
                    raise InputError(
                        f"{path} expands more than {MOST_EXPANSION} times, the limit for gzip: no real trace does. "
                        "If you trust it, unpack it first."
                    )
                yield chunk
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None


def _fill(source: BufferedIOBase) -> bytes:
    """`read` would throw away what it had when it met a cut."""
    parts, missing = [], CHUNK_BYTES
    try:
        while missing and (part := source.read1(missing)):
            parts.append(part)
            missing -= len(part)
    except EOFError:
        pass
    return b"".join(parts)
