"""llm.c's token files: 256 int32 of header (magic, version, count), then the tokens, all little-endian."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ridgeline.errors import InputError, reading

HEADER_BYTES = 1024
NARROW, WIDE = (20240520, 1), (20240801, 7)  # the second is llm.c's for vocabularies beyond 65,536
DTYPES: dict[tuple[int, int], np.dtype[np.unsignedinteger]] = {NARROW: np.dtype("<u2"), WIDE: np.dtype("<u4")}
SCAN_TOKENS = 2**22


class TokenFile(NamedTuple):
    path: Path
    dtype: np.dtype[np.unsignedinteger]
    tokens: int

    def read(self, first: int, count: int) -> NDArray[np.unsignedinteger]:
        with reading(self.path):
            found = np.fromfile(self.path, self.dtype, count, offset=HEADER_BYTES + first * self.dtype.itemsize)
        if len(found) < count:
            raise InputError(f"{self.path} was truncated while it was in use.")
        return found


class Contents(NamedTuple):
    digest: str
    largest: int
    largest_at: int


def has_magic(start: bytes) -> bool:
    return any(start[:4] == magic.to_bytes(4, "little") for magic, _ in DTYPES)


def open_file(path: Path) -> TokenFile:
    with reading(path), path.open("rb") as file:
        header, nbytes = file.read(HEADER_BYTES), path.stat().st_size - HEADER_BYTES
    if not header:
        raise InputError(f"{path} is empty.")
    if len(header) >= 4 and not has_magic(header):
        raise InputError(
            f"{path} isn't one of llm.c's token files: it doesn't start with the magic number {NARROW[0]}."
        )
    if len(header) < HEADER_BYTES:
        raise InputError(f"{path} is truncated: it ends within its header of {HEADER_BYTES} bytes. Copy it again.")
    magic, version, count = np.frombuffer(header, "<i4", 3).tolist()
    if (dtype := DTYPES.get((magic, version))) is None:
        raise InputError(
            f"{path} has version {version} of llm.c's format, and train reads {dict(DTYPES.keys())[magic]}."
        )
    if nbytes != count * dtype.itemsize:
        fault = "truncated" if nbytes < count * dtype.itemsize else "damaged"
        raise InputError(
            f"{path} is {fault}: its header promises {count:,} tokens, and it holds {nbytes / dtype.itemsize:,.12g}. "
            "Make or copy it again."
        )
    return TokenFile(path, dtype, count)


def scan(file: TokenFile) -> Contents:
    digest, largest, largest_at = hashlib.sha256(), -1, 0
    for first in range(0, file.tokens, SCAN_TOKENS):
        tokens = file.read(first, min(SCAN_TOKENS, file.tokens - first))
        digest.update(tokens.data)
        if int(tokens.max()) > largest:
            largest, largest_at = int(tokens.max()), first + int(tokens.argmax())
    return Contents(digest.hexdigest(), largest, largest_at)


def write(path: Path, runs: Iterable[Sequence[int]], vocabulary: int) -> None:
    kind, count = NARROW if vocabulary <= 2**16 else WIDE, 0
    with path.open("wb") as file:
        file.seek(HEADER_BYTES)
        for run in runs:
            file.write(np.array(run, DTYPES[kind]).data)
            if (count := count + len(run)) >= 2**31:
                raise InputError("The text has over 2 billion tokens, which is the limit. Shard it into .bin files.")
        file.seek(0)
        file.write(np.array([*kind, count], "<i4").tobytes().ljust(HEADER_BYTES, b"\0"))
